"""The benchmark table of a model card, from the manifests."""

from collections.abc import Iterable, Sequence
from typing import Any

from hubpub.models.manifests.collection import Member
from hubpub.models.manifests.scores import StoredResult
from hubpub.render.text_tables import markdown_table
from hubpub.wording import some

THIS_MODEL = "this model"
# A longer table is folded.
_OPEN_ROWS = 40


def benchmark_section(members: Sequence[Member], *, is_alone: bool) -> dict[str, Any] | None:
    """Values for the card's template. None if no checkpoint has scores."""
    if not (members := [member for member in members if member.manifest.benchmarks]):
        return None
    from hubpub.metrics.benchmark_table import Entrant, Measured, benchmark_rows
    from hubpub.render.benchmark_table import TEXT_COLUMNS, benchmark_caption, benchmark_cells

    def measured(results: Iterable[StoredResult]) -> list[list[Measured]]:
        return [[Measured(stored.result, stored.problem_scores) for stored in results]]

    named = {THIS_MODEL if is_alone else member.place or "(root)": member.manifest for member in members}
    bases: dict[tuple[str, str], tuple[str, dict[str, StoredResult]]] = {}
    entrants, remarks = [], []
    for name, manifest in named.items():
        benchmarks, base_name = manifest.scores, None
        if base := benchmarks.baseline:
            is_taken = base.name in named or any(base.name == other for other, _ in bases)
            base_name, results = bases.setdefault(
                (base.name, base.mark), (f"{base.name} (base of {name})" if is_taken else base.name, {})
            )
            tasks = {stored.result.task for stored in benchmarks.results}
            results |= {stored.id: stored for stored in base.results if stored.result.task in tasks}
        entrants.append(Entrant(name, measured(benchmarks.results), baseline=base_name))
        remarks += [
            f"{'This checkpoint' if is_alone else name} was picked as the best of {pick.among:,} on {pick.column}, "
            "so its score there is optimistic."
            for pick in benchmarks.picks
        ]
    cast = {
        name: manifest.stored_dtype
        for name, manifest in named.items()
        if manifest.was_cast and not all(one.is_of_release for one in manifest.scores.results)
    }
    if cast:
        whose = "" if cast.keys() == named.keys() else f" of {some(cast)}"
        dtypes = " or ".join(sorted({dtype or "another type" for dtype in cast.values()}))
        remarks.append(f"The scores{whose} are of the weights before they were converted to {dtypes}.")
    baselines = [Entrant(name, measured(results.values())) for name, results in bases.values()]
    rows = benchmark_rows([*baselines, *entrants])
    return {
        "table": markdown_table(benchmark_cells(rows), TEXT_COLUMNS),
        "is_folded": len(rows) > _OPEN_ROWS,
        "caption": [*benchmark_caption(rows), *_harnesses(members)],
        "remarks": remarks,
    }


def _harnesses(members: Sequence[Member]) -> list[str]:
    results = (stored.result for member in members for stored in member.manifest.scores.results)
    names = sorted({f"{one.harness} {one.harness_version or ''}".strip() for one in results if one.harness != "table"})
    return [f"Evaluated with {some(names)}. The settings are in release_manifest.json."] if names else []
