"""Sort an evaluation's rollouts by their problem, each once, or say why that cannot be done."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from os.path import commonprefix

from hubpub.metrics import generation_rows as columns
from hubpub.metrics.generation_rows import GenerationRows, Unclear
from hubpub.metrics.rollouts import Rollout, problem_ids

# So many different answers do not all come an even number of times by chance.
_TELLING_ANSWERS = 8
_IMAGE_MARK = re.compile(
    r"""<\|?(image|img|video|audio|vision_start|start_of_image)\w*\|?>|\[(image|img)\]|['"]type['"]: ?['"]image['"]""",
    re.IGNORECASE,
)
_IMAGE_DATA = re.compile(r"""base64,|https?://|\.(png|jpe?g|webp)\b""", re.IGNORECASE)
_STAND_IN = re.compile(r"""(image|none|null|[\s\[\]'",<>])*""", re.IGNORECASE)


class UnclearProblems(Unclear):
    """The user can settle it, by naming the columns that tell problems apart."""


def without_copies(rows: GenerationRows, rollouts: list[Rollout], group_size: int | None) -> list[Rollout]:
    """Ranks that all write the gathered rows repeat every one of them. A model may also give one answer twice."""
    cells = rows.keys(name for name in rows.names if not columns.RANK.fullmatch(name))
    contents = [tuple(cells[position] for position in rollout) for rollout in rollouts]
    ranks = rows.keys(rows.named(columns.RANK))
    by_rank: dict[Hashable, Counter[Hashable]] = defaultdict(Counter)
    for rollout, content in zip(rollouts, contents, strict=True):
        by_rank[ranks[rollout[0]]][content] += 1
    if len(by_rank) > 1:
        copies = len(by_rank) if all(one == other for one, other in pairwise(by_rank.values())) else 1
    elif any(map(rows.varies, rows.named(columns.ROLLOUT_INDEX))):
        copies = math.gcd(*Counter(contents).values())
    else:
        copies = _times_written(rows, rollouts, contents, group_size)
    kept, seen = [], Counter[Hashable]()
    for rollout, content in zip(rollouts, contents, strict=True):
        kept += [] if seen[content] % copies else [rollout]
        seen[content] += 1
    return kept


def _times_written(
    rows: GenerationRows, rollouts: list[Rollout], contents: Sequence[Hashable], group_size: int | None
) -> int:
    times = math.gcd(*Counter(contents).values())
    if times < 2 or not rows.completion or not rows.varies(rows.completion):
        return 1
    keys = rows.keys([*problem_ids(rows), *rows.named(columns.PROBLEM_INDEX), rows.prompt])
    problems = [keys[rollout[0]] for rollout in rollouts]
    if group_size:
        multiple = math.gcd(*Counter(problems).values()) // group_size
        return multiple if multiple and times % multiple == 0 else 1
    for copies in range(times, 1, -1):
        period = len(contents) // copies
        if times % copies == 0 and contents[period:] == contents[:-period] and len(set(problems)) > 1:
            return copies
    answers = Counter(problem for problem, _ in set(zip(problems, contents, strict=True)))
    varied = sum(number for number in answers.values() if number > 1)
    if 0 < varied < _TELLING_ANSWERS:
        raise Unclear(f"every row is there {times} times, and no `rank` or `rollout_id` shows whether they are copies")
    return times if varied else 1


def by_problem(
    rows: GenerationRows, rollouts: list[Rollout], group_size: int | None, *, lost_images: bool
) -> list[list[int]]:
    """For each problem, the positions of its rollouts in `rollouts`."""
    firsts = rows.taken([rollout[0] for rollout in rollouts])
    if any(map(firsts.varies, firsts.named(columns.TEMPERATURE))):
        raise Unclear("its rollouts were sampled at several temperatures")
    if lacking := [name for name in rows.problem if name not in firsts.names]:
        raise UnclearProblems(f"it has no value in `{lacking[0]}`")
    if rows.problem:
        return _grouped(firsts, rows.problem)
    known = firsts.named(columns.SET, columns.GROUND_TRUTH, columns.STATEMENT)
    ids = [name for name in problem_ids(firsts) if firsts.varies(name)]
    telling = _by_id(firsts, [*known, *ids]) if ids else _by_text(firsts, known, group_size, lost_images)
    indexes = firsts.named(columns.ROLLOUT_INDEX)
    scope = firsts.named(columns.RANK, columns.GROUP_ID, columns.ROLLOUT_ID, columns.PROBLEM_INDEX)
    if indexes and len(set(firsts.keys([*telling, *scope, *indexes]))) < len(firsts):
        raise UnclearProblems(f"different rollouts have the same problem and `{indexes[0]}`")
    return _grouped(firsts, telling)


