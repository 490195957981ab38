// The curves of the chosen runs: the reward and what goes with it, and any other metric by search.

import { chart, loadLibrary } from "./chart.js";
import { load } from "./data.js";
import { el, note, searchBox } from "./dom.js";
import { count, mean } from "./numbers.js";
import { change, href } from "./route.js";
import { allRuns } from "./runs.js";

const RUNS_AT_FIRST = 12;
const MOST_FOUND = 12;

export async function curvesView(overview, params) {
  // The browser compiles it while the curves are read.
  loadLibrary();
  const runs = allRuns(overview);
  const ids = params.runs ? JSON.parse(params.runs) : runs.slice(0, RUNS_AT_FIRST).map(({ id }) => id);
  const shown = runs.filter(({ id }) => ids.includes(id));
  const found = params.metric ? metricsLike(overview.metrics, params.metric) : [];
  const loaded = await Promise.all(
    shown.map((run) => (params.metric ? otherCurves(run, found.slice(0, MOST_FOUND)) : mainCurves(run))),
  );
  const lines = loaded.flatMap((curves, at) => curves.lines.map((line) => ({ ...line, run: shown[at] })));
  const panels = Map.groupBy(lines, ({ title, mode }) => (mode === "train" ? title : `${title} (${mode})`));
  const names = el(
    "datalist",
    { id: "metrics" },
    overview.metrics.map((value) => el("option", { value })),
  );
  const search = searchBox("Find a metric", params.metric, (metric) => change({ metric }), { list: "metrics" });
  return el(
    "div.with-side",
    el("aside", legend(overview, runs, ids)),
    el(
      "section",
      el("div.controls", search, names),
      overview.notes.map(note),
      !params.runs && runs.length > shown.length && note(`These are the first ${shown.length} of ${runs.length} runs.`),
      params.metric && !found.length && note(`No metric has "${params.metric}" in its name.`),
      found.length > MOST_FOUND && note(`These are the first ${MOST_FOUND} of ${count(found.length, "metric")}.`),
      found.length && !panels.size && note("The chosen runs have no numbers by step for it."),
      el("div.charts", [...panels].map(panel)),
      panels.size && el("p.hint", "Click a point to read that step. A thick line is the mean of a group's runs."),
      remarks(loaded, shown),
    ),
  );
}

function metricsLike(names, text) {
  const found = names.filter((name) => name.toLowerCase().includes(text.toLowerCase()));
  return found.sort((a, b) => (b === text) - (a === text));
}

const mainCurves = (run) => load(`${run.key}/curves.json`, `the curves of ${run.id}`);

async function otherCurves(run, metrics) {
  const lines = [];
  for (const metric of metrics) {
    const curves = await load(`${run.key}/metrics.json?${new URLSearchParams({ metric })}`, `${metric} of ${run.id}`);
    if (!curves) return { lines, notes: ["This site leaves out the other metrics."] };
    lines.push(...curves.lines.filter((line) => line.title === metric));
  }
  return { lines, notes: [] };
}

function panel([title, lines]) {
  const drawn = [...Map.groupBy(lines, (line) => line.run.group).values()].flatMap((own) => {
    const middle = groupMean(own);
    const faint = own.map((line) => ({ ...line, name: line.run.id, look: line.run.look, isFaint: !!middle }));
    return middle ? [...faint, middle] : faint;
  });
  const columns = [...new Set(lines.map((line) => line.column))].join(", ");
  return chart(title, columns, drawn, (line, step) => {
    // A curve's mode may name its set too, as in "eval aime".
    const [, mode, set] = line.mode.match(/^([^ _]*).?(.*)/s);
    location.hash = href("step", { run: line.run.id, step, mode, set });
  });
}

/** Only of all its runs, and at the steps that they all have, as the mean would jump where one ends. */
function groupMean(lines) {
  if (lines.length < Math.max(2, lines[0].run.group.runs.length) || lines.some((line) => line.isThinned)) return null;
  const byStep = lines.map((line) => new Map(line.steps.map((step, at) => [step, line.values[at]])));
  const steps = lines[0].steps.filter((step) => byStep.every((values) => values.has(step)));
  const values = steps.map((step) => byStep.map((own) => own.get(step)));
  const means = values.map((all) => (all.includes(null) ? null : mean(all)));
  return steps.length > 1 ? { steps, values: means, look: lines[0].run.look, isMean: true } : null;
}

function legend(overview, runs, ids) {
  const box = (id, own) => {
    const others = ids.filter((one) => !own.includes(one));
    const onchange = ({ target }) => change({ runs: JSON.stringify(target.checked ? [...others, ...own] : others) });
    return el("input", { type: "checkbox", id, checked: own.every((one) => ids.includes(one)), onchange });
  };
  const groups = overview.groups.map((group, at) => {
    const own = runs.filter((run) => run.group === group);
    const all = own.map(({ id }) => id);
    const title = el(
      "label.group",
      box(`group-${at}`, all),
      el(`span.swatch.${own[0].look.colour}.${own[0].look.dash}`),
      group.name,
    );
    const members = all.length === 1 && all[0] === group.name ? [] : own;
    return el(
      "li",
      title,
      el(
        "ul",
        members.map((run) => el("li", el("label", box(run.key, [run.id]), run.id))),
      ),
    );
  });
  return runs.length > 0 && [el("h2", "Runs"), el("ul.legend", groups)];
}

function remarks(loaded, runs) {
  const pairs = loaded.flatMap((curves, at) => curves.notes.map((text) => [text, runs[at].id]));
  return [...Map.groupBy(pairs, ([text]) => text)].map(([text, own]) => {
    const whose = own.length === runs.length && own.length > 1 ? "Each run" : own.map(([, id]) => id).join(", ");
    return el("p.hint", `${whose}: ${text}`);
  });
}
