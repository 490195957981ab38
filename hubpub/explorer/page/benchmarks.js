// Each model's scores on one benchmark, with links to its problems and to a comparison.

import { loadTasks } from "./data.js";
import { choice, el, note } from "./dom.js";
import { spelt } from "./numbers.js";
import { change, href } from "./route.js";
import { resultName } from "./runs.js";

export async function benchmarksView(_, params) {
  const tasks = await loadTasks();
  if (!tasks.length) return note("This dataset has no benchmark results. `hubpub push-evaluations` adds them.");
  const task = tasks.find(({ key }) => key === params.task) ?? tasks[0];
  const withSamples = task.results.filter((result) => result.hasSamples);
  const base = withSamples.find(({ key }) => key === params.base) ?? withSamples[0];
  const metrics = [...new Set(task.results.flatMap((result) => result.scores.map(([metric]) => metric)))];
  const rows = task.results.map((result) => {
    const scores = new Map(result.scores);
    const numbers = [result.step, result.problems].map((number) => number?.toLocaleString("en") ?? "");
    const links = [
      el("a", { href: href("step", { result: result.key }) }, "Problems"),
      result !== base &&
        el("a", { href: href("compare", { aresult: base?.key, bresult: result.key }) }, "Gained and lost"),
    ];
    return el(
      "tr",
      el("th", { scope: "row" }, resultName(result, task)),
      [...numbers, ...metrics.map((one) => (scores.has(one) ? spelt(scores.get(one)) : ""))].map((text) =>
        el("td", text),
      ),
      el("td.links", result.hasSamples ? links : el("span.hint", "No samples are published")),
    );
  });
  const header = ["Model", "Step", "Problems", ...metrics, "Read"].map((text) => el("th", { scope: "col" }, text));
  const bases = withSamples.map((result) => [result.key, resultName(result, task)]);
  return [
    el("h2", "Benchmarks"),
    el(
      "div.controls",
      choice(
        "Task",
        tasks.map(({ key, name }) => [key, name]),
        task.key,
        (key) => change({ task: key, base: null }),
      ),
      bases.length > 1 && choice("Compare with", bases, base.key, (key) => change({ base: key })),
    ),
    el("div.card.scrolls", el("table", el("thead", el("tr", header)), el("tbody", rows))),
  ];
}
