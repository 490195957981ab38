// The problems gained and lost between two steps, two runs or two benchmark results.

import { loadTranscript } from "./data.js";
import { choice, el, note } from "./dom.js";
import { chosenSet, fieldsOf, haveSamePrompt, promptOf, rolloutsOf, setChoice } from "./group.js";
import { count, mean, spelt } from "./numbers.js";
import { paged } from "./pages.js";
import { pairedProblems } from "./pairing.js";
import { followLink } from "./prompt.js";
import { change, hrefWith } from "./route.js";
import { isEvaluation } from "./runs.js";
import { resultSides, stepSides } from "./sides.js";

const OUTCOMES = { gained: "Gained", lost: "Lost", same: "Unchanged" };
// For a score of which nothing says whether more is better.
const DIRECTIONS = { gained: "Higher", lost: "Lower", same: "Unchanged" };

export async function compareView(overview, params) {
  const sides = await (params.aresult ? resultSides(params) : stepSides(overview, params));
  const controls = sides.map((side) => side.controls);
  const title = sides[0].task ? `Gained and lost on ${sides[0].task.name}` : "Gained and lost";
  const content = await comparison(sides, params, controls);
  return [el("h2", title), el("div.controls", controls), content];
}

/** It adds to `controls` as far as it gets. */
async function comparison(sides, params, controls) {
  const empty = sides.find((side) => !side.sections.length);
  if (empty) return note(`There are no rollouts of ${empty.name} here.`);

  const [modesOfA, modesOfB] = sides.map((side) => side.sections.map(({ mode }) => mode));
  const modes = modesOfA.filter((mode) => modesOfB.includes(mode));
  const mode = modes.includes(params.mode) ? params.mode : (modes.find(isEvaluation) ?? modes[0]);
  if (!mode) return note(`A has only ${modesOfA.join(", ")} rollouts, and B only ${modesOfB.join(", ")}.`);
  controls.push(modes.length > 1 && choice("Mode", modes, mode, (mode) => change({ mode })));

  const sections = sides.map((side) => side.sections.find((section) => section.mode === mode));
  const doubted = sections.findIndex((section) => section.doubt);
  if (doubted >= 0) return note(`${sides[doubted].name} cannot be compared: ${sections[doubted].doubt}.`);
  const scores = sections[0].scores.filter(({ name }) => sections[1].scores.some((other) => other.name === name));
  const score = scores.find(({ name }) => name === params.score) ?? scores[0];
  if (!score) return note("They have no score in common.");
  const [names, set] = [scores.map(({ name }) => name), chosenSet(sections, params)];
  controls.push(setChoice(sections, set));
  controls.push(choice("Score", names, score.name, (score) => change({ score })));

  const isInSet = (group) => !set || !group.set || group.set === set;
  const { pairs, unpaired, unscored } = pairedProblems(...sections, score, isInSet);
  const wanted = pairs.filter(({ outcome }) => (params.only ? outcome === params.only : outcome !== "same"));
  const [shown, pageLinks] = paged(wanted, params);
  const partial = pairs.filter(({ a, b }) => a.isPartial || b.isPartial).length;
  const words = score.direction ? OUTCOMES : DIRECTIONS;
  const lacking = `Left out, with no certain match: ${count(unpaired[0], "problem")} of A and ${unpaired[1]} of B.`;
  const advice = sides[0].task ? "" : " If prompts or ids change, `--problem COLUMN` names what stays.";
  return [
    sections.flatMap((section, at) => section.notes.map((text) => note(`${sides[at].name}: ${text}`))),
    unpaired.some(Boolean) && note(lacking + advice),
    unscored && note(`Left out, as one side has no score: ${count(unscored, "problem")}.`),
    partial && note(`Rollouts with no score are left out of the mean in ${count(partial, "problem")}.`),
    pairs.length && tiles(pairs, score, words, params.only),
    await Promise.all(shown.map((pair) => pairCard(pair, sides, words))),
    pageLinks,
  ];
}

const tone = (words, outcome) => (words === OUTCOMES ? outcome : "same");

function tiles(pairs, score, words, only) {
  const [a, b] = ["a", "b"].map((side) => spelt(mean(pairs.map((pair) => pair[side].score))));
  const outcomes = Object.entries(words).map(([outcome, text]) => {
    const isChosen = only === outcome;
    const attributes = {
      id: outcome,
      href: hrefWith({ only: !isChosen && outcome }),
      "aria-current": isChosen && "true",
    };
    const number = pairs.filter((pair) => pair.outcome === outcome).length;
    return el(`a.card.tile.${tone(words, outcome)}`, attributes, el("strong", number.toLocaleString("en")), text);
  });
  const caption = `Mean ${score.name} of ${count(pairs.length, "problem")}`;
  return el("div.tiles", el("div.card.tile", el("strong", `${a} → ${b}`), caption), outcomes);
}

async function pairCard(pair, sides, words) {
  const problems = [pair.a, pair.b];
  const transcripts = await Promise.all(problems.map(({ groups }) => Promise.all(groups.map(loadTranscript))));
  const [[first], [second]] = transcripts;
  const isSame = haveSamePrompt(first, second);
  const shared = isSame && JSON.stringify(first.fields) === JSON.stringify(second.fields) ? first.fields : [];
  const columns = problems.map(({ groups, score }, side) =>
    el(
      "section",
      el("h4", `${"AB"[side]}: ${sides[side].name}`, el("span.badge", spelt(score))),
      isSame ? !shared.length && fieldsOf(transcripts[side][0]) : promptOf(transcripts[side][0]),
      groups.map((group, at) => rolloutsOf(group, transcripts[side][at])),
    ),
  );
  const heading = el(
    "div.heading",
    el("h3", `Prompt ${pair.a.groups[0].at + 1}`),
    el(`span.badge.${tone(words, pair.outcome)}`, words[pair.outcome].toLowerCase()),
    followLink(pair.b.groups[0]),
  );
  return el("article.card", heading, isSame && promptOf({ ...first, fields: shared }), el("div.pair", columns));
}
