// Find the problems of one section in another, and see which were gained and which lost.

import { mean } from "./numbers.js";

// Equal scores in another order may differ in their sum's last digits.
const TOLERANCE = 1e-9;

/** Each is a list of groups, as a problem may be drawn twice in a step. */
function problemsOf(section) {
  const counted = section.groups.filter((group) => group.problem !== null);
  return [...Map.groupBy(counted, (group) => group.problem).values()];
}

/** The pairs of problems that are the same beyond doubt. `explorer/problems.py` describes the keys and marks. */
export function sameProblems(a, b) {
  const sides = [a, b].map((section) => problemsOf(section).filter(([group]) => group.key));
  if (sides.some((problems) => !problems.length)) return [];
  const bySignature = (...kinds) => {
    const [[[ofA]], [[ofB]]] = sides;
    const marks = kinds.flatMap((kind) =>
      Object.keys(ofA[kind]).flatMap((name) => (name in ofB[kind] ? [[kind, name]] : [])),
    );
    const signature = ([group]) => [group.key, ...marks.map(([kind, name]) => group[kind][name])].join();
    return sides.map((problems) => Map.groupBy(problems, signature));
  };
  const byFacts = bySignature("facts");
  const areTold = byFacts.every((found, side) => found.size === sides[side].length && found.size > 1);
  const [inA, inB] = areTold ? byFacts : bySignature("facts", "ids");
  const alike = [...inA].map(([signature, own]) => [own, inB.get(signature) ?? []]);
  return alike.filter((both) => both.every((found) => found.length === 1)).map(([[one], [other]]) => [one, other]);
}

/** The pairs come with the largest change first. Each has an outcome: gained, lost or same. */
export function pairedProblems(a, b, score, isWanted) {
  const scored = (groups) => {
    const column = groups[0].section.scores.findIndex(({ name }) => name === score.name);
    const values = groups.flatMap((group) => group.scores[column]);
    return { groups, score: mean(values), isPartial: values.includes(null) };
  };
  const shared = sameProblems(a, b).filter(([[one], [other]]) => isWanted(one) && isWanted(other));
  const pairs = shared
    .map(([one, other]) => ({ a: scored(one), b: scored(other) }))
    .filter((pair) => pair.a.score !== null && pair.b.score !== null);
  for (const pair of pairs) {
    const rise = pair.b.score - pair.a.score;
    const isSame = Math.abs(rise) <= TOLERANCE * Math.max(Math.abs(pair.a.score), Math.abs(pair.b.score), 1e-3);
    pair.size = isSame ? 0 : Math.abs(rise);
    pair.outcome = isSame ? "same" : rise * (score.direction || 1) > 0 ? "gained" : "lost";
  }
  return {
    pairs: pairs.sort((one, other) => other.size - one.size),
    unpaired: [a, b].map((section) => problemsOf(section).filter(([one]) => isWanted(one)).length - shared.length),
    unscored: shared.length - pairs.length,
  };
}
