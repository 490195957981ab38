"""Nothing that is published says who or where the user is."""

import json
import socket

import pytest

import hubpub
from hubpub import InputError
from tests import DATA
from tests.checkpoints.models import BASE, RUN_A, TOKEN, copy, edit_json
from tests.folders import write
from tests.generations.logs import column, completions, summary, train, write_run
from tests.generations.trackers import write_wandb
from tests.live.jobs import Job, grow
from tests.public.published import published_text
from tests.sync.jobs import table

IN_HOMES = {
    "/home/jo_example/ckpt/1": "1",
    "/Users/jo_example/bench/tasks/t0/": "t0",
    "/Users/jo_example/My Drive/run 2/out.json": "out.json",
    "/home/jo_example": "~",
    "~jo_example/runs/a": "a",
    "/root/jo_example/a": "a",
    "/nfs/home/jo_example/a": "a",
    "/users/jo_example/a": "a",
    "/home/jo_example/my.proj v2/a": "a",
    "/n/home01/jo_example/a": "a",
    "/home/jo_example/lr=0.1/10:30/x": "x",
    "file:///home/jo_example/a.png": "a.png",
    "../../home/jo_example/a": "a",
    "/mnt/c/Users/jo_example/a": "a",
    "C:\\Users\\jo_example\\runs\\x": "x",
    "c:/users/jo_example/x": "x",
    "C:\\Users\\Jo jo_example\\OneDrive - Lab\\x.txt": "x.txt",
    "\\\\wsl$\\Ubuntu\\home\\jo_example\\x": "x",
}
OTHER_TEXTS = [
    "/usr/bin/env",
    "/data/tasks/t0",
    "/api/home/feed",
    "/users/12/orders",
    "home/a/b",
    "x = 6 /2/3",
    "~5/10",
]
OTHER_TEXTS += ["https://example.org/home/a/b", "cd /home/user/x", "/home/user/run.sh --out /tmp/x", "[/home/a", "~/"]
OTHER_TEXTS += ["/home/user/a.py: no such file a/b", "/home/user/a\nb/c", '{"a":  "~"}', "/rooted/a", "a@example.org"]
OTHER_TEXTS += ["/home/user/app.py not found in src/lib"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "people/ada_l").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.mark.parametrize("config", ["metrics", "generations"])
def test_a_cell_that_is_a_path_in_a_home_folder_is_cut_at_any_depth(tmp_path, push, out, config):
    def rows(texts):
        cells = ({"path": one, "paths": [one], "source": [{"at": one}], "Path": one, "odd": one} for one in texts)
        return [{"step": step, **row} for step, row in enumerate([*cells, {"odd": 1}])]

    logged = {config: rows([*IN_HOMES, *OTHER_TEXTS])}
    notes = push(run := write_run(tmp_path / "a", **logged)).notes
    wanted = rows([*IN_HOMES.values(), *OTHER_TEXTS])
    for name in ("path", "paths", "source", "Path", "odd"):
        assert column(out, config, name) == [row.get(name) for row in wanted]
    assert [note for note in notes if "home folders" in note] == [
        "Paths in home folders are cut, so that they name nobody, in Path, odd, path, paths, source/at."
    ]
    assert "jo_example" not in published_text(out) and not push(run).changed


def test_a_home_folder_in_a_metrics_name(tmp_path, push, out):
    names = [f"val-core//home/{who}/data/gsm8k/acc/mean@1" for who in ("al_example", "jo_example")]
    push(write_run(tmp_path / "a", train([1, 2], **dict(zip(names, (0.25, 0.5), strict=True)))))
    name = "val-core/~/data/gsm8k/acc/mean@1"
    assert column(out, "metrics", name, f"{name}+") == [(0.25, 0.5)] * 2 and "_example" not in published_text(out)


def test_prompts_completions_and_messages_are_never_cut(tmp_path, push, out):
    path = "/home/user/project/main.py"
    call = {"role": "assistant", "tool_calls": [{"arguments": {"path": path, path: 1}}]}
    texts = {"prompt": path, "output": path, "messages": [{"role": "user", "content": path}], "steps": [call]}
    texts |= {"system_prompt": path, "episode": {"responses": [path]}, "as_text": json.dumps([call])}
    texts |= {"history": [{"from": "gpt", "value": path}], "response": path, "generated_text": path}
    push(write_run(tmp_path / "a", None, [{"step": 1, **texts, "agent": {"role": "solver", "file": path}}]))
    assert column(out, "generations", *texts, "agent") == [(*texts.values(), {"role": "solver", "file": "main.py"})]


