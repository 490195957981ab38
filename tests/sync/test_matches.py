import os
from pathlib import Path

import pytest

from hubpub.commands.sync.config import as_keys
from tests.checkpoints.models import RUN_A, RUN_B, copy
from tests.generations.logs import train, write_run
from tests.sync.jobs import statuses, table


@pytest.fixture
def forbid(monkeypatch):
    """Folders that cannot be listed. File modes would not stop root."""
    forbidden, scandir = set(), os.scandir

    def guarded(path="."):
        if not isinstance(path, int) and Path(path) in forbidden:
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    def add(folder):
        folder.mkdir(parents=True, exist_ok=True)
        forbidden.add(folder)

    monkeypatch.setattr(os, "scandir", guarded)
    return add


@pytest.mark.parametrize("paths", ["outputs/*", "outputs/**", "outputs/*/checkpoint-*"])
def test_a_link_to_the_newest_run_is_no_run_of_its_own(sync, outputs, paths):
    copy(RUN_A, outputs / "run-a")
    (outputs / "latest").symlink_to("run-a")
    assert set(statuses(sync(table("checkpoints", paths)))) == {"run-a@4", "run-a@8"}
    copy(RUN_B, outputs / "run-b")
    (outputs / "latest").unlink()
    (outputs / "latest").symlink_to("run-b")
    result = sync(table("checkpoints", paths))
    assert {item.run_id for item in result.items} == {"run-a", "run-b"} and result.exit_code == 0


def test_a_link_into_another_match_counts_once_and_one_that_leads_elsewhere_is_followed(sync, outputs, home):
    copy(RUN_A, outputs / "monday/run-a")
    copy(RUN_B, home / "elsewhere/run-b")
    (outputs / "latest").symlink_to("monday/run-a")
    (outputs / "run-b").symlink_to(home / "elsewhere/run-b")
    assert {item.run_id for item in sync(table("checkpoints")).items} == {"run-a", "run-b"}


@pytest.mark.parametrize("paths", ["outputs", "outputs/*"])
def test_a_folder_that_cannot_be_read_holds_back_only_its_own_run(sync, outputs, forbid, paths):
    write_run(outputs / "project/good", train([1, 2]))
    copy(RUN_A, outputs / "project/partly")
    forbid(outputs / "project/partly/completions")
    forbid(outputs / "project/theirs")
    forbid(outputs / "lost+found")
    result = sync(table("generations", paths))
    assert {Path(item.source).name: item.status for item in result.items} == {
        "good": "published",
        "completions": "failed",
        "theirs": "failed",
    }
    assert result.exit_code == 2


def test_a_wildcard_passes_over_a_trackers_copies(sync, outputs):
    write_run(outputs / "run", train([1, 2]))
    write_run(outputs / "wandb/run-20250101/files", train([1, 2]))
    assert statuses(sync(table("generations"))) == {"run": "published"}


@pytest.mark.parametrize(
    ("message", "respelt"),
    [
        ("Pass --replace, or --run-id NAME.", 'Pass `replace = true`, or `run_id = "NAME"`.'),
        ("Give it --step N.", "Give it `step = N`."),
        ("Use --license, such as --license apache-2.0.", 'Use `license`, such as `license = "apache-2.0"`.'),
        ("Push it by itself with --layout root.", "Push it by itself with --layout root."),
    ],
)
def test_advice_is_spelt_as_a_config_takes_it(message, respelt):
    assert as_keys(message) == respelt
