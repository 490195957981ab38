"""Sort an evaluation's rollouts by their problem, each once, or say why that cannot be done."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from os.path import commonprefix

from hubpub.metrics import generation_rows as columns
from hubpub.metrics.generation_rows import GenerationRows, Unclear, values_of
from hubpub.metrics.rollouts import Rollout, problem_ids
from hubpub.runtime.ordering import split_by

# A model that samples does not write so long a text twice.
_LONG_ANSWER = 200
_MOST_TRIES = 16
_TELLING_SCORES = 3
_IMAGE_MARK = re.compile(
    r"""<\|?(image|img|video|audio|vision_start|start_of_image)\w*\|?>|\[(image|img)\]|['"]type['"]: ?['"]image['"]""",
    re.IGNORECASE,
)
_IMAGE_DATA = re.compile(r"""base64,|https?://|\.(png|jpe?g|webp)\b""", re.IGNORECASE)
_STAND_IN = re.compile(r"""(<PIL\.[^>]*>|image|none|null|[\s\[\]'",<>])*""", re.IGNORECASE)


class UnclearProblems(Unclear):
    """The user can settle it, by naming the columns that tell problems apart."""


def without_copies(rows: GenerationRows, rollouts: list[Rollout], group_size: int | None) -> list[Rollout]:
    """Ranks that all write the gathered rows repeat every one of them. A model may also give one answer twice."""
    writers = rows.named(columns.RANK, columns.WORKER)
    cells, ranks = rows.keys(name for name in rows.names if name not in writers), rows.keys(writers)
    contents: list[Hashable] = [tuple(cells[position] for position in rollout) for rollout in rollouts]
    by_rank: dict[Hashable, Counter[Hashable]] = defaultdict(Counter)
    for rollout, content in zip(rollouts, contents, strict=True):
        by_rank[ranks[rollout[0]]][content] += 1
    if len(by_rank) > 1:
        copies = len(by_rank) if all(one == other for one, other in pairwise(by_rank.values())) else 1
    else:
        copies = _times_written(rows, rollouts, contents, group_size)
    kept, seen = [], Counter[Hashable]()
    for rollout, content in zip(rollouts, contents, strict=True):
        kept += [] if seen[content] % copies else [rollout]
        seen[content] += 1
    return kept


def _times_written(
    rows: GenerationRows, rollouts: list[Rollout], contents: list[Hashable], group_size: int | None
) -> int:
    """How often every rollout is there, where no column names the rank."""
    if (times := math.gcd(*Counter(contents).values())) < 2:
        return 1
    keys = rows.keys([*problem_ids(rows), *rows.named(columns.PROBLEM_INDEX), rows.prompt])
    problems = [keys[rollout[0]] for rollout in rollouts]
    multiple, rest = divmod(math.gcd(*Counter(problems).values()), group_size or len(rows) + 1)
    if multiple and not rest and times % multiple == 0:
        return multiple
    answers_differ = len(set(contents)) > len(set(problems))
    has_texts = bool(rows.completion and rows.varies(rows.completion))
    if answers_differ and any(map(rows.varies, rows.named(columns.ROLLOUT_INDEX))):
        return times
    for copies in (copies for copies in range(times, 1, -1) if times % copies == 0 and (answers_differ or has_texts)):
        if _is_written_in_batches(contents, problems, copies):
            return copies
    # Without texts only the scores can be equal, and a few of those pair up by chance.
    are_paired = len(set(contents)) - len(set(problems)) >= _TELLING_SCORES and contents[::times] == contents[1::times]
    if not (answers_differ and (has_texts or are_paired)):
        return 1
    if not has_texts or max(len(str(text)) for text in values_of(rows.table[str(rows.completion)])) < _LONG_ANSWER:
        raise Unclear(f"every row is there {times} times, and no `rank` or `rollout_id` shows whether they are copies")
    return times


def _is_written_in_batches(contents: list[Hashable], problems: Sequence[Hashable], copies: int) -> bool:
    """Whether the rows are batches of several problems, each so many times in a row."""
    start = 0
    while start < len(contents):
        recurrences = (at for at in range(start + 1, len(contents)) if contents[at] == contents[start])
        ends = islice((at for at in recurrences if problems[at - 1] != problems[start]), _MOST_TRIES)
        sizes = (at - start for at in ends)
        size = next(
            (n for n in sizes if contents[start : start + n] * copies == contents[start : start + n * copies]), 0
        )
        if not size:
            return False
        start += size * copies
    return True


def by_problem(
    rows: GenerationRows, rollouts: list[Rollout], score: str | None, group_size: int | None, *, lost_columns: bool
) -> list[list[int]]:
    """For each problem, the positions of its rollouts in `rollouts`. `score` is a column."""
    firsts = rows.taken([rollout[0] for rollout in rollouts])
    if any(map(firsts.varies, firsts.named(columns.TEMPERATURE))):
        raise Unclear("its rollouts were sampled at several temperatures")
    if lacking := [name for name in rows.problem if name not in firsts.names]:
        raise UnclearProblems(f"it has no value in `{lacking[0]}`")
    if rows.problem:
        return _grouped(firsts, rows.problem)
    known = firsts.named(columns.SET, columns.GROUND_TRUTH, columns.STATEMENT)
    ids = [name for name in problem_ids(firsts) if firsts.varies(name)]
    telling = _by_id(firsts, [*known, *ids]) if ids else _by_text(firsts, known, score, group_size, lost_columns)
    problems = len(_sizes(firsts, telling))
    indexes = [name for name in firsts.named(columns.ROLLOUT_INDEX) if len(_sizes(firsts, [*telling, name])) > problems]
    scope = firsts.named(columns.RANK, columns.WORKER, columns.GROUP_ID, columns.ROLLOUT_ID, columns.PROBLEM_INDEX)
    if indexes and len(set(firsts.keys([*telling, *scope, *indexes]))) < len(firsts):
        raise UnclearProblems(f"different rollouts have the same problem and `{indexes[0]}`")
    return _grouped(firsts, telling)


