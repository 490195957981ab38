import os
import re
import shutil
import subprocess
import tomllib

import pytest
import yaml

import hubpub
from tests.checkpoints.models import RUN_A, TOKEN, copy
from tests.folders import contents
from tests.generations.logs import train, write_run
from tests.sync.jobs import statuses

ODD = "a b%n 'c' \"d\" $(HOME) \\%e \\\\ [é]"


@pytest.fixture(autouse=True)
def in_home(home, monkeypatch):
    monkeypatch.chdir(home)


@pytest.fixture
def odd(home):
    write_run(home / ODD / "outputs/run", train([1]))
    return home / ODD


def scheduled(odd, scheduler):
    result = hubpub.init(odd / "outputs", config=odd / "hubpub.toml", scheduler=scheduler)
    assert result.install
    return [file for file in result.files if file.path != result.config]


@pytest.mark.parametrize("folder", ["outputs", "outputs/run", ".", f"~{ODD}"])
def test_sync_takes_the_config_as_it_is(cli, home, folder):
    copy(RUN_A, home / (f"{folder}/run" if "~" in folder else "outputs/run"))
    done = cli("init", folder, "--json")
    assert (done.json["runs"], done.json["checkpoints"]) == (1, 2)
    for status in ("published", "unchanged"):
        assert statuses(hubpub.sync("hubpub.toml")) == dict.fromkeys(["run", "run@4", "run@8"], status)
    assert hubpub.init(folder).files[0].status == "unchanged"


def test_an_empty_folder_gets_a_config_for_what_comes_later(hub, outputs):
    hubpub.init(outputs, repo_id="lab/grpo")
    copy(RUN_A, outputs / "run")
    assert hubpub.sync("hubpub.toml").exit_code == 0
    assert set(hub.repos) == {("dataset", "lab/grpo"), ("model", "lab/grpo")}


def test_only_megatron_runs_get_the_merger(verl, outputs):
    (actor,) = verl(10)
    result = hubpub.init(outputs, dry_run=True)
    assert "prepare" not in tomllib.loads(result.files[0].content)["checkpoints"][0] and "prepare" not in str(
        result.notes
    )
    (actor / "dist_ckpt").mkdir()
    (actor / "model_world_size_1_rank_0.pt").rename(actor / "dist_ckpt/__0_0.distcp")
    (only,) = tomllib.loads(hubpub.init(outputs, dry_run=True).files[0].content)["checkpoints"]
    assert only["paths"] == ["outputs/*"] and {"verl.model_merger", "megatron"} < set(only["prepare"])
    copy(RUN_A, outputs / "trl")
    hubpub.init(outputs)
    expected = {"trl": "published", "trl@4": "published", "trl@8": "published", "verl@10": "skipped"}
    assert statuses(hubpub.sync("hubpub.toml", dry_run=True)) == expected


def test_nothing_is_overwritten_unasked(cli, home):
    assert "[[generations]]" in cli("init", "outputs", "--dry-run").out and not contents(home)
    cli("init", "outputs", "--to-dir", "mine")
    before = contents(home)
    done = cli("init", "outputs", "--repo-id", "lab/grpo", "--scheduler", "cron")
    assert done.code == 2 and "--force" in done.err and contents(home) == before
    assert "crontab -" in cli("init", "outputs", "--scheduler", "cron").out and before.items() < contents(home).items()
    assert cli("init", "outputs", "--repo-id", "lab/grpo", "--force").code == 0
    assert "lab/grpo" in (home / "hubpub.toml").read_text()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["absent"], "no such folder"),
        (["--scheduler", "sytemd"], "`systemd`"),
        (["--scheduler", "cron", "--every", "7m"], "divide an hour"),
        (["--scheduler", "cron", "--config", "a\nb.toml"], "cannot hold"),
        (["--repo-id", "a/b/c"], "a/b/c"),
        (["--repo-id", "a/b/c"], "error: These options give no usable config: "),
        (["--repo-id", "a/b", "--to-dir", "c"], "not both"),
        (["--to-dir", TOKEN], "secret"),
        (["--config", "outputs"], "not a file"),
    ],
)
def test_bad_options_write_nothing(cli, home, flags, said):
    done = cli("init", *flags)
    assert done.code == 2 and said in done.err and not contents(home)


