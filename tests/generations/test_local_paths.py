import json

import pytest

import hubpub
from tests.checkpoints.models import BASE, copy, edit_json
from tests.folders import contents, write
from tests.generations.logs import train, write_run

PATHS = {
    "/home/NAME/x": "x",
    "file:///home/NAME/x": "x",
    "file://host/home/NAME/x": "x",
    "sqlite:////home/NAME/mlflow.db": "mlflow.db",
    "saved in [/home/NAME/y]": "saved in [y]",
    "saved in (/scratch/NAME/y), <~NAME/a/z>.": "saved in (y), <z>.",
    "[/home/NAME/a,/home/NAME/b]": "[a,b]",
    "PATH=/home/NAME/bin:/home/NAME/sbin": "PATH=bin:sbin",
    "node7:/home/NAME/runs/lr=0.1/10:30/x/": "node7:x",
    "{'out': '/Users/NAME/x'}": "{'out': 'x'}",
    "first\\n/home/NAME/x": "first\\nx",
    "cd /home/NAME && train": "cd ~ && train",
    "C:\\Users\\Ada NAME\\runs\\x": "x",
    "C:/Users/NAME/x": "x",
    "FILE:///home/NAME/x": "x",
    "../../home/NAME/x": "x",
    "保存到/home/NAME/x": "保存到x",
    "<td>/home/NAME/x": "<td>x",
    "\x1b[32m/scratch/NAME/x": "\x1b[32mx",
    "/data/my runs/NAME/x": "x",
    "/home/NAME/lr[0.1]/x": "x",
    "/mnt/c/Users/NAME": "~",
    "\\\\server\\share\\NAME\\x": "x",
}
URLS = ["https://example.org/home/page", "gs://bucket/a/b"]
NOT_PATHS = ["a/b/c", "1/2/3", "/think", "</a></b>", "lab/model"]
NOT_PATHS += ["val-core/gsm8k[hard]/acc/mean@1", "rewards/f(x)/mean/a", "${root}/data/x.json", "~5/10", "奖励/a/b"]
FORMULAS = ["x = 6 /2/3", "/2/3/4", "dy /dx/dt", r"A:\frac{1}{2}\cdot 3"]


def summary_of(logged, tmp_path, out, push):
    run = write_run(tmp_path / "run", train([1]))
    write(run / "run_summary.json", json.dumps(logged))
    push(run)
    return json.loads((out / "runs/run/run_summary.json").read_text())["logged_summary"]


def test_a_summary_keeps_only_the_last_part_of_each_path(tmp_path, out, push):
    sizes = {"/data/NAME/a/x": 1, "/data/NAME/b/x": 2, "x": 3}
    logged = {"paths": list(PATHS), "others": [*URLS, *NOT_PATHS, *FORMULAS], "sizes": sizes}
    assert summary_of(logged, tmp_path, out, push) == {
        "paths": list(PATHS.values()),
        "others": [*NOT_PATHS, *FORMULAS],
        "sizes": {"x (2)": 1, "x (3)": 2, "x": 3},
    }


def test_a_models_config_loses_the_same_paths(tmp_path, out):
    model = copy(BASE, tmp_path / "model")
    logged = {f"key{number}": text for number, text in enumerate([*PATHS, *URLS, *NOT_PATHS]) if "~NAME" not in text}
    edit_json(model / "config.json", **logged)
    hubpub.push_checkpoint(model, to_dir=out)
    published = json.loads((out / "config.json").read_text())
    assert [text for key, text in logged.items() if key in published] == [*URLS, *NOT_PATHS]


def test_a_path_as_a_key_of_the_reward_state_is_not_published(tmp_path, out, push):
    run = write_run(tmp_path / "run", train([1]))
    write(run / "reward_state.json", json.dumps({"counts": {"/home/NAME/train.json": 3}}))
    push(run)
    assert [name for name, content in contents(out).items() if b"NAME" in content] == []


@pytest.mark.parametrize("folder", ["outputs/sft-merged", "experiments/sft-merged"])
def test_a_folder_as_the_source_model_is_no_hub_link(tmp_path, out, push, monkeypatch, folder):
    (tmp_path / "here" / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    run = write_run(tmp_path / "run", train([1]))
    assert "local folder" in " ".join(push(run, source_model=folder).notes)
    card = (out / "README.md").read_text()
    assert "sft-merged" in card and folder not in card
    push(run, source_model="lab/base")
    assert "https://huggingface.co/lab/base" in (out / "README.md").read_text()


def test_a_folder_as_the_base_model_is_refused(tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy(BASE, tmp_path / "outputs/sft-merged")
    with pytest.raises(hubpub.InputError, match="is a local folder"):
        hubpub.push_checkpoint(BASE, to_dir=out, base_model="outputs/sft-merged")