def _grouped(rows: GenerationRows, names: Sequence[str]) -> list[list[int]]:
    return split_by(range(len(rows)), rows.keys(names))


def _sizes(rows: GenerationRows, names: Sequence[str | None]) -> list[int]:
    return list(Counter(rows.keys(names)).values())


def _by_id(rows: GenerationRows, names: list[str]) -> list[str]:
    """A problem's prompt may vary, as with shuffled examples. But an id may also name a category, or recur in a set."""
    with_prompt = [*names, *filter(None, [rows.prompt])]
    sizes, by_prompt = _sizes(rows, names), _sizes(rows, with_prompt)
    if "None" in rows.cells(names[-1]):
        return with_prompt
    if rows.prompt and len(by_prompt) > len(sizes):
        is_category = names[-1].startswith("task") and len(sizes) < max(sizes)
        if min(by_prompt) > 1 or len(set(sizes)) > 1 or not _have_like_prompts(rows, names) or is_category:
            raise UnclearProblems(f"one `{names[-1]}` has several prompts")
    return names


def _have_like_prompts(rows: GenerationRows, ids: list[str]) -> bool:
    """Whether the prompts under each id have more in common than all prompts have."""
    prompts = list(map(str, values_of(rows.table[str(rows.prompt)])))
    return min(_shared_ends([prompts[at] for at in one]) for one in _grouped(rows, ids)) > _shared_ends(prompts)


def _shared_ends(texts: list[str]) -> int:
    """How many characters all the texts have in common at their start and their end."""
    return sum(len(commonprefix(one)) for one in (texts, [text[::-1] for text in texts]))  # noqa: RUF071 (by letter)


def _by_text(
    rows: GenerationRows, known: list[str], score: str | None, group_size: int | None, lost_columns: bool
) -> list[str]:
    indexes = list(filter(rows.varies, rows.named(columns.PROBLEM_INDEX)))
    images = [name for name in rows.named(columns.IMAGE) if not all(map(_STAND_IN.fullmatch, rows.cells(name)))]
    images += [field.name for field in rows.table.schema if columns.holds_images(field)]
    # A preview is cut short, so different prompts may share one.
    if not (indexes or problem_ids(rows) or rows.named(columns.STATEMENT)) and rows.prompt in (None, "prompt_preview"):
        raise UnclearProblems("it has neither a problem's id nor a whole prompt")
    names = [*known, *indexes, *images, *filter(None, [rows.prompt])]
    if indexes:
        # Its prompts differ either as one problem's may, or because the index starts afresh in each batch.
        with suppress(UnclearProblems):
            return _by_id(rows, [*known, *images, *indexes])
        if min(sizes := _sizes(rows, names)) == 1 < max(sizes) or _have_like_prompts(rows, [*known, *images, *indexes]):
            raise UnclearProblems(f"one `{indexes[0]}` has several prompts")
        return names
    for name in rows.named(columns.EITHER_ID, columns.EITHER_ANSWER):
        sizes = _sizes(rows, [*names, name])
        if len(_sizes(rows, names)) < len(sizes) < len(rows) and not is_the_models(rows, names, name, score):
            if len(set(sizes)) > 1:
                raise UnclearProblems(
                    f"rollouts of one prompt differ in `{name}`, which may be the problem's or theirs"
                )
            names.append(name)
    sizes = _sizes(rows, names)
    if set(sizes) in ({1}, {group_size}):
        return names
    (commonest, problems), *_ = Counter(sizes).most_common()
    usual = group_size or (commonest if 2 * problems > len(sizes) else 0)
    if usual and max(sizes) > usual and not any(size % usual for size in sizes):
        raise UnclearProblems(f"one prompt has {max(sizes):,} rollouts, where a problem has {usual:,}")
    truths = {*names} & {*rows.named(columns.GROUND_TRUTH, columns.EITHER_ID, columns.EITHER_ANSWER)}
    is_told = any(map(rows.varies, images)) or (len(set(sizes)) == 1 and any(map(rows.varies, truths)))
    if not is_told and (lost_columns or _has_lost_images(rows)):
        raise UnclearProblems("its ids or images were not published, so problems may share a prompt")
    return names


def is_the_models(rows: GenerationRows, problem: list[str], name: str, score: str | None) -> bool:
    """The model's own answer is in its completion, and decides its score."""
    if not columns.EITHER_ANSWER.fullmatch(name):
        return False
    if rows.named(columns.GROUND_TRUTH):
        return True
    scored = [*problem, name, score if score in rows.names else None]
    if not rows.completion or len(_sizes(rows, scored)) > len(_sizes(rows, [*problem, name])):
        return False
    pairs = zip(values_of(rows.table[name]), values_of(rows.table[rows.completion]), strict=True)
    return all(str(cell) in str(text) for cell, text in pairs if cell is not None)


def _has_lost_images(rows: GenerationRows) -> bool:
    if any(set(rows.cells(name)) - {"None", "[]", ""} for name in rows.named(columns.IMAGE)):
        return True
    prompts = map(str, values_of(rows.table[rows.prompt])) if rows.prompt else ()
    return any(_IMAGE_MARK.search(prompt) and not _IMAGE_DATA.search(prompt) for prompt in prompts)
