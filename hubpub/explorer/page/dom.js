// Build elements. A string only ever becomes a text node, so nothing that a model wrote can become markup.

export function el(spec, ...content) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  fill(element, content);
  return element;
}

/** Replace the children. Lists are flattened, and a false condition leaves nothing. */
export function fill(element, ...content) {
  element.replaceChildren();
  for (const child of content.flat(Infinity)) if (child) element.append(child);
}

/** Text between backticks is a flag or a column. */
export function note(text) {
  const parts = text.split("`").map((part, at) => (at % 2 ? el("code", part) : part));
  return el("p.note", parts);
}

/** A labelled list of options, each a text or a [value, text]. The label is also its id, by which it keeps the focus. */
export function choice(label, listed, chosen, onChoose) {
  const options = listed.map((one) => (Array.isArray(one) ? one : [one, one]));
  const items = options.map(([value, text]) => el("option", { selected: value === chosen }, text));
  const onchange = (event) => onChoose(options[event.target.selectedIndex][0]);
  return el("label.control", el("span", label), el("select", { id: controlId(label), onchange }, items));
}

export function searchBox(label, value, onSearch, attributes = {}) {
  const onchange = (event) => onSearch(event.target.value);
  const input = el("input", { type: "search", id: controlId(label), value, onchange, ...attributes });
  return el("label.control.wide", el("span", label), input);
}

const controlId = (label) => label.toLowerCase().replaceAll(" ", "-");

export function linkButton(text, href, attributes = {}) {
  return el("a.button", { href, "aria-disabled": !href && "true", ...attributes }, text);
}
