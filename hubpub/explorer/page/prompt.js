// One problem through training: its reward and its answers at each step.

import { chart } from "./chart.js";
import { load, loadSections, loadTranscript } from "./data.js";
import { el, linkButton, note } from "./dom.js";
import { badges, haveSamePrompt, promptOf, rewardsOf, rolloutsOf } from "./group.js";
import { count, mean, spaced, stepName } from "./numbers.js";
import { sameProblems } from "./pairing.js";
import { change, href, hrefWith } from "./route.js";
import { findRun, runChoice } from "./runs.js";

// Each step is a download of its own.
const STEPS_AT_FIRST = 8;

/** The URL names the group that the reader came from, and the run to follow its problem in. */
export function followLink(group) {
  const params = { from: group.source.id, step: group.step, mode: group.section.mode, prompt: group.at + 1 };
  return group.key && group.source.id && el("a.follow", { href: href("prompt", params) }, "Follow through training");
}

export async function promptView(overview, params, isCurrent) {
  const sections = await loadSections(findRun(overview, params.from), Number(params.step));
  const origin = sections.find(({ mode }) => mode === params.mode)?.groups[params.prompt - 1];
  if (!origin?.key) throw new Error("There is no such prompt. Open one from a step.");
  const run = findRun(overview, params.run ?? params.from);
  const steps = (await load(`${run.key}/problems.json?problem=${origin.key}`, "this prompt's steps"))[origin.key] ?? [];
  const shown = spaced(steps, Math.max(2, Number(params.steps) || STEPS_AT_FIRST));
  const [first, groups, cards] = [await loadTranscript(origin), [], []];
  for (const step of shown) {
    if (!isCurrent()) return null;
    for (const group of (await loadSections(run, step)).flatMap((section) => groupsLike(origin, section))) {
      groups.push(group);
      cards.push(stepCard(group, await loadTranscript(group), first));
    }
  }
  const more = shown.length < steps.length && linkButton("Load more steps", hrefWith({ steps: 4 * shown.length }));
  const others = shown.filter((step) => !groups.some((group) => group.step === step)).length;
  const certain = groups.filter((group) => !group.section.doubt);
  const runs = runChoice("Run", overview, run, (id) => change({ run: id }));
  return [
    el("h2", `A prompt through ${run.id}`),
    el("div.controls", runs, more),
    more && note(`These are ${shown.length} of its ${count(steps.length, "step")}, evenly spaced.`),
    !steps.length && note(`No step of ${run.id} here has this prompt.`),
    others && note(`Left out, as the same prompt may be another problem's there: ${count(others, "step")}.`),
    certain.length < groups.length && note("The curve leaves out the steps whose groups are uncertain."),
    el("div.pair", el("div.card", promptOf({ ...first, fields: [] })), rewardCharts(run, certain)),
    cards,
  ];
}

function groupsLike(origin, section) {
  const isOrigin = (group) => group.problem === origin.problem;
  const isOwn =
    section.source.key === origin.source.key && section.step === origin.step && section.mode === origin.section.mode;
  if (isOwn) return section.groups.filter(isOrigin);
  return sameProblems(origin.section, section).find(([[one]]) => isOrigin(one))?.[1] ?? [];
}

function stepCard(group, transcript, first) {
  const address = href("step", { run: group.source.id, step: group.step, mode: group.section.mode });
  const heading = el("div.heading", el("h3", el("a", { href: address }, stepName(group.step))), badges(group));
  const prompt = !haveSamePrompt(transcript, first) && promptOf(transcript);
  return el("article.card", heading, prompt, rolloutsOf(group, transcript));
}

function rewardCharts(run, groups) {
  const scored = groups.filter((group) => group.scores.length);
  const byKind = Map.groupBy(scored, ({ section }) => `Mean ${section.scores[0].name} (${section.mode})`);
  return [...byKind].map(([title, own]) => {
    const byStep = [...Map.groupBy(own, (group) => group.step)];
    const values = byStep.map(([, same]) => mean(same.flatMap(rewardsOf)));
    const line = { name: run.id, look: run.look, steps: byStep.map(([step]) => step), values };
    return chart(title, "", [line], (_, step) => {
      location.hash = href("step", { run: run.id, step, mode: own[0].section.mode });
    });
  });
}
