// The prompts of one step, or the problems of one benchmark result.

import { loadSections, loadSteps, loadTranscript } from "./data.js";
import { choice, el, fill, linkButton, note, searchBox } from "./dom.js";
import { badges, chosenSet, hasEqualRewards, promptOf, rewardsOf, rolloutsOf, setChoice } from "./group.js";
import { count, mean, spelt, stepName } from "./numbers.js";
import { paged } from "./pages.js";
import { followLink } from "./prompt.js";
import { change, href, hrefWith } from "./route.js";
import { findResult, findRun, isEvaluation, resultName, runChoice, stepChoice } from "./runs.js";

// Each has its text, the values to sort by, and the direction.
const SORTS = new Map([
  ["", ["As logged"]],
  ["highest", ["Highest reward", rewardsOf, -1]],
  ["lowest", ["Lowest reward", rewardsOf, 1]],
  ["longest", ["Longest", (group) => group.lengths, -1]],
  ["shortest", ["Shortest", (group) => group.lengths, 1]],
]);
const SPREADS = [
  ["", "All"],
  ["equal", "Equal rewards"],
  ["mixed", "The others"],
];

export async function stepView(overview, params) {
  if (params.result) return resultView(overview, params);
  const run = findRun(overview, params.run);
  const asked = params.step ? Number(params.step) : null;
  let [step, sections] = [asked, asked === null ? [] : await loadSections(run, asked)];
  if (!sections.length) {
    const steps = (await loadSteps(run)).map((one) => one.step);
    if (!steps.length) throw new Error(`This site has no step of ${run.id}.`);
    step = asked === null ? steps.at(-1) : steps.sort((a, b) => Math.abs(a - asked) - Math.abs(b - asked))[0];
    sections = await loadSections(run, step);
  }
  const [stepper, lacking] = [el("div.stepper"), el("div")];
  const list = await groupList(sections, params, run);
  // Listing the steps reads more than this one does, so it comes last.
  loadSteps(run).then(
    (steps) => {
      fill(stepper, stepLinks(steps, step));
      const leftOut = steps.find((one) => one.step === step)?.leftOut ?? [];
      fill(lacking, leftOut.length && note(`This site leaves out this step's ${leftOut.join(" and ")} rollouts.`));
    },
    (error) => fill(lacking, note(error.message)),
  );
  return [
    el("h2", `${stepName(step)} of ${run.id}`),
    el(
      "div.controls",
      runChoice("Run", overview, run, (id) => change({ run: id, step })),
      stepper,
      linkButton("Compare…", href("compare", { b: run.id, bstep: step })),
    ),
    asked !== null && asked !== step && note(`There are no rollouts of step ${params.step} here. This is the nearest.`),
    lacking,
    list,
  ];
}

async function resultView(overview, params) {
  const result = await findResult(params.result);
  const sections = await loadSections(result, 0);
  const why = overview.leftOut && result.hasSamples ? "This site leaves out" : "The dataset does not have";
  return [
    el("h2", `${result.task.name}: ${resultName(result, result.task)}`),
    sections.length ? await groupList(sections, params) : note(`${why} this result's problems.`),
  ];
}

function stepLinks(steps, step) {
  const at = steps.findIndex((one) => one.step === step);
  const to = (other) => other && hrefWith({ step: other.step });
  return [
    linkButton("←", to(steps[at - 1]), { id: "previous", "aria-label": "Previous step", title: "Previous step (←)" }),
    stepChoice("Step", steps, step, (other) => change({ step: other })),
    linkButton("→", to(steps[at + 1]), { id: "next", "aria-label": "Next step", title: "Next step (→)" }),
  ];
}

