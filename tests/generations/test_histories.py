"""Random histories of a sweep: retrainings, resumes, namesakes and removals, against a model of what is published."""

import random
import shutil

import pytest

import hubpub
from hubpub.runtime.cache import cache_dir
from tests.folders import write
from tests.generations.trainings import Verl, by_run, labels, written
from tests.sync.jobs import table

FOLDERS = ("grpo/seed1", "rloo/seed1", "grpo/seed2")


class Training:
    """What one training has on disk, and what must be published of it."""

    def __init__(self, folder, label, draw):
        self.trainer = Verl(folder, label, seed=draw.choice([None, 1, 2]))
        self.last = draw.randint(3, 9)
        self.trainer.launch(1, self.last)
        self.on_disk, self.published = written(label, 1, self.last), {}
        self.run_id, self.is_removed = None, False

    def go_on(self, draw):
        self._logged(self.trainer.go_on, self.last + 1, draw)

    def resume(self, draw):
        self._logged(self.trainer.launch, draw.randint(3, self.last) + 1, draw)

    def _logged(self, train, first, draw):
        self.last = max(self.last, first) + draw.randint(0, 2)
        train(first, self.last)
        self.on_disk |= written(self.trainer.label, first, self.last, self.trainer.launches)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_no_published_row_is_lost(seed, tmp_path, out, push, monkeypatch):
    # Every run then gets a cursor, as a large one does.
    monkeypatch.setattr("hubpub.dataset.shards.CHEAP_BYTES", 0)
    draw, trainings, current, metrics = random.Random(seed), [], {}, {}
    job = write(tmp_path / "job.toml", table("generations", paths="outputs", to_dir=str(out)))
    for _ in range(16):
        folder = draw.choice(FOLDERS)
        action = draw.choice(["train", "go_on", "resume", "resume", "remove"]) if folder in current else "train"
        if action == "train":
            current[folder] = Training(tmp_path / "outputs" / folder, f"t{len(trainings)}", draw)
            trainings.append(current[folder])
        elif action != "remove":
            getattr(current[folder], action)(draw)
        elif len(kept := [training for training in trainings if not training.is_removed]) > 1:
            removed = draw.choice(kept)
            hubpub.remove(removed.run_id, to_dir=out)
            removed.is_removed = True
        if draw.random() < 0.5:
            shutil.rmtree(cache_dir(), ignore_errors=True)
        if draw.random() < 0.5:
            push(tmp_path / "outputs")
        else:
            assert hubpub.sync(job).exit_code == 0

        found = labels(out)
        for training in current.values():
            training.published = dict(training.on_disk)
            training.run_id = training.run_id or next(run for run in found if found[run][1] == training.on_disk[1])
        assert found == {training.run_id: training.published for training in trainings if not training.is_removed}
        earlier, metrics = metrics, by_run(out, "global_step", "timing_s/step", config="metrics")
        assert all(set(earlier.get(run_id, ())) <= set(rows) for run_id, rows in metrics.items())
        assert len({row for rows in metrics.values() for row in rows}) == sum(map(len, metrics.values()))
    assert hubpub.verify(out).ok
    assert not hubpub.sync(job).changed
