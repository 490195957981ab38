import inspect
import re
from pathlib import Path

import pytest

import hubpub
from hubpub.commands.sync.tables import KEYS
from hubpub.runtime.options import seconds_in
from tests.checkpoints.models import RUN_A, TOKEN, copy
from tests.generations.logs import train, write_run
from tests.sync.jobs import statuses, table


@pytest.mark.parametrize(
    ("kind", "command"), [("generations", hubpub.push_generations), ("checkpoints", hubpub.push_checkpoint)]
)
def test_a_table_takes_every_option_of_its_command_and_the_docs_name_it(kind, command):
    assert KEYS[kind].keys() - {"prepare"} == inspect.signature(command).parameters.keys() - {"dry_run"}
    page = (Path(__file__).parents[2] / "docs/live-runs.md").read_text()
    assert KEYS[kind].keys() <= set(re.findall(r"`(\w+)`", page))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (table("generations", sorce_model="a/b"), "line 7: unknown key `sorce_model` in [[generations]]."),
        (table("generations", sorce_model="a/b"), "Did you mean `source_model`?"),
        (table("checkpoint"), "line 5: unknown table `checkpoint`. Did you mean `checkpoints`?"),
        (table("generations", dtype="bfloat16"), "belongs in a [[checkpoints]] table"),
        (table("generations", every="10m"), "the flag --every"),
        (table("generations", token=TOKEN), "Keep tokens out"),
        (table("generations", replace="yes"), "`replace` must be true or false"),
        (table("generations", run_id="a", **{"run-id": "b"}), "given twice"),
        (table("generations", format="trll"), "is not known"),
        (table("generations", paths=[]), "no `paths`"),
        (table("generations", paths=[3]), "`paths` must be"),
        (table("generations", paths="generations/*"), "own `to_dir`"),
        (table("generations", repo_id="a/b", to_dir="c"), "exactly one target"),
        (table("generations", repo_id="a/b/c"), "a/b/c"),
        (table("generations", revision="v1"), "`revision` needs `repo_id`"),
        (table("checkpoints", step=True), "whole number"),
        (table("checkpoints", steps="first"), "give all, last, best"),
        (table("checkpoints", dtype="int4"), '`dtype = "int4"`'),
        (table("checkpoints", layout="root"), "collection layout"),
        (table("checkpoints", license_file="absent"), "no such file"),
        (table("checkpoints", prepare="merge {source} {target}"), "no shell runs it"),
        (table("checkpoints", prepare=["merge", "{source}", "{traget}"]), "has no {target}"),
        (table("checkpoints", paths="gs://bucket/*"), "takes no wildcard"),
        (table("checkpoints", to_dir="generations"), "cannot share a folder"),
        (table("generations", repo_id="a/b", public=True) + table("generations", repo_id="a/b", public=False), "agree"),
        ("paths = [", "not valid TOML"),
    ],
)  # fmt: skip
def test_a_bad_config_stops_before_any_work(cli, config, outputs, home, text, said):
    write_run(outputs / "run", train([1]))
    done = cli("sync", config(table("generations"), text), "--json")
    assert done.code == 2 and said in done.json["error"] and TOKEN not in done.err + done.out
    assert not (home / "generations").exists()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "has no"),
        ("format_version = 2", "Upgrade hubpub"),
        ("generations = 1", "must be a table"),
        ('repo_id = "a/b"', "belongs in"),
    ],
)
def test_faults_outside_the_tables(sync, text, said):
    with pytest.raises(hubpub.InputError, match=said):
        sync(text)


def test_a_missing_config_points_to_init(cli, home):
    for flags in ([], ["--every", "1s"]):
        done = cli("sync", home / "absent.toml", *flags)
        assert done.code == 2 and "hubpub init" in done.err


def test_paths_start_from_the_config_or_from_home(sync, home, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    copy(RUN_A, tmp_path / "run[a]")
    (home / "terms.txt").write_text("Terms")
    (home / "NOTES.txt").write_text("Notes")
    options = {"license-file": "terms.txt", "include": "NOTES.txt", "steps": [8]}
    result = sync(
        table("checkpoints", "~/run[a]", to_dir="~/out", **options).replace("[[checkpoints]]", "[checkpoints]")
    )
    assert statuses(result) == {"run[a]@8": "published"}
    assert [(tmp_path / "out/run[a]/global_step_8" / name).read_text() for name in ("LICENSE", "NOTES.txt")] == [
        "Terms",
        "Notes",
    ]


def test_intervals():
    assert list(map(seconds_in, ["10m", "1h30m", "0.5s", "90", "1d"])) == [600, 5400, 0.5, 90, 86400]
    for text in ("", "0s", "-1m", "ten", "10 minutes", "1m5", "nan", "999999d"):
        with pytest.raises(hubpub.InputError, match="such as"):
            seconds_in(text)
