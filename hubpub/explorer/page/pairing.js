// Pair the problems of two sections, to see which were gained and which lost.

import { mean } from "./numbers.js";

// Equal scores in another order may differ in their sum's last digits.
const TOLERANCE = 1e-9;

function problemsOf(section, score) {
  const column = section.scores.findIndex(({ name }) => name === score);
  const groups = section.groups.filter((group) => group.counts);
  const known = groups.filter((group) => group.key && !group.isTwin);
  const problems = new Map();
  for (const [key, own] of Map.groupBy(known, (group) => group.key)) {
    problems.set(key, { groups: own, score: mean(own.flatMap((group) => group.scores[column])) });
  }
  return [problems, groups.length - known.length];
}

/** The pairs come with the largest change first. Each has an outcome: gained, lost or same. */
export function pairedProblems(a, b, score) {
  const [[before, unknownBefore], [after, unknownAfter]] = [problemsOf(a, score.name), problemsOf(b, score.name)];
  const shared = [...before.keys()].filter((key) => after.has(key));
  const pairs = shared
    .map((key) => ({ key, a: before.get(key), b: after.get(key) }))
    .filter((pair) => pair.a.score !== null && pair.b.score !== null);
  for (const pair of pairs) {
    const rise = pair.b.score - pair.a.score;
    const isSame = Math.abs(rise) <= TOLERANCE * Math.max(Math.abs(pair.a.score), Math.abs(pair.b.score), 1e-3);
    pair.size = isSame ? 0 : Math.abs(rise);
    pair.outcome = isSame ? "same" : rise < 0 === score.lowerIsBetter ? "gained" : "lost";
  }
  return {
    pairs: pairs.sort((one, other) => other.size - one.size),
    unpaired: before.size + after.size - 2 * shared.length,
    unscored: shared.length - pairs.length,
    unknown: unknownBefore + unknownAfter,
  };
}
