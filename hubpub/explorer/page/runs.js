// Find the dataset's runs and benchmark results by what a URL calls them.

import { loadTasks } from "./data.js";
import { choice } from "./dom.js";
import { stepName } from "./numbers.js";

const COLOURS = 7;
const DASHES = ["solid", "dash", "dot"];

const lookOf = (at) => ({ colour: `series-${at % COLOURS}`, dash: DASHES[Math.floor(at / COLOURS) % DASHES.length] });

export function allRuns(overview) {
  return overview.groups.flatMap((group, at) => group.runs.map((run) => ({ ...run, group, look: lookOf(at) })));
}

const runsWithRollouts = (overview) => allRuns(overview).filter((run) => run.hasRollouts);

/** The run of that id, or without an id the first that has rollouts. */
export function findRun(overview, id) {
  const run = id ? allRuns(overview).find((one) => one.id === id) : runsWithRollouts(overview)[0];
  if (!run) throw new Error(id ? `This dataset has no run ${id}.` : "This dataset has no rollouts.");
  if (!run.hasRollouts) throw new Error(`No rollouts are published for ${id}.`);
  return run;
}

export function runChoice(label, overview, run, onChoose) {
  const options = runsWithRollouts(overview).map(({ id }) => id);
  return choice(label, options, run.id, onChoose);
}

export function stepChoice(label, steps, chosen, onChoose) {
  const options = steps.map(({ step, modes }) => [step, `${stepName(step)} (${modes.join(", ")})`]);
  return choice(label, options, chosen, onChoose);
}

export async function findResult(key) {
  for (const task of await loadTasks()) {
    const result = task.results.find((one) => one.key === key);
    if (result) return { ...result, task };
  }
  throw new Error("This dataset has no such benchmark result.");
}

/** Repeated evaluations of one model are numbered. */
export function resultName(result, task) {
  const alike = task.results.filter((one) => one.model === result.model);
  return alike.length > 1 ? `${result.model} (${alike.findIndex(({ key }) => key === result.key) + 1})` : result.model;
}

export const isEvaluation = (mode) => /^(eval|val|test)/i.test(mode);