def test_the_users_own_home_folder_stops_the_push_and_can_be_masked(tmp_path, push, out, home):
    text = f'File "{home}/env.py", line 3. See {home}. Not {home}ovelace/x or {home}.b/x'
    run = write_run(tmp_path / "a", None, completions([1], completion=text, log=f"{home}/logs/1.txt", env=TOKEN))
    with pytest.raises(InputError, match=r"(?s)your home folder.*generations.jsonl, line 1.*--redact-secrets"):
        push(run, drop_column="env")
    push(run, drop_column="env", redact_secrets=True)
    mask = "[redacted home folder]"
    masked = f'File "{mask}/env.py", line 3. See {mask}. Not {home}ovelace/x or {home}.b/x'
    assert column(out, "generations", "completion", "log") == [(masked, "1.txt")]


def test_it_is_only_cut_where_it_is_a_cell_or_a_setting(push, out, home):
    settings = {"model_name_or_path": f"{home}/models/sft"}
    push(
        write_run(
            home / "a", train([1], checkpoint=f"{home}/ckpt/1"), run_summary={"at": f"in {home}"}, config=settings
        )
    )
    assert "ada_l" not in published_text(out) and summary(out, "a")["source_model"] == "sft"


@pytest.mark.parametrize("name", ["/home/user", "/home/ubuntu", "/root", "/workspace", "/"])
def test_a_generic_home_folder_stops_nothing(tmp_path, push, out, monkeypatch, name):
    monkeypatch.setenv("HOME", name)
    monkeypatch.setenv("LOGNAME", "root")
    push(write_run(tmp_path / "a", None, completions([1], completion=f"cd {name}/app")))
    assert column(out, "generations", "completion") == [f"cd {name}/app"]


def test_a_models_file_that_cannot_be_cleaned_of_it_is_refused(tmp_path, out, home):
    model = copy(BASE, tmp_path / "model")
    edit_json(model / "config.json", _name_or_path=f"{home}/sft")
    hubpub.push_checkpoint(model, to_dir=out)
    assert "ada_l" not in published_text(out)
    write(model / "train.py", f"DATA = '{home}/data'")
    with pytest.raises(InputError, match=r"train\.py, line 1: names your home folder"):
        hubpub.push_checkpoint(model, to_dir=out, include="train.py")


def test_a_summary_keeps_numbers_and_plain_remarks(tmp_path, push, out, home):
    kept = {"solved": 2, "pass": 12, "pass@1": 0.5, "val-core/a/acc/mean@8": 0.25, "env": {"reward": 0.5}, "nodes": 4}
    kept |= {"note": "Why did pass@1 drop at 10:30? See eval.json (v1.2.3)", "finished": "2026-04-12T22:11:46Z"}
    kept |= {"model": "Qwen/Qwen3-4B", "tags": ["a", "b"], "stopped": None, "tokens": 123456789, "empty": []}
    kept |= {"pass@k": 0.4, "aime@temp0.6": 0.3, "tests_pass": 1500, "stopped_by": "max_steps", "by": "model.best.pt"}
    kept |= {"rule": "best@step100", "limit": "max_new_token=512"}
    private = {"owner": "jo@example.org", "host": "gpu-17", "dashboard": "http://10.0.0.8:8265/jobs", "pin": 4821}
    private |= {"db_password": "Tr0ub4dor-and-3", "where": "ran on gpu17.cluster.internal", "ray": "head-0:6379"}
    private |= {
        "userName": "jo",
        "launched_by": "jo",
        "jo@example.org": 1,
        "head": "at 10.0.0.8",
        "who": "ada_l ran it",
    }
    private |= {"cmd": "train --password hunter22", "dsn": "password=x", "on": "gpu17.cs.example.uk", "ssh": "jo@gpu17"}
    private |= {"evaluated_by": "Jo Example"}
    private |= {"box": f"on {socket.gethostname()}"} if len(socket.gethostname()) > 3 else {}
    nested = {"more": [private | {"n": 1}, "write to jo@example.org", "fine"]}
    notes = push(write_run(tmp_path / "a", train([1]), run_summary=kept | private | nested)).notes
    assert summary(out, "a")["logged_summary"] == kept | {"more": [{"n": 1}, "fine"]}
    assert any("run_summary.json" in note and "db_password" in note for note in notes)


