"""Which fields a `--drop-column` covers. A field's name has its whole path, as in `extra_info/answer_key`."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from msgspec import Struct

from hubpub.privacy.prose import is_prose

# The `eval_` of `eval_loss`, or the `train/` of `train/loss`, at the start of any part of a path.
_SPLIT = re.compile(r"(?<=/)(?:train(?:ing)?|eval(?:uation)?|val(?:id(?:ation)?)?|test)[_/ ](?=\w)")
# In a drop, `test_cases` and `valid_format` are names of their own.
_SPLIT_IN_DROP = re.compile(r"(?<=/)(?:train|eval|val|validation)[_/](?=\w)")
# With several evaluation sets, the Trainer logs `eval_<set>_loss`.
_EVAL_OF_SET = re.compile(r"/eval[_/][^/]*_")
_REWARD_TERM = re.compile(r"/rewards?/([^/*?\[]+)/")
_WILDCARD = re.compile(r"\[[^\]]*\]|[*?]")


class Drop(Struct, frozen=True, omit_defaults=True):
    # A name or a glob.
    pattern: str
    # The exceptions that were made since.
    kept: tuple[str, ...] = ()

    def covers(self, name: str) -> bool:
        return _covers(self, name)

    @property
    def clue(self) -> str:
        """Text that is in every name which it covers. It may be empty."""
        words = re.findall(r"[A-Za-z0-9]+", _WILDCARD.sub(" ", self.pattern))
        return words[-1] if words else ""


def decided(drops: Iterable[Drop], drop: Collection[str], keep: Collection[str]) -> tuple[Drop, ...]:
    """The drops after a `--drop-column` and a `--keep-column` that are newer than all of them."""
    older = {one.pattern: one for one in drops}
    # A keep that only takes back the drop of the same glob makes no exception to the others.
    globs = {name for name in keep if _WILDCARD.search(name) and name not in older}
    remaining = {
        pattern: with_exceptions(one, keep, globs)
        for pattern, one in older.items()
        if not any(_is_under(_as_path(pattern), name) for name in keep)
    }
    remaining |= {pattern: with_exceptions(Drop(pattern), keep, globs) for pattern in drop}
    return tuple(one for _, one in sorted(remaining.items()))


def with_exceptions(drop: Drop, keep: Iterable[str], globs: Collection[str] = ()) -> Drop:
    """Only a name that lies within the drop is an exception. So keeping `extra_info` leaves `answer_key` dropped."""
    within = (name for name in keep if name in globs or Drop(drop.pattern).covers(name))
    narrower = {name for name in within if not _is_under(_as_path(drop.pattern), name)}
    return Drop(drop.pattern, tuple(sorted({*drop.kept, *narrower})))


def united(drops: Iterable[Drop]) -> list[Drop]:
    """One for each pattern, which covers all that any with that pattern does."""
    kept: dict[str, set[str]] = {}
    for drop in drops:
        kept[drop.pattern] = kept.get(drop.pattern, set(drop.kept)) & set(drop.kept)
    return [Drop(pattern, tuple(sorted(names))) for pattern, names in sorted(kept.items())]


@lru_cache(maxsize=2**16)
def _covers(drop: Drop, name: str) -> bool:
    path, pattern = _as_path(name), _as_path(drop.pattern)
    spellings = [path, *_without_split(path)]
    if not any(_has_part(one, form) for one in spellings for form in _forms(drop.pattern)):
        return False
    # An exception holds for a metric's other forms too, unless the drop may be meant for those.
    may_name_form = _WILDCARD.search(pattern) or _SPLIT.search(pattern)
    return not any(_is_under(one, kept) for one in ([path] if may_name_form else spellings) for kept in drop.kept)


def _as_path(name: str) -> str:
    return f"/{name.replace('.', '/')}/"


def _without_split(path: str) -> list[str]:
    of_set = _EVAL_OF_SET.match(path)
    ends = [at + 1 for at, character in enumerate(of_set[0]) if character == "_"] if of_set else []
    return [_SPLIT.sub("", path), *(f"/{path[end:]}" for end in ends)]


@cache
def _forms(pattern: str) -> list[str]:
    """The pattern, also without `eval_` or the like and, for a reward term, under the names that trainers give one."""
    path = _as_path(pattern)
    bare = path if is_prose(pattern) and "/" not in pattern else _SPLIT_IN_DROP.sub("", path)
    term = _REWARD_TERM.fullmatch(bare)
    # A benchmark's metric `exact_match,strict` has its samples in `scores/exact_match/strict`.
    return [path, bare, path.replace(",", "/"), *([f"/reward*/{term[1]}/", f"/{term[1]}_reward/"] if term else [])]


def _has_part(path: str, part: str) -> bool:
    return part in path or fnmatchcase(path, f"*{part}*")


def _is_under(path: str, name: str) -> bool:
    return path.startswith(_as_path(name)) or fnmatchcase(path, f"{_as_path(name)}*")
