// The two sides of a comparison: steps of runs, or results on one benchmark. Each has a name, controls and sections.

import { loadSections, loadSteps } from "./data.js";
import { choice } from "./dom.js";
import { stepName } from "./numbers.js";
import { change } from "./route.js";
import { findResult, findRun, isEvaluation, resultName, runChoice, stepChoice } from "./runs.js";

/** By default, a run's first evaluation against its last. Two runs meet at the last that both have. */
export async function stepSides(overview, params) {
  const runs = { a: findRun(overview, params.a ?? params.b), b: findRun(overview, params.b ?? params.a) };
  const all = { a: await loadSteps(runs.a), b: await loadSteps(runs.b) };
  const [ofA, ofB] = [all.a, all.b].map((steps) => {
    const evaluated = steps.filter(({ modes }) => modes.some(isEvaluation));
    return (evaluated.length ? evaluated : steps).map(({ step }) => step);
  });
  const last = ofB.findLast((step) => ofA.includes(step));
  const usual = { a: runs.a.id === runs.b.id ? ofA[0] : (last ?? ofA.at(-1)), b: last ?? ofB.at(-1) };
  const chosen = { a: runs.a.id, b: runs.b.id };
  const side = async (side) => {
    const [run, label, key] = [runs[side], side.toUpperCase(), `${side}step`];
    if (!all[side].length) throw new Error(`This site has no step of ${run.id}.`);
    const step = params[key] ? Number(params[key]) : usual[side];
    return {
      name: `${run.id}, ${stepName(step).toLowerCase()}`,
      controls: [
        runChoice(`Run ${label}`, overview, run, (id) => change({ ...chosen, [side]: id, [key]: null })),
        stepChoice(`Step ${label}`, all[side], step, (other) => change({ ...chosen, [key]: other })),
      ],
      sections: await loadSections(run, step),
    };
  };
  return [await side("a"), await side("b")];
}

export async function resultSides(params) {
  const results = { aresult: await findResult(params.aresult), bresult: await findResult(params.bresult) };
  const { task } = results.aresult;
  if (task.key !== results.bresult.task.key)
    throw new Error("These results are not of one task under the same conditions.");
  const options = task.results.filter((one) => one.hasSamples).map((one) => [one.key, resultName(one, task)]);
  const side = async (key, label) => ({
    name: resultName(results[key], task),
    task,
    controls: choice(label, options, results[key].key, (other) => change({ [key]: other })),
    sections: await loadSections(results[key], 0),
  });
  return [await side("aresult", "Model A"), await side("bresult", "Model B")];
}