def test_a_trackers_text_is_cut_only_where_it_has_a_path(tmp_path, push, out):
    texts = {"formula": "x = 6 /2/3", "sample_completion": "cat /usr/bin/env", "saved": "in /scratch/jo/ckpt"}
    write_wandb(tmp_path / "a", [{"step": step, "reward": 0.5, **texts} for step in (1, 2)])
    assert "last part in saved" in " ".join(push(tmp_path / "a").notes)
    assert column(out, "metrics", *texts)[0] == ("x = 6 /2/3", "cat /usr/bin/env", "in ckpt")


@pytest.mark.parametrize("owner", ["people/ada_l", "home/jo_example"])
@pytest.mark.parametrize(("inside", "name"), [("checkpoints", "checkpoints"), (".", "run")])
def test_no_run_is_named_after_a_home_folder(tmp_path, push, out, home, owner, inside, name):
    folder = tmp_path / owner / inside
    for part in RUN_A.iterdir():
        copy(part, folder / part.name) if part.is_dir() else None
    assert [run.run_id for run in push(folder).runs] == [name]
    assert {saved.run for saved in hubpub.push_checkpoint(folder, to_dir=tmp_path / "model").checkpoints} == {name}
    assert owner.partition("/")[2] not in published_text(out) + published_text(tmp_path / "model")


def test_a_run_that_was_published_under_the_login_is_still_that_run(tmp_path, push, out, home):
    run, models = copy(RUN_A, home / "checkpoints"), tmp_path / "models"
    push(run, run_id="ada_l")
    hubpub.push_checkpoint(run, to_dir=models, run_id="ada_l")
    assert [run.run_id for run in push(run).runs] == ["ada_l"]
    assert not hubpub.push_checkpoint(run, to_dir=models).changed
    hubpub.remove("ada_l", to_dir=models)
    assert not hubpub.push_checkpoint(run, to_dir=models).changed
    assert hubpub.push_checkpoint(run, to_dir=models, run_id="sft").changed


def test_a_summarys_path_is_cut_though_it_has_braces(tmp_path, push, out):
    push(write_run(tmp_path / "a", train([1]), run_summary={"save": "/data/jo_example/ckpt-{step}/model"}))
    assert summary(out, "a")["logged_summary"] == {"save": "model"}


def test_a_live_run_goes_on_with_cut_cells(tmp_path):
    job = Job(tmp_path)
    grow(job, [1, 2], [3], [4], task_path="/Users/jo_example/tasks/t0")
    assert len(job.files()) > 1 and column(job.out, "generations", "task_path") == ["t0"] * 8
    job.assert_as_pushed()


def test_a_repair_adopts_runs_with_such_cells(tmp_path):
    write_run(tmp_path / "runs/a", train([1, 2], checkpoint="/home/jo_example/ckpt/1"))
    assert hubpub.doctor(tmp_path, fix=True).ok and column(tmp_path, "metrics", "checkpoint") == ["1", "1"]


@pytest.mark.parametrize("visibility", ["public", "private"])
def test_every_push_says_whether_the_repo_is_public(cli, hub, tmp_path, visibility):
    run, first = DATA / "cases/control-clean", ["--public"] if visibility == "public" else []
    for command, source in (("push-generations", run), ("push-checkpoint", BASE)):
        for flags in ([*first, "--dry-run"], first, [], ["--dry-run"], ["--public", "--revision", "next"]):
            assert cli(command, source, "--repo-id", "lab/x", *flags).out.rstrip().endswith(f"({visibility})")
        assert cli(command, source, "--repo-id", "lab/x", "--json").json["visibility"] == visibility
    config = write(tmp_path / "job.toml", table("generations", str(RUN_A), repo_id="lab/x"))
    for flags in (["--dry-run"], [], []):
        assert f"lab/x ({visibility})" in cli("sync", config, *flags).out
    assert "refs/pr/" in cli("remove", "run-a", "--repo-id", "lab/x").err
