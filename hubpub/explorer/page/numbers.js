// Means, and how numbers are spelt.

/** Of the values that are not null. Null if there are none. */
export function mean(values) {
  const known = values.filter((value) => value !== null);
  return known.length ? known.reduce((sum, value) => sum + value, 0) / known.length : null;
}

export function spelt(value) {
  if (value === null) return "none";
  if (Math.abs(value) >= 1000 && Math.abs(value) < 1e15) return Math.round(value).toLocaleString("en");
  const short = Number(value.toPrecision(4));
  return short && Math.abs(short) < 1e-4 ? short.toExponential() : String(short);
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// As in explorer/encoding.py.
const NO_STEP = -999_999_999;
export const stepName = (step) => (step === NO_STEP ? "No step" : `Step ${step.toLocaleString("en")}`);

/** Up to `most` of the items, evenly spaced, with both ends. */
export function spaced(items, most) {
  if (items.length <= most) return items;
  return Array.from({ length: most }, (_, at) => items[Math.round((at * (items.length - 1)) / (most - 1))]);
}
