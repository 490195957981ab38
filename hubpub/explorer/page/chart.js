// Line charts. The library reads some markup in its labels, so it is given numbers only, and the page writes the rest.

import { whileLoading } from "./data.js";
import { el } from "./dom.js";
import { spelt, stepName } from "./numbers.js";

const MOST_MARKERS = 60;
let library;

/** Resolves to whether it is there. */
export function loadLibrary() {
  library ??= whileLoading(
    "the charts",
    new Promise((resolve) => {
      const [onload, onerror] = [() => resolve(true), () => resolve(false)];
      document.head.append(el("script", { src: "page/plotly.min.js", onload, onerror }));
    }),
  );
  return library;
}

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function trace(line) {
  const hasMarkers = !line.isMean && line.steps.length <= MOST_MARKERS;
  const isAlone = (at) => (line.values[at - 1] ?? null) === null && (line.values[at + 1] ?? null) === null;
  const color = colour(line.look.colour);
  return {
    x: line.steps,
    y: line.values,
    mode: hasMarkers || line.steps.some((_, at) => line.values[at] !== null && isAlone(at)) ? "lines+markers" : "lines",
    line: { color, dash: line.look.dash, width: line.isMean ? 2.75 : line.isFaint ? 1 : 1.75 },
    marker: { color, size: line.isFaint ? 4 : 5 },
    opacity: line.isFaint ? 0.45 : 1,
    hoverinfo: line.isMean ? "skip" : "none",
  };
}

function layout() {
  const axis = { gridcolor: colour("line"), zeroline: false, fixedrange: true, automargin: true };
  return {
    margin: { l: 40, r: 8, t: 6, b: 24 },
    font: { color: colour("muted"), size: 11, family: getComputedStyle(document.body).fontFamily },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    hovermode: "closest",
    hoverdistance: 40,
    xaxis: { ...axis, showgrid: false, tickformat: ",d" },
    yaxis: axis,
  };
}

/** Each line has a name, steps, values and a look. `onPick` gets a line and a step. */
export function chart(title, subtitle, lines, onPick) {
  const readout = el("p.readout", { "aria-live": "polite" });
  const picks = lines.filter((line) => !line.isMean && line.steps.length);
  const label = `${title}. The arrow keys choose a point, and Enter opens its step.`;
  const plot = el("div.plot", { tabindex: 0, role: "application", "aria-label": label });
  const cursor = el("span.cursor", { hidden: true });
  let [line, at] = [picks[0], 0];

  function point(toLine, toAt) {
    [line, at] = [toLine, Math.max(0, Math.min(toAt, toLine.steps.length - 1))];
    readout.textContent = `${stepName(line.steps[at])}: ${spelt(line.values[at])} · ${line.name}`;
    const { xaxis, yaxis } = plot.layout;
    const area = plot.querySelector(".nsewdrag").getBBox();
    const share = (value, [low, high]) => (value - low) / (high - low);
    cursor.hidden = line.values[at] === null;
    cursor.style.left = `${area.x + area.width * share(line.steps[at], xaxis.range)}px`;
    cursor.style.top = `${area.y + area.height * (1 - share(line.values[at], yaxis.range))}px`;
  }

  function leave() {
    readout.textContent = "";
    cursor.hidden = true;
  }

  function onKey(event) {
    const other = (by) => picks.at((picks.indexOf(line) + by) % picks.length);
    const moves = {
      ArrowLeft: () => point(line, at - 1),
      ArrowRight: () => point(line, at + 1),
      ArrowUp: () => point(other(-1), at),
      ArrowDown: () => point(other(1), at),
      Home: () => point(line, 0),
      End: () => point(line, Infinity),
      Enter: () => onPick(line, line.steps[at]),
    };
    if (!moves[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    moves[event.key]();
  }

  async function draw() {
    const isLoaded = await loadLibrary();
    if (!isLoaded) readout.textContent = "The chart library did not load. Reload the page.";
    if (!isLoaded || !plot.isConnected) return;
    await Plotly.newPlot(plot, lines.map(trace), layout(), { displayModeBar: false, responsive: true });
    if (!line || !plot.isConnected) return;
    plot.on("plotly_hover", ({ points: [one] }) => point(lines[one.curveNumber], one.pointIndex));
    plot.on("plotly_unhover", leave);
    plot.on("plotly_click", ({ points: [one] }) => onPick(lines[one.curveNumber], one.x));
    plot.addEventListener("focus", () => point(line, at));
    plot.addEventListener("blur", leave);
    plot.addEventListener("keydown", onKey);
  }

  // A run may have dozens of terms, so each chart waits until it is nearly in sight.
  const watcher = new IntersectionObserver(
    (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      watcher.disconnect();
      draw();
    },
    { rootMargin: "400px" },
  );
  watcher.observe(plot);
  const caption = el("figcaption", el("h3", title), el("code", { title: subtitle }, subtitle));
  return el("figure.card.chart", caption, el("div.frame", plot, cursor), readout);
}

/** Charts listen to the window, which would keep them for ever. */
export function releaseCharts(container) {
  for (const plot of container.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
}