async function groupList(sections, params, run) {
  const named = sections.filter(({ mode }) => mode === params.mode);
  const ofMode = named.length ? named : sections.filter(({ mode }) => isEvaluation(mode) && isEvaluation(params.mode));
  const shown = ofMode.length ? ofMode : sections;
  const set = chosenSet(shown, params);
  const every = shown.flatMap((section) => section.groups).filter((group) => !set || group.set === set);
  const [, valuesOf, direction] = SORTS.get(params.sort) ?? [];
  const sorted = (items, value) =>
    valuesOf ? items.toSorted((a, b) => compared(value(a), value(b), direction)) : items;
  const [matching, unsearched] = await filtered(every, params);
  const found = sorted(matching, (group) => mean(valuesOf(group)));
  const [groups, pageLinks] = paged(found, params);
  const cards = groups.map(async (group) => {
    const transcript = await loadTranscript(group);
    const order = sorted([...group.lengths.keys()], (at) => valuesOf(group)[at] ?? null);
    const heading = el("div.heading", el("h3", `Prompt ${group.at + 1}`), badges(group), followLink(group));
    return el("article.card", heading, promptOf(transcript), rolloutsOf(group, transcript, order));
  });
  const modes = [["", "All"], ...sections.map(({ mode }) => mode)];
  const sorts = [...SORTS].map(([value, [text]]) => [value, text]);
  return [
    el(
      "div.controls",
      run && choice("Mode", modes, ofMode[0]?.mode, (mode) => change({ mode })),
      setChoice(shown, set),
      choice("Sort", sorts, params.sort, (sort) => change({ sort })),
      choice("Groups", SPREADS, params.groups, (groups) => change({ groups })),
      searchBox("Find text", params.text, (text) => change({ text })),
    ),
    params.mode && !ofMode.length && note(`No rollouts of this step are marked ${params.mode} here. These are all.`),
    params.set && !set && note(`No rollouts here are marked as the set ${params.set}. These are of all sets.`),
    el("div", summaries(every)),
    shown.map((section) => section.doubt && note(`The ${section.mode} groups are uncertain: ${section.doubt}.`)),
    shown.map((section) => section.notes.map(note)),
    unsearched && note(`Not searched, as their text is left out here: ${count(unsearched, "prompt")}.`),
    found.length < every.length && el("p.summary", `Found ${found.length} of ${count(every.length, "prompt")}.`),
    await Promise.all(cards),
    pageLinks,
  ];
}

/** What has no value comes last. */
const compared = (a, b, direction) => (a === null) - (b === null) || direction * (a - b);

/** The groups that match, and how many have no text to search. */
async function filtered(groups, params) {
  const wanted = groups.filter((group) => !params.groups || hasEqualRewards(group) === (params.groups === "equal"));
  if (!params.text) return [wanted, 0];
  let [found, unsearched] = [[], 0];
  for (const group of wanted) {
    const transcript = await loadTranscript(group);
    const texts = [transcript, ...transcript.rollouts].flatMap((one) =>
      [one.prompt, one.answer ?? [], one.truths ?? [], one.fields].flat().map((item) => item.at(-1)),
    );
    if (transcript.isLeftOut) unsearched += 1;
    else if (texts.some((text) => text.toLowerCase().includes(params.text.toLowerCase()))) found.push(group);
  }
  return [found, unsearched];
}

/** A line for each mode and set. */
function summaries(every) {
  const counted = every.filter((group) => group.problem !== null);
  return [...Map.groupBy(counted, ({ section, set }) => `${section.mode} ${set ?? ""}`.trim())].map(
    ([title, groups]) => {
      const { doubt, scores } = groups[0].section;
      const rollouts = groups.flatMap((group) => group.lengths).length;
      const unscored = groups.flatMap(rewardsOf).filter((reward) => reward === null).length;
      const facts = [
        count(groups.length, "prompt"),
        count(rollouts, doubt ? "row" : "rollout"),
        scores.length ? !doubt && `mean ${scores[0].name} ${spelt(mean(groups.flatMap(rewardsOf)))}` : "no rewards",
        unscored && `${unscored} with no score, left out of the mean`,
        rollouts > groups.length && `${groups.filter(hasEqualRewards).length} with equal rewards`,
      ];
      return el("p.summary", el("strong", title), ` ${facts.filter(Boolean).join(" · ")}`);
    },
  );
}
