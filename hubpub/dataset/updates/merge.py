"""Merge a source into the run that is published under its id, or refuse it as a different run."""

from pathlib import Path

from hubpub.dataset.layout import TABLES
from hubpub.dataset.state import RunState
from hubpub.dataset.updates.appended import appended
from hubpub.dataset.updates.comparison import Differs
from hubpub.dataset.updates.rewritten import Rewriting
from hubpub.errors import InputError
from hubpub.runtime.scratch import Scratch
from hubpub.staging.runs import StagedRun
from hubpub.tables.parts import Table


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
    return both.grown(is_proven) if both.run.rewrites_steps else appended(both)
