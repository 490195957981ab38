// One prompt with its rollouts side by side.

import { choice, el, fill } from "./dom.js";
import { count, mean, spelt } from "./numbers.js";
import { change } from "./route.js";

const ROLLOUTS_AT_FIRST = 16;
const SHORT_CHARACTERS = 200;

/** Its main score, which is the total reward if it has one. */
export const rewardsOf = (group) => group.scores[0] ?? [];

/** Such a group has no advantages, so it teaches nothing. */
export function hasEqualRewards(group) {
  const scores = group.section.hasTotal ? [rewardsOf(group)] : group.scores;
  const isScored = group.lengths.length > 1 && scores.some(([first]) => first !== null);
  return isScored && scores.every((values) => values.every((value) => value === values[0]));
}

function turns(list) {
  return list.map(([kind, label, text]) =>
    el(
      `div.turn.${kind.replace(" ", "-")}`,
      label && el("span.role", label),
      text ? el("div.text", { dir: "auto" }, text) : el("div.hint", "(empty)"),
    ),
  );
}

function images(addresses) {
  const shown = addresses.map((src) =>
    src ? el("img", { src, alt: "A logged image" }) : el("span.hint", "(broken image)"),
  );
  return shown.length > 0 && el("div.images", shown);
}

const pairs = (spec, list) =>
  el(
    spec,
    list.map(([name, text]) => el("div", el("dt", name), el("dd", { dir: "auto" }, text))),
  );

/** They are open if there are no turns, as the text is then among them. */
export function fieldsOf({ fields, prompt, answer }) {
  const summary = el("summary", count(fields.length, "other field"));
  return fields.length > 0 && el("details", { open: !(answer ?? prompt).length }, summary, pairs("dl.fields", fields));
}

export function haveSamePrompt(...transcripts) {
  return new Set(transcripts.map(({ prompt, images, truths }) => JSON.stringify([prompt, images, truths]))).size === 1;
}

export function promptOf(transcript) {
  const truths = transcript.truths.length > 0 && pairs("dl.truths", transcript.truths);
  return el("div.prompt", turns(transcript.prompt), images(transcript.images), truths, fieldsOf(transcript));
}

function rollout(group, transcript, at, ends) {
  const own = transcript.rollouts[at];
  const [reward, ...terms] = group.section.scores.map(({ name }, column) => [name, group.scores[column][at]]);
  const rank = ends[0] === ends[1] || !reward ? "" : ({ [ends[0]]: ".worst", [ends[1]]: ".best" }[reward[1]] ?? "");
  const spell = ([name, value]) => [name.replace(/^(rewards|scores)\//, ""), spelt(value)];
  return el(
    `li.rollout${rank}`,
    el(
      "div.scores",
      reward && pairs("dl.reward", [spell(reward)]),
      group.lengths[at] && el("span.hint", count(group.lengths[at], "character")),
    ),
    terms.length > 0 && pairs("dl.terms", terms.map(spell)),
    el("div.answer", turns(own.prompt), images(own.images), turns(own.answer)),
    fieldsOf(own),
  );
}

/** `order` has the positions of the rollouts. */
export function rolloutsOf(group, transcript, order = [...group.lengths.keys()]) {
  const known = rewardsOf(group).filter((reward) => reward !== null);
  const direction = group.section.scores[0]?.direction;
  const sorted = direction ? known.sort((a, b) => direction * (a - b)) : [];
  const cards = (positions) => positions.map((at) => rollout(group, transcript, at, [sorted[0], sorted.at(-1)]));
  const isLong = group.lengths.some((length) => length > SHORT_CHARACTERS);
  const list = el(isLong ? "ol.rollouts.long" : "ol.rollouts", cards(order.slice(0, ROLLOUTS_AT_FIRST)));
  const onclick = ({ target }) => {
    fill(list, cards(order));
    target.remove();
  };
  return [list, order.length > ROLLOUTS_AT_FIRST && el("button.button", { onclick }, `Show all ${order.length}`)];
}

export function badges(group) {
  const [score] = group.section.scores;
  return [
    el("span.badge", group.section.mode),
    group.set && el("span.badge", group.set),
    score && group.section.hasTotal && el("span.badge", `mean ${spelt(mean(rewardsOf(group)))}`),
    hasEqualRewards(group) && el("span.badge.warning", "all rewards equal"),
    group.problem === null && el("span.badge.warning", "not counted: abandoned or a copy"),
  ];
}

const setsOf = (sections) => [...new Set(sections.flatMap(({ groups }) => groups.flatMap(({ set }) => set ?? [])))];

/** The evaluation set that the URL names, if the rollouts have it. Trackers respell a slash in a metric's name. */
export function chosenSet(sections, params) {
  return setsOf(sections).find((set) => set === params.set || set.replaceAll("/", "_") === params.set);
}

export function setChoice(sections, chosen) {
  const sets = setsOf(sections);
  return sets.length > 0 && choice("Set", [["", "All"], ...sets], chosen, (set) => change({ set }));
}
