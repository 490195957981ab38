"""The manual's examples run, and it leaves out no exported name or result field."""

import dataclasses
import json
import re
import shlex
import shutil
import typing
from pathlib import Path

import pyarrow.parquet
import pytest
import typer

import hubpub
from hubpub.cli.app import app
from tests import DATA
from tests.generations.trackers import verl_calls, write_wandb

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = typer.main.get_command(app).commands


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def command_lines(text):
    return [shlex.split(line, comments=True)[1:] for line in text.splitlines() if line.strip().startswith("hubpub ")]


def flags(command):
    return {name for parameter in command.params for name in parameter.opts if name.startswith("--")}


@pytest.fixture
def workspace(tmp_path, hub, monkeypatch):
    """Every file and repo that an example names."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DATA / "trl/trl-chain", "outputs")
    shutil.copytree(DATA / "evaluations/lm-eval/evals", "evals")
    Path("ablation").symlink_to(DATA / "ablation")
    state = json.dumps({"step": 1, "iteration": 1, "score": 0.5, "input": "q", "output": "a"})
    console = "step:1 - critic/score/mean:0.5 - actor/pg_loss:0.1"
    files = {
        "wandb_export.csv": "Step,train/reward\n1,0.5",
        "samples.jsonl": json.dumps({"iteration": 1, "prompt": "q", "completion": "a", "score": 1}),
        "output/v0-20260101-120000/logging.jsonl": json.dumps({"reward": 0.5, "global_step/max_steps": "1/9"}),
        **{f"{folder}train.log": console for folder in ("", "experiments/grpo-7b/")},
        **{f"{dump}_data/1.jsonl": state for dump in ("rollout", "validation")},
        "my-dataset/data/train-0.jsonl": '{"a": 1}',
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    pyarrow.parquet.write_table(pyarrow.table({"iteration": [1], "score": [0.5]}), "history.parquet")
    Path("slurm-101.out").write_text("{'loss': 0.5, 'epoch': 1.0}\n")
    write_wandb(tmp_path, verl_calls([1]))
    shutil.copytree(DATA / "trackers/trackio-resumed/trackio", "trackio")
    shutil.copytree(DATA / "raw/verl-one-rank/run", "checkpoints/grpo")
    hub.create("other/dataset", "dataset", {"train.jsonl": b'{"a": 1}\n'})


EXAMPLE_PAGES = [
    page
    for page in PAGES
    if page.name != "contributing.md"
    and any("hubpub" in text or "lab/" in text for _, text in blocks(page, "sh", "python", "toml"))
]


@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_of_a_page_run_in_order(page, cli, workspace, monkeypatch):
    monkeypatch.setattr("hubpub.cli.commands._serve_until_stopped", lambda explorer: explorer.close())
    if page.name in ("doctor.md", "explore.md"):
        hubpub.push_generations("outputs", repo_id="lab/grpo-runs")
    ran = 0
    for language, text in blocks(page, "sh", "python", "toml"):
        commands = command_lines(text) if language == "sh" else []
        if language == "python":
            exec(text, {})
            ran += 1
        elif language == "toml" and "[[" in text:
            Path("example.toml").write_text(text)
            commands = [["sync", "example.toml"]]
        for arguments in commands:
            done = cli(*arguments)
            assert done.code == 0, (arguments, done.err)
            ran += 1
    assert ran


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_has_valid_examples(name):
    examples = command_lines(COMMANDS[name].help)
    assert examples and {word for words in examples for word in words if word[:2] == "--"} <= flags(COMMANDS[name])


def result_fields(kind):
    for argument in typing.get_args(kind):
        yield from result_fields(argument)
    if dataclasses.is_dataclass(kind):
        for name, inner in typing.get_type_hints(kind).items():
            yield name
            yield from result_fields(inner)


def test_every_exported_name_and_result_field_is_in_the_manual():
    api = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in hubpub.__all__ if f"{name}`" not in api] == []
    for command in COMMANDS:
        result = typing.get_type_hints(getattr(hubpub, command.replace("-", "_")))["return"]
        assert [name for name in result_fields(result) if f"`{name}`" not in api] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (path or page.name)).read_text(encoding="utf-8"), re.MULTILINE
        )
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
