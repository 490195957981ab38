"""Set aside the benchmark tables that hubpub did not write as they are, so that a plan can write them again."""

from msgspec.structs import replace

from hubpub.benchmark import EVALUATION_SAMPLES
from hubpub.commands.doctor.findings import NeedsDecision
from hubpub.commands.doctor.repairs.configs import Repair
from hubpub.dataset import layout
from hubpub.dataset.benchmarks.recovery import is_as_pushed, results_file
from hubpub.dataset.benchmarks.state import by_folder
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.records import encode_index
from hubpub.runtime.blob import Blob
from hubpub.targets.base import Snapshot
from hubpub.wording import some


def set_aside_tables(snapshot: Snapshot, mismatched: list[str]) -> Repair:
    """An altered score is never adopted, as nothing would show that the harness did not give it."""
    dataset, repair = Dataset.open(snapshot), Repair()
    stored, folders = dataset.stored_index, by_folder(dataset.index.evaluations.values())
    pushed = by_folder(stored.evaluations.values()) if stored else {}
    if stored and stored.benchmarks:
        # So that the plan works the benchmark table out afresh.
        repair.writes[layout.INDEX] = Blob.of_bytes(encode_index(replace(stored, benchmarks={})))
    tables = [path for path in mismatched if layout.is_benchmark_table(path) and path in snapshot.files]
    for path in tables:
        folder = layout.folder_of(path)
        if inside := folders.get(folder):
            if path == layout.scores_path(folder) and not (stored and is_as_pushed(pushed.get(folder, []), stored)):
                raise NeedsDecision(
                    f"{path} differs from {layout.results_path(folder)}, and the index does not show which was pushed. "
                    "Delete the table to keep the other's scores. Or delete the folder, and push its evaluations again."
                )
            # Or a model with no other file would count as deleted.
            repair.writes[layout.results_path(folder)] = results_file(inside)
        kept = layout.set_aside_path(path, sha256 := snapshot.sha256(path))
        repair.writes[kept] = Blob(snapshot.fetch(path), snapshot.files[path].size, sha256)
        repair.notes.append(f"{path} is not as hubpub wrote it, and is kept as {kept}, which no config loads.")
    repair.deletes = frozenset(tables)
    samples = {layout.folder_of(path) for path in mismatched if layout.table_of(path) == EVALUATION_SAMPLES}
    if models := sorted(folders[folder][0].label for folder in samples & folders.keys()):
        repair.notes.append(f"The scores of {some(models)} stay without samples. `push-evaluations` restores those.")
    return repair
