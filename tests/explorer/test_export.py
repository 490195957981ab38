"""The static site."""

import json
import random

import hubpub
from tests.explorer.served import served
from tests.folders import contents, write, write_lines


def test_a_small_dataset_is_exported_whole_with_the_servers_documents(cli, learning, tmp_path):
    done = cli("explore", learning, "--export", tmp_path, "--json")
    files = contents(tmp_path)
    assert done.code == 0 and done.json["notes"] == [] and set(done.json["files"]) == set(files)
    assert str(learning.parent).encode() not in b"".join(files.values())
    same = [path for path in files if not path.endswith(("overview.json", "steps.json", "problems.json"))]
    with served(learning) as server:
        assert len(same) > 60 and [path for path in same if server.ask(path)[2] != files[path]] == []


def test_evaluations_come_first_and_the_rest_is_named(cli, tmp_path):
    rng = random.Random(0)
    rows = (
        {"step": step, "mode": mode, "prompt": "q", "completion": " ".join(map(str, rng.sample(range(10**6), 20_000)))}
        for step in range(1, 31)
        for mode in ("train", "eval")[: 1 + (step % 10 == 0)]
    )
    hubpub.push_generations(write_lines(tmp_path / "run/generations.jsonl", rows).parent, to_dir=tmp_path / "data")
    whole = hubpub.explore(tmp_path / "data", export=tmp_path / "site")
    size = whole.bytes // 10**6 - 2
    done = cli("explore", tmp_path / "data", "--export", tmp_path / "site", "--size", size)
    files = contents(tmp_path / "site")
    assert (size - 0.2) * 10**6 < sum(map(len, files.values())) <= size * 10**6
    (listed,) = [json.loads(content)["steps"] for path, content in files.items() if path.endswith("steps.json")]
    kept = {mode: [one["step"] for one in listed if mode in one["modes"]] for mode in ("train", "eval")}
    assert kept["eval"] == [10, 20, 30] and {1, 16, 30} < set(kept["train"])
    lacking = f"leaves out {30 - len(kept['train'])} of 30 training steps."
    assert lacking in done.err and lacking in files["data/overview.json"].decode()
    refused = cli("explore", tmp_path / "data", "--export", tmp_path / "site", "--size", 1)
    assert refused.code == 2 and "larger --size" in refused.err and contents(tmp_path / "site") == files


def test_exporting_again_takes_out_what_was_dropped_and_keeps_other_files(tmp_path):
    run = write_lines(
        tmp_path / "run/generations.jsonl", [{"step": 1, "prompt": "q", "completion": "a", "gold": "k3y"}]
    )
    hubpub.push_generations(run.parent, to_dir=tmp_path / "data")
    hubpub.explore(tmp_path / "data", export=tmp_path / "site")
    assert b'"k3y"' in b"".join(contents(tmp_path / "site").values())
    own = [write(tmp_path / "site" / name, "mine") for name in ("CNAME", "page/about.html", "data/table.json")]
    hubpub.push_generations(run.parent, to_dir=tmp_path / "data", drop_column="gold")
    hubpub.explore(tmp_path / "data", export=tmp_path / "site")
    assert b'"k3y"' not in b"".join(contents(tmp_path / "site").values())
    assert [file.read_text() for file in own] == ["mine"] * 3


def test_someone_elses_site_is_not_overwritten(cli, learning, tmp_path):
    write(tmp_path / "index.html", "mine")
    done = cli("explore", learning, "--export", tmp_path)
    assert done.code == 2 and "index.html" in done.err and contents(tmp_path) == {"index.html": b"mine"}


def test_a_step_that_is_too_large_keeps_its_scores_and_leaves_room_for_the_others(tmp_path):
    rows = [
        {"step": step, "mode": "eval", "prompt": f"q{at}", "completion": "word " * words, "reward": at % 2}
        for step, words in ((1, 1), (2, 20_000))
        for at in range(50)
    ]
    hubpub.push_generations(write_lines(tmp_path / "run/generations.jsonl", rows).parent, to_dir=tmp_path / "data")
    site = hubpub.explore(tmp_path / "data", export=tmp_path / "site", size=8)
    indexes = [json.loads(path.read_text())["sections"][0] for path in tmp_path.glob("site/data/*/[12].json")]
    assert [len(index["groups"]) for index in indexes] == [50, 50] and 7.5e6 < site.bytes <= 8e6
    assert site.notes[0].endswith("leaves out some prompts' text in 1 step.")