@pytest.mark.parametrize("scheduler", ["cron", "systemd", "slurm", "kubernetes"])
def test_no_file_holds_a_token(odd, monkeypatch, scheduler):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert all(TOKEN not in file.content for file in scheduled(odd, scheduler))
    monkeypatch.setenv("HF_ENDPOINT", "http://me:password@127.0.0.1:9")
    with pytest.raises(hubpub.InputError, match="secret"):
        scheduled(odd, scheduler)


@pytest.mark.parametrize("scheduler", ["cron", "systemd", "slurm"])
@pytest.mark.parametrize("variable", ["HF_HOME", "HF_TOKEN_PATH", "XDG_CACHE_HOME"])
def test_the_job_keeps_what_locates_the_token(home, outputs, monkeypatch, scheduler, variable):
    monkeypatch.setenv(variable, "relative/place")
    files = hubpub.init(outputs, scheduler=scheduler, dry_run=True).files
    assert any(f"{variable}={home}/relative/place" in file.content for file in files)


@pytest.mark.slow
def test_a_job_finds_the_token_under_xdg_cache_home(hub, home, outputs, monkeypatch):
    write_run(outputs / "run", train([1]))
    (home / "cache/huggingface").mkdir(parents=True)
    (home / "cache/huggingface/token").write_text(os.environ["HF_TOKEN"])
    monkeypatch.delenv("HF_HOME")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    script = hubpub.init(outputs, repo_id="lab/grpo", scheduler="slurm").files[-1].path
    bare = {"HOME": str(home), "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    subprocess.run(["bash", script], check=True, env=bare)
    assert hub.repo("lab/grpo").pushes()


@pytest.mark.slow
def test_the_cron_line_runs(odd):
    command = scheduled(odd, "cron")[0].content.splitlines()[-1].removeprefix("*/10 * * * * ")
    assert "%" not in re.sub(r"\\.", "", command) and "\\\\" not in command
    subprocess.run(
        ["sh", "-c", command.replace("\\%", "%")], check=True, env={"HUBPUB_CACHE": os.environ["HUBPUB_CACHE"]}
    )
    assert "1 published" in (odd / "hubpub.log").read_text()


@pytest.mark.slow
def test_the_slurm_script_runs(odd):
    subprocess.run(["bash", scheduled(odd, "slurm")[0].path], check=True, capture_output=True)
    assert (odd / "published/generations/runs/run").is_dir()


def test_systemd_and_kubernetes_expand_nothing_in_a_path(odd):
    assert r'''/a b%%n 'c' \"d\" $$(HOME) \\%%e \\\\ [é]/hubpub.toml"''' in scheduled(odd, "systemd")[0].content
    job = yaml.safe_load(scheduled(odd, "kubernetes")[0].content)["spec"]
    (container,) = job["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert container["command"] == ["hubpub", "sync", f"{odd}/hubpub.toml".replace("$", "$$")]
    assert container["volumeMounts"][0]["mountPath"] == str(odd) and job["concurrencyPolicy"] == "Forbid"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheduler", "validator"),
    [
        ("systemd", ["systemd-analyze", "verify", "--man=no"]),
        ("slurm", ["shellcheck", "--severity=warning"]),
        ("kubernetes", ["kubernetes-validate", "--strict"]),
    ],
)
def test_a_validator_accepts_the_files(odd, tmp_path, scheduler, validator):
    if not shutil.which(validator[0]):
        pytest.skip(f"{validator[0]} is not installed")
    files = [shutil.copy(file.path, tmp_path) for file in scheduled(odd, scheduler)]
    checked = subprocess.run([*validator, *files], capture_output=True, text=True)
    assert checked.returncode == 0 and "hubpub." not in checked.stderr, checked
