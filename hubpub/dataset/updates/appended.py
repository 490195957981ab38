"""Whether staged rows continue a published run, and what its tables then hold."""

from pathlib import Path

from hubpub.dataset.layout import TABLES
from hubpub.dataset.state import RunState
from hubpub.dataset.updates.comparison import Comparison, Differs, count_missing, row_hashes
from hubpub.dataset.updates.rewritten import Rewriting
from hubpub.errors import InputError
from hubpub.run import STEP
from hubpub.runtime.scratch import Scratch
from hubpub.staging.runs import StagedRun
from hubpub.tables.parts import Table
from hubpub.wording import count


class DifferentRun(InputError):
    """The source does not continue the run that is published under its id."""


class ShrunkRun(DifferentRun):
    """It only lacks published rows, as a log does while it is being written again."""


def grown_tables(published: RunState, staged: StagedRun, source: Path, scratch: Scratch) -> dict[str, Table]:
    """The tables that change. Raises `InputError` if the staged rows are not the published run's."""
    changed = {}
    is_proven = False
    try:
        # Metrics first: where they show that it is the same run, its trainer may rewrite any generation.
        for name in reversed(TABLES):
            table = staged.tables.get(name)
            if name not in published.record.tables:
                grown = table
            elif table is None:
                if not (staged.run.partial or staged.run.rewrites_steps or published.record.adopted):
                    raise Differs(f"it has {name}, and this one has none", only_shrunk=True)
                grown = None
            else:
                grown = _grown(Rewriting(published, name, table, staged.run, scratch), is_proven)
                is_proven = True
            if grown:
                changed[name] = grown
    except Differs as difference:
        raise (ShrunkRun if difference.only_shrunk else DifferentRun)(
            f"{source}: a different run is already published as {published.record.run_id}: {difference}. "
            "Give this one another id with --run-id, or overwrite the published one with --replace."
        ) from None
    return changed


def _grown(both: Rewriting, is_proven: bool) -> Table | None:
    """The table to publish, or None if the published one holds it all."""
    if both.old_digests == [part.digest for part in both.new.parts]:
        # Columns of nothing but nulls are in no row group.
        return None if both.new.kinds == both.old_record.kinds else both.new
    return both.grown(is_proven) if both.run.rewrites_steps else _appended(both)


def _appended(both: Comparison) -> Table | None:
    before = both.old_record.rows
    if both.new.rows < before:
        raise Differs(
            f"it has {count(before, 'row')} of {both.name}, and this one only {both.new.rows:,}",
            only_shrunk=not count_missing(
                row_hashes(both.only_new.logged_rows()), row_hashes(both.only_old.logged_rows())
            ),
        )
    old_steps = set(both.only_old.values(STEP))
    candidates = [part for part in both.only_new.parts if not old_steps.isdisjoint(part.values(STEP))]
    new_rows = Table(candidates, both.new.kinds).logged_rows()
    if missing := count_missing(row_hashes(both.only_old.logged_rows()), row_hashes(new_rows)):
        raise Differs(f"this one lacks {missing:,} of its rows of {both.name}, or has other values in them")
    return both.new if both.new.rows > before else None