def _grouped(rows: GenerationRows, names: Sequence[str]) -> list[list[int]]:
    problems = defaultdict(list)
    for position, key in enumerate(rows.keys(names)):
        problems[key].append(position)
    return list(problems.values())


def _sizes(rows: GenerationRows, names: Sequence[str | None]) -> list[int]:
    return list(Counter(rows.keys(names)).values())


def _by_id(rows: GenerationRows, names: list[str]) -> list[str]:
    """A problem's prompt may vary, as with shuffled examples. But an id may also name a category, or recur in a set."""
    with_prompt = [*names, *filter(None, [rows.prompt])]
    sizes, by_prompt = _sizes(rows, names), _sizes(rows, with_prompt)
    if "None" in rows.cells(names[-1]):
        return with_prompt
    if rows.prompt and len(by_prompt) > len(sizes):
        prompts = list(map(str, rows.table[rows.prompt].to_pylist()))
        within = min(_shared_ends([prompts[at] for at in problem]) for problem in _grouped(rows, names))
        is_category = names[-1].startswith("task") and len(sizes) < max(sizes)
        if min(by_prompt) > 1 or len(set(sizes)) > 1 or within <= _shared_ends(prompts) or is_category:
            raise UnclearProblems(f"one `{names[-1]}` has several prompts")
    return names


def _shared_ends(texts: list[str]) -> int:
    """How many characters all the texts have in common at their start and their end."""
    return sum(len(commonprefix(one)) for one in (texts, [text[::-1] for text in texts]))  # noqa: RUF071 (by letter)


def _by_text(rows: GenerationRows, known: list[str], group_size: int | None, lost_images: bool) -> list[str]:
    indexes = list(filter(rows.varies, rows.named(columns.PROBLEM_INDEX)))
    images = [name for name in rows.named(columns.IMAGE) if not all(map(_STAND_IN.fullmatch, rows.cells(name)))]
    # A preview is cut short, so different prompts may share one.
    if not (indexes or problem_ids(rows) or rows.named(columns.STATEMENT)) and rows.prompt in (None, "prompt_preview"):
        raise UnclearProblems("it has neither a problem's id nor a whole prompt")
    names = [*known, *indexes, *images, *filter(None, [rows.prompt])]
    # Beside a ground truth, an `answer` is the model's.
    answers = [] if rows.named(columns.GROUND_TRUTH) else rows.named(columns.EITHER_ANSWER)
    for name in (*rows.named(columns.EITHER_ID), *answers):
        sizes = _sizes(rows, [*names, name])
        if len(_sizes(rows, names)) < len(sizes) < len(rows) and not indexes:
            if len(set(sizes)) > 1:
                raise UnclearProblems(
                    f"rollouts of one prompt differ in `{name}`, which may be the problem's or theirs"
                )
            names.append(name)
    sizes = _sizes(rows, names)
    if indexes or set(sizes) in ({1}, {group_size}):
        return names
    (commonest, problems), *_ = Counter(sizes).most_common()
    usual = group_size or (commonest if 2 * problems > len(sizes) else 0)
    if usual and max(sizes) > usual and not any(size % usual for size in sizes):
        raise UnclearProblems(f"one prompt has {max(sizes):,} rollouts, where a problem has {usual:,}")
    truths = {*names} & {*rows.named(columns.GROUND_TRUTH, columns.EITHER_ID), *answers}
    is_told = any(map(rows.varies, images)) or (len(set(sizes)) == 1 and any(map(rows.varies, truths)))
    if not is_told and (lost_images or _has_lost_images(rows)):
        raise UnclearProblems("its prompts had images that were not published, so problems may share a prompt")
    return names


def _has_lost_images(rows: GenerationRows) -> bool:
    if any(set(rows.cells(name)) - {"None", "[]", ""} for name in rows.named(columns.IMAGE)):
        return True
    prompts = (
        (str(cell) for chunk in rows.table[rows.prompt].chunks for cell in chunk.to_pylist()) if rows.prompt else ()
    )
    return any(_IMAGE_MARK.search(prompt) and not _IMAGE_DATA.search(prompt) for prompt in prompts)
