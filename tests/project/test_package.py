"""The package as it is installed and imported."""

import ast
import inspect
import os
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest
import typer

import hubpub
from hubpub.cli.app import app
from tests import DATA

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(app).commands


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True, **options)


@pytest.mark.slow
def test_a_built_wheel_runs_every_command_from_another_folder(hub, tmp_path):
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in python("-c", "import hubpub; print(hubpub.__file__)", **elsewhere).stdout
    (tmp_path / "outputs").symlink_to(DATA / "trl/trl-chain")
    (tmp_path / "evals").symlink_to(DATA / "evaluations/lm-eval/evals")
    lines = [
        "init outputs/run-a --to-dir out --scheduler cron",
        "sync hubpub.toml",
        "push-generations outputs --repo-id lab/grpo",
        "push-evaluations evals --repo-id lab/grpo",
        "push-checkpoint outputs/run-a --steps last --repo-id lab/grpo",
        "remove run-b --repo-id lab/grpo",
        "show --repo-id lab/grpo",
        "explore --repo-id lab/grpo --export explorer",
        "report --repo-id lab/grpo --out report",
        "release v1 --dataset lab/grpo --model lab/grpo --space lab/grpo",
        "verify --repo-id lab/grpo --revision v1",
        "doctor out/generations",
    ]
    assert {line.split()[0] for line in lines} == set(COMMANDS)
    for line in lines:
        python("-m", "hubpub", *line.split(), **elsewhere)
    assert hubpub.verify(tmp_path / "out/checkpoints").ok and (tmp_path / "report/figure.pdf").exists()
    assert (tmp_path / "explorer/page/app.js").exists() and (tmp_path / "explorer/page/frame.css").exists()
    assert [run.run_id for run in hubpub.show(repo_id="lab/grpo", revision="v1").runs] == ["run-a"]


def test_help_imports_nothing_heavy():
    imported = {
        line.split("|")[-1].strip() for line in python("-X", "importtime", "-m", "hubpub", "--help").stderr.splitlines()
    }
    assert "typer" in imported
    assert not imported & {"pyarrow", "numpy", "huggingface_hub", "datasets", "matplotlib", "msgspec"}


def test_version_completion_and_usage_errors(cli):
    assert cli("--version").out == f"hubpub {hubpub.__version__}\n"
    asking = {"_HUBPUB_COMPLETE": "complete_bash", "COMP_WORDS": "hubpub push-g", "COMP_CWORD": "1"}
    assert python("-m", "hubpub", env=os.environ | asking).stdout.split() == ["push-generations"]
    assert cli("verify", "--jason", "--json").json["exit_code"] == 2


def test_no_class_name_means_two_things():
    modules = (ast.parse(path.read_text(encoding="utf-8")) for path in (ROOT / "hubpub").rglob("*.py"))
    names = Counter(
        node.name.lstrip("_") for module in modules for node in module.body if isinstance(node, ast.ClassDef)
    )
    assert len(names) > 100 and [name for name, times in names.items() if times > 1] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_function_takes_its_commands_flags_with_their_defaults(name):
    flags = {flag.name: flag.default for flag in COMMANDS[name].params}
    parameters = inspect.signature(getattr(hubpub, name.replace("-", "_"))).parameters.values()
    defaults = {one.name: None if one.default in ((), one.empty) else one.default for one in parameters}
    assert flags == defaults | {"as_json": False} | ({"every": None} if name == "sync" else {})


@pytest.mark.slow
def test_output_that_cannot_be_written_does_not_stop_a_push(tmp_path):
    push = [sys.executable, "-m", "hubpub", "push-generations", DATA / "cases/control-clean", "--to-dir", tmp_path]
    with Path("/dev/full").open("w") as full:
        assert subprocess.run(push, stdout=subprocess.DEVNULL, stderr=full).returncode == 0
        done = subprocess.run(push, stdout=full, stderr=subprocess.PIPE, text=True)
    assert hubpub.verify(tmp_path).ok and done.returncode == 3 and "Traceback" not in done.stderr
