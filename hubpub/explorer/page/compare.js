// The problems gained and lost between two steps, two runs or two benchmark results.

import { loadTranscript } from "./data.js";
import { choice, el, note } from "./dom.js";
import { promptOf, rolloutsOf } from "./group.js";
import { count, mean, spelt } from "./numbers.js";
import { paged } from "./pages.js";
import { pairedProblems } from "./pairing.js";
import { change, href, hrefWith } from "./route.js";
import { isEvaluation } from "./runs.js";
import { resultSides, stepSides } from "./sides.js";

const OUTCOMES = { gained: "Gained", lost: "Lost", same: "Unchanged" };

export async function compareView(overview, params) {
  const sides = await (params.aresult ? resultSides(params) : stepSides(overview, params));
  const controls = el(
    "div.controls",
    sides.map((side) => side.controls),
  );
  const top = [el("h2", sides[0].task ? `Gained and lost on ${sides[0].task.name}` : "Gained and lost"), controls];
  const empty = sides.find((side) => !side.sections.length);
  if (empty) return [top, note(`There are no rollouts of ${empty.name} here.`)];

  const [modesOfA, modesOfB] = sides.map((side) => side.sections.map(({ mode }) => mode));
  const modes = modesOfA.filter((mode) => modesOfB.includes(mode));
  const mode = modes.includes(params.mode) ? params.mode : (modes.find(isEvaluation) ?? modes[0]);
  if (!mode) return [top, note(`A has only ${modesOfA.join(", ")} rollouts, and B only ${modesOfB.join(", ")}.`)];
  if (modes.length > 1)
    controls.append(
      choice(
        "Mode",
        modes.map((one) => [one, one]),
        mode,
        (mode) => change({ mode }),
      ),
    );

  const sections = sides.map((side) => side.sections.find((section) => section.mode === mode));
  const doubted = sections.findIndex((section) => section.doubt);
  if (doubted >= 0) return [top, note(`${sides[doubted].name} cannot be compared: ${sections[doubted].doubt}`)];
  const scores = sections[0].scores.filter(({ name }) => sections[1].scores.some((other) => other.name === name));
  const score = scores.find(({ name }) => name === params.score) ?? scores[0];
  if (!score) return [top, note("They have no score in common.")];
  controls.append(
    choice(
      "Score",
      scores.map(({ name }) => [name, name]),
      score.name,
      (score) => change({ score }),
    ),
  );

  const { pairs, unpaired, unscored, unknown } = pairedProblems(...sections, score);
  const wanted = pairs.filter(({ outcome }) => (params.only ? outcome === params.only : outcome !== "same"));
  const [shown, pageLinks] = paged(wanted, params);
  const advice = "`--problem COLUMN` names what tells problems apart.";
  return [
    top,
    sections.flatMap((section, at) => section.notes.map((text) => note(`${sides[at].name}: ${text}`))),
    unpaired && note(`Left out, as only one side has them: ${count(unpaired, "problem")}.`),
    unscored && note(`Left out, as one side has no score: ${count(unscored, "problem")}.`),
    unknown && note(`Left out, as nothing finds them again: ${count(unknown, "group")}. ${advice}`),
    pairs.length ? tiles(pairs, score, params.only) : note(`They have no ${mode} problem in common.`),
    await Promise.all(shown.map((pair) => pairCard(pair, sides))),
    pageLinks,
  ];
}

function tiles(pairs, score, only) {
  const [a, b] = ["a", "b"].map((side) => spelt(mean(pairs.map((pair) => pair[side].score))));
  const outcomes = Object.entries(OUTCOMES).map(([outcome, text]) =>
    el(
      `a.card.tile.${outcome}`,
      {
        id: outcome,
        href: hrefWith({ only: only !== outcome && outcome }),
        "aria-current": only === outcome && "true",
      },
      el("strong", pairs.filter((pair) => pair.outcome === outcome).length.toLocaleString("en")),
      text,
    ),
  );
  const means = el(
    "div.card.tile",
    el("strong", `${a} → ${b}`),
    `Mean ${score.name} of ${count(pairs.length, "problem")}`,
  );
  return el("div.tiles", means, outcomes);
}

async function pairCard(pair, sides) {
  const problems = [pair.a, pair.b];
  const transcripts = await Promise.all(problems.map(({ groups }) => Promise.all(groups.map(loadTranscript))));
  const [[first], [second]] = transcripts;
  const isSame = JSON.stringify(first.prompt) === JSON.stringify(second.prompt);
  const columns = problems.map(({ groups, score }, side) =>
    el(
      "section",
      el("h4", `${"AB"[side]}: ${sides[side].name}`, el("span.badge", spelt(score))),
      !isSame && promptOf(transcripts[side][0]),
      groups.map((group, at) => rolloutsOf(group, transcripts[side][at])),
    ),
  );
  const follow = sides[1].run && href("prompt", { run: sides[1].run.id, problem: pair.key });
  const heading = el(
    "div.heading",
    el("h3", `Prompt ${pair.a.groups[0].at + 1}`),
    el(`span.badge.${pair.outcome}`, OUTCOMES[pair.outcome].toLowerCase()),
    follow && el("a.follow", { href: follow }, "Follow through training"),
  );
  return el("article.card", heading, isSame && promptOf(first), el("div.pair", columns));
}
