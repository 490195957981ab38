"""Update a run whose log is append-only: every published row must still be in the log."""

from collections import Counter

from hubpub.dataset.updates import corrections
from hubpub.dataset.updates.comparison import Comparison, Differs
from hubpub.run import STEP, JsonLines
from hubpub.tables.equality import count_missing, row_hashes
from hubpub.tables.parts import Table
from hubpub.wording import count


def appended(both: Comparison) -> Table | None:
    before = both.old_record.rows
    if both.new.rows < before:
        raise Differs(
            f"it has {count(before, 'row')} of {both.name}, and this one only {both.new.rows:,}",
            only_shrunk=not count_missing(
                row_hashes(both.only_new.logged_rows()), row_hashes(both.only_old.logged_rows())
            ),
        )
    old_steps = set(both.only_old.values(STEP))
    # A row that was published without a step may have any now.
    candidates = [
        part for part in both.only_new.parts if None in old_steps or not old_steps.isdisjoint(part.values(STEP))
    ]
    new = Table(candidates, both.new.kinds)
    old_hashes, new_hashes = row_hashes(both.only_old.logged_rows()), row_hashes(new.logged_rows())
    if not (missing := count_missing(old_hashes, new_hashes)):
        return both.new if both.new.rows > before else None
    shared = Counter(old_hashes.tolist()) & Counter(new_hashes.tolist())
    tests = [corrections.differ_only_in_masks] * both.redacts
    if not all(isinstance(log, JsonLines) for log in getattr(both.run, both.name)):
        tests.append(corrections.was_misread)
    if not corrections.are_corrected(both.only_old.logged_rows(), new.logged_rows(), shared, tests):
        raise Differs(f"this one lacks {missing:,} of its rows of {both.name}, or has other values in them")
    both.note(
        f"{both.published.record.run_id}: corrected {count(missing, 'published row')} of {both.name}, by masking a "
        "secret, keeping a cell as logged, or finding its step or mode. "
        "On the Hub, the repo's history still holds the earlier rows."
    )
    return both.new
