"""Keep a checkpoint's scores with its weights: in its manifest and, if asked, in the Hub's `.eval_results/`."""

from collections.abc import Sequence

from msgspec import UNSET
from msgspec.structs import replace

from hubpub.benchmark import mean_scores
from hubpub.errors import InputError
from hubpub.models.benchmarks.leaderboards import HEADER, hub_results
from hubpub.models.manifests.collection import ROOT, Member
from hubpub.models.manifests.release import FileEntry, Manifest
from hubpub.models.manifests.scores import (
    HUB_RESULTS,
    OUR_HUB_RESULTS,
    Choice,
    HubBenchmark,
    StoredScores,
    full_name,
    is_owners_result,
    nearest_benchmark,
)
from hubpub.models.placement import Placed, with_manifest
from hubpub.models.state import ModelRepo
from hubpub.runtime.blob import Blob
from hubpub.wording import some


def inherited(manifest: Manifest, earlier: Member | None, *, is_on_hub: bool) -> Manifest:
    """The manifest with what its place knows. Other weights get no scores, and a record of which are not theirs."""
    if not earlier:
        return manifest
    old = earlier.manifest
    benchmarks = old.scores
    if old.weight_hashes != manifest.weight_hashes:
        # Only another cast explains other weights from the same source.
        is_edited = (old.source_mark, old.weight_conversion) == (manifest.source_mark, manifest.weight_conversion)
        mark = "" if is_edited else old.source_mark
        former = (old.former_results or {}) | {stored.id: mark for stored in benchmarks.results}
        return replace(manifest, benchmarks=UNSET, former_results=former if former or is_on_hub else UNSET)
    if old.base_model not in (None, manifest.base_model):
        benchmarks = replace(benchmarks, baseline=None)
    return replace(manifest, benchmarks=old.benchmarks and benchmarks, former_results=old.former_results)


def with_choices(benchmarks: StoredScores, choice: Choice | None, asked: Sequence[HubBenchmark]) -> StoredScores:
    """With the benchmark that picked the checkpoint, and those to publish on the Hub's leaderboards."""
    picks = [*benchmarks.picks, *([choice] if choice and choice.is_benchmark and choice.among > 1 else [])]
    widest = {pick.column: pick for pick in sorted(picks, key=lambda pick: pick.among)}
    scores = mean_scores(stored.result for stored in benchmarks.results)
    if choice and choice.is_benchmark and choice.value not in (score.value for score in scores):
        raise InputError(
            f"--best-by {choice.column}: the score that picked the checkpoint is not the one that its weights have in "
            "the repo. Give all of their evaluations, and none of other weights. --replace takes out earlier results."
        )
    # An entry goes with its score, which --replace may have taken out.
    names = {score.name for score in scores if not score.conditions.is_partial}
    on_hub = {(one.dataset_id, one.task_id): one for one in benchmarks.on_hub if one.benchmark in names}
    for one in asked:
        if not (name := full_name("--hub-benchmark", one.benchmark, scores)):
            advice = nearest_benchmark(one.benchmark, scores) or "Give --evaluations too."
            raise InputError(f"--hub-benchmark {one.benchmark}: the checkpoint has no such score. {advice}")
        on_hub[one.dataset_id, one.task_id] = replace(one, benchmark=name)
    return replace(
        benchmarks, picks=[widest[key] for key in sorted(widest)], on_hub=[on_hub[key] for key in sorted(on_hub)]
    )


def placed_with(placed: Placed, manifest: Manifest, repo: ModelRepo, notes: list[str]) -> Placed:
    """The checkpoint with its new manifest, and with the Hub's results that follow from that."""
    place, files, deletes = placed.member.place, {}, placed.deletes
    earlier = repo.members.get(place)
    if place == ROOT:
        manifest = replace(manifest, files=[entry for entry in manifest.files if entry.path != OUR_HUB_RESULTS])
        is_there = OUR_HUB_RESULTS in repo.snapshot.files
        is_ours = is_there and (
            (earlier and OUR_HUB_RESULTS in earlier.manifest.hashes)
            or repo.snapshot.read(OUR_HUB_RESULTS).startswith(HEADER)
        )
        if manifest.benchmarks and manifest.benchmarks.on_hub:
            if is_there and not is_ours:
                raise InputError(f"{OUR_HUB_RESULTS} in the target was not written by hubpub. Rename it first.")
            files[OUR_HUB_RESULTS] = blob = Blob.of_bytes(hub_results(manifest.benchmarks, manifest.was_cast))
            manifest = manifest.with_files([FileEntry(OUR_HUB_RESULTS, blob.size, blob.sha256)])
        deletes = deletes.union([OUR_HUB_RESULTS] if is_ours else []).difference(files)
    if earlier and earlier.manifest.weight_hashes != manifest.weight_hashes:
        if earlier.manifest.benchmarks:
            notes.append(
                f"The scores of the earlier weights {f'in {place}' if place else 'at the root'} are taken out."
            )
        if place == ROOT and (owners := sorted(filter(is_owners_result, repo.snapshot.files))):
            notes.append(f"The weights are replaced, and your files in {HUB_RESULTS} stay. Check them: {some(owners)}.")
    if manifest == placed.member.manifest and not files:
        return Placed(placed.member, placed.writes, deletes)
    new = with_manifest(place, manifest, earlier, files, ())
    return Placed(new.member, {**placed.writes, **new.writes}, deletes)
