// Show the view that the URL names, and keep up with a live dataset.

import { benchmarksView } from "./benchmarks.js";
import { releaseCharts } from "./chart.js";
import { compareView } from "./compare.js";
import { curvesView } from "./curves.js";
import { fetchDocument, forget, whileLoading } from "./data.js";
import { el, fill, note } from "./dom.js";
import { promptView } from "./prompt.js";
import { current, href } from "./route.js";
import { stepView } from "./step.js";

const POLL_MILLISECONDS = 20_000;
const VIEWS = new Map([
  ["curves", ["Curves", curvesView]],
  ["step", ["Steps", stepView]],
  ["prompt", ["Prompt", promptView]],
  ["compare", ["Compare", compareView]],
  ["benchmarks", ["Benchmarks", benchmarksView]],
]);
const main = document.getElementById("view");
// By URL, so that the back button returns to the same place.
const scrolled = new Map();
let overview;
let showing = 0;

async function show() {
  const turn = ++showing;
  const isCurrent = () => turn === showing;
  const { view, params } = current();
  main.ariaBusy = "true";
  let content;
  try {
    overview ??= await whileLoading("the dataset", fetchDocument("overview.json"));
    const [title, build] = VIEWS.get(view) ?? VIEWS.get(overview.groups.length ? "curves" : "benchmarks");
    showFrame(title);
    content = [await build(overview, params, isCurrent), overview.leftOut?.map(note)];
  } catch (error) {
    content = el("p.note.error", { role: "alert" }, error.message);
  }
  if (!isCurrent()) return;
  releaseCharts(main);
  fillKeepingFocus(main, content);
  main.ariaBusy = "false";
  scrollTo(0, scrolled.get(location.href) ?? 0);
}

function showFrame(title) {
  document.title = `${title} · ${overview.name}`;
  fill(document.getElementById("name"), overview.name, overview.commit && el("code", overview.commit.slice(0, 7)));
  // A prompt is reached from a step.
  const tabs = [...VIEWS].filter(([view, [text]]) => view !== "prompt" || text === title);
  const links = tabs.map(([view, [text]]) => {
    const own = { "aria-current": "page", href: view === "prompt" ? location.hash : href(view) };
    return el("a", { id: `tab-${view}`, href: href(view), ...(text === title && own) }, text);
  });
  fillKeepingFocus(document.getElementById("tabs"), links);
}

function fillKeepingFocus(element, content) {
  const focused = document.activeElement.id;
  fill(element, content);
  document.getElementById(focused)?.focus({ preventScroll: true });
}

/** Curves are drawn again at once. A reader of rollouts is not disturbed, and gets the new data with the next view. */
async function keepUp() {
  const typed = main.querySelector("input[type=search]:focus");
  const isDue = overview?.version && !document.hidden && typed?.value === typed?.defaultValue;
  const newest = isDue && (await fetchDocument("overview.json").catch(() => null));
  if (newest && newest.version !== overview.version) {
    overview = newest;
    forget();
    if (main.querySelector(".charts")) showAgain();
  }
  setTimeout(keepUp, POLL_MILLISECONDS);
}

function showAgain() {
  scrolled.set(location.href, scrollY);
  show();
}

function onKey(event) {
  const isTaken = event.defaultPrevented || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
  if (isTaken || event.target.matches("input, select")) return;
  if (event.key === "/") {
    event.preventDefault();
    main.querySelector("input[type=search]")?.focus();
  }
  main.querySelector({ ArrowLeft: "#previous[href]", ArrowRight: "#next[href]" }[event.key] ?? ":not(*)")?.click();
}

history.scrollRestoration = "manual";
addEventListener("hashchange", (event) => {
  scrolled.set(event.oldURL, scrollY);
  show();
});
addEventListener("keydown", onKey);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", showAgain);
show();
setTimeout(keepUp, POLL_MILLISECONDS);
