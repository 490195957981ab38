// One problem through training: its reward and its answers at each step.

import { chart } from "./chart.js";
import { load, loadSections, loadTranscript } from "./data.js";
import { el, linkButton, note } from "./dom.js";
import { badges, promptOf, rewardsOf, rolloutsOf } from "./group.js";
import { count, mean, spaced, stepName } from "./numbers.js";
import { change, href, hrefWith } from "./route.js";
import { findRun, runChoice } from "./runs.js";

// Each step is a download of its own.
const STEPS_AT_FIRST = 8;

export async function promptView(overview, params, isCurrent) {
  const run = findRun(overview, params.run);
  const query = new URLSearchParams({ problem: params.problem });
  const steps = (await load(`${run.key}/problems.json?${query}`, `this prompt's steps`))[params.problem] ?? [];
  const shown = spaced(steps, Math.max(2, Number(params.steps) || STEPS_AT_FIRST));
  const found = [];
  for (const step of shown) {
    if (!isCurrent()) return null;
    const groups = (await loadSections(run, step)).flatMap((section) => section.groups);
    for (const group of groups.filter(({ key, counts }) => counts && key === params.problem)) {
      found.push([group, await loadTranscript(group)]);
    }
  }
  const groups = found.map(([group]) => group);
  const more = shown.length < steps.length && linkButton("Load more steps", hrefWith({ steps: 4 * shown.length }));
  const top = [
    el("h2", `A prompt through ${run.id}`),
    el(
      "div.controls",
      runChoice("Run", overview, run, (id) => change({ run: id })),
      more,
    ),
    more && note(`These are ${shown.length} of its ${count(steps.length, "step")}, evenly spaced.`),
  ];
  if (!found.length) return [top, note(`No step of ${run.id} here has this prompt.`)];
  const isUnclear = (group) => group.isTwin || group.section.doubt;
  const first = found[0][1];
  const cards = found.map(([group, transcript]) => {
    const link = el(
      "a",
      { href: href("step", { run: run.id, step: group.step, mode: group.section.mode }) },
      stepName(group.step),
    );
    const isSame =
      JSON.stringify([transcript.prompt, transcript.truths]) === JSON.stringify([first.prompt, first.truths]);
    const heading = el("div.heading", el("h3", link), badges(group));
    return el("article.card", heading, !isSame && promptOf(transcript), rolloutsOf(group, transcript));
  });
  return [
    top,
    groups.some(isUnclear) && note("The curve leaves out the steps at which this prompt's rollouts are uncertain."),
    el(
      "div.pair",
      el("div.card", promptOf({ ...first, fields: [] })),
      rewardCharts(
        run,
        groups.filter((one) => !isUnclear(one)),
      ),
    ),
    cards,
  ];
}

function rewardCharts(run, groups) {
  const scored = groups.filter((group) => group.scores.length);
  return [...Map.groupBy(scored, (group) => group.section.mode)].map(([mode, own]) => {
    const byStep = [...Map.groupBy(own, (group) => group.step)];
    const values = byStep.map(([, same]) => mean(same.flatMap(rewardsOf)));
    const line = { name: run.id, colour: run.colour, steps: byStep.map(([step]) => step), values };
    return chart(`Mean reward (${mode})`, own[0].section.scores[0].name, [line], (_, step) => {
      location.hash = href("step", { run: run.id, step, mode });
    });
  });
}
