"""The generations of a group's last evaluation. Row groups are searched from the end, and only a few are read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hubpub.dataset.dataset import Chain, Dataset
from hubpub.dataset.examples import as_text, example_columns, extremes, numbers_in
from hubpub.dataset.records import Example
from hubpub.errors import InputError
from hubpub.metrics.intervals import pass_at
from hubpub.metrics.row_modes import mode_of_label
from hubpub.privacy.prose import PROMPT_COLUMNS
from hubpub.run import EVAL, GENERATIONS, MODE, STEP, UNKNOWN
from hubpub.wording import count, nearest

# A preview is cut short, so different prompts may share one.
_PROMPT_IDS = (
    *(name for name in PROMPT_COLUMNS if name != "prompt_preview"),
    "prompt_hash",
    "prompt_id",
    "prompt_index",
)
_EXAMPLES_EACH = 2
_EXAMPLE_CHARACTERS = 4000


@dataclass(frozen=True)
class _Rows:
    """A run's rows of one step and mode."""

    dataset: Dataset
    run_id: str
    step: int | None
    mode: str | None

    @property
    def valued_columns(self) -> list[str]:
        return self.dataset.columns(GENERATIONS, self.run_id)

    def read(self, *names: str | None) -> pa.Table:
        steps = None if self.step is None else range(self.step, self.step + 1)
        rows = pa.concat_tables(self.dataset.scan(GENERATIONS, self.run_id, steps, list(filter(None, names))))
        for name, value in ((STEP, self.step), (MODE, self.mode)):
            rows = rows.filter(pc.field(name).is_null() if value is None else pc.field(name) == value)
        return rows


@dataclass(frozen=True)
class Evaluation:
    chain_id: str
    step: int | None
    parts: list[_Rows]


def last_shared(dataset: Dataset, chains: Sequence[Chain], *, only_eval: bool = True) -> list[Evaluation]:
    """Each chain's evaluation at the last step at which all have one. Chains that never have one are left out."""
    searches = [_evaluations(dataset, chain, only_eval) for chain in chains]
    found = [(search, last) for search in searches if (last := next(search, None))]
    while len(steps := {last.step for _, last in found}) > 1:
        earliest = min(steps, key=lambda step: -1 if step is None else step)
        moved = [(search, last if last.step == earliest else next(search, None)) for search, last in found]
        if len(found := [(search, last) for search, last in moved if last]) < len(moved):
            return []
    return [last for _, last in found]


def _evaluations(dataset: Dataset, chain: Chain, only_eval: bool) -> Iterator[Evaluation]:
    for step, at_step in groupby(_rows_backwards(dataset, chain, only_eval), lambda rows: rows.step):
        distinct = {(rows.run_id, rows.mode): rows for rows in at_step}.values()
        if found := [rows for rows in distinct if not only_eval or mode_of_label(rows.mode) == EVAL]:
            yield Evaluation(chain.id, step, found[::-1])


def _rows_backwards(dataset: Dataset, chain: Chain, only_eval: bool) -> Iterator[_Rows]:
    for run_id, until in reversed(chain.line.items()):
        table = dataset.index.runs[run_id].tables.get(GENERATIONS) if dataset.index.runs else None
        if table and only_eval and EVAL not in map(mode_of_label, table.rows_by_mode):
            continue
        for rows in dataset.scan(GENERATIONS, run_id, columns=(), backwards=True):
            places = dict.fromkeys(zip(rows[STEP].to_pylist(), rows[MODE].to_pylist(), strict=True))
            for step, mode in sorted(places, key=lambda place: -1 if place[0] is None else place[0], reverse=True):
                if until is None or step is None or step <= until:
                    yield _Rows(dataset, run_id, step, mode)


def pass_rates(evaluation: Evaluation, ks: Sequence[int], correct: str) -> list[float]:
    """pass@k for each k, averaged over the evaluation's prompts."""
    completions, passed = Counter[str](), Counter[str]()
    has_scores = False
    for part in evaluation.parts:
        schemas = part.dataset.index.schemas
        if correct not in (names := schemas.get(GENERATIONS) or part.valued_columns):
            raise InputError(f"--correct {correct}: the generations have no such column. {nearest(correct, names)}")
        rows = part.read(*_PROMPT_IDS, correct)
        if not (key := next((name for name in _PROMPT_IDS if name in _valued(rows)), None)):
            raise InputError(
                f"--pass-at needs a prompt column, and {evaluation.chain_id} has none. Leave it out with --runs."
            )
        for prompt, score in zip(map(repr, rows[key].to_pylist()), numbers_in(rows, correct), strict=True):
            completions[prompt] += 1
            passed[prompt] += (score or 0) > 0
            has_scores = has_scores or score is not None
    if not has_scores:
        raise InputError(f"--correct {correct}: it holds no number in the last evaluation of {evaluation.chain_id}.")
    if max(ks) > (fewest := min(completions.values())):
        raise InputError(
            f"--pass-at {max(ks)}: a prompt has only {count(fewest, 'completion')} in the last evaluation of "
            f"{evaluation.chain_id}. Give at most {fewest}."
        )
    return [
        sum(pass_at(k, total, passed[prompt]) for prompt, total in completions.items()) / len(completions) for k in ks
    ]


def _valued(rows: pa.Table) -> list[str]:
    return [name for name in rows.column_names if rows[name].null_count < len(rows)]


def examples(dataset: Dataset, shared: Sequence[Evaluation], first: Chain) -> list[Example]:
    """The best and the worst generations of a group's shared evaluation, or else of its first chain's last rows."""
    evaluations = shared or last_shared(dataset, [first]) or last_shared(dataset, [first], only_eval=False)
    candidates: list[tuple[_Rows, int, float | None]] = []
    for part in (part for evaluation in evaluations for part in evaluation.parts):
        names = part.valued_columns
        _, completion, reward = example_columns(names)
        reward = first.reward_column if first.reward_column in names else reward
        if completion:
            candidates += [(part, *pair) for pair in enumerate(numbers_in(part.read(reward), reward))]
    texts: dict[int, list[dict[str, Any]]] = {}
    picked = []
    for part, at, score in map(candidates.__getitem__, extremes([score for *_, score in candidates], _EXAMPLES_EACH)):
        prompt, completion, _ = example_columns(part.valued_columns)
        if id(part) not in texts:
            texts[id(part)] = part.read(prompt, completion).to_pylist()
        asked, answered = (
            as_text(texts[id(part)][at].get(str(name)), _EXAMPLE_CHARACTERS) for name in (prompt, completion)
        )
        picked.append(Example(part.run_id, part.step, part.mode or UNKNOWN, score, asked, answered))
    return picked
