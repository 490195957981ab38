"""What the server gives, and to whom."""

import random
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

import hubpub
from tests.explorer.served import SCORES, Served, served, write_learning_run
from tests.folders import contents, write_lines
from tests.loopback import WRITE_TOKEN


def test_it_answers_only_reads_at_its_own_address(learning):
    before = contents(learning)
    with served(learning) as server:
        status, headers, _ = server.ask("")
        assert status == 200 and urlsplit(server.url).hostname == "127.0.0.1"
        assert "default-src 'none'; script-src 'self';" in headers["Content-Security-Policy"]
        assert server.ask("data/overview.json", Host="localhost:8000")[0] == 200
        for host in ("example.invalid", "127.0.0.1.example.invalid", "localhost.example.invalid:80", ""):
            assert server.ask("data/overview.json", Host=host)[0] == 403
        for path in ("/", "/data/overview.json", "README.md", "page/../index.html", "data/../hubpub_index.json"):
            assert server.ask(path)[0] == 404
        assert [server.ask("data/overview.json", method)[0] for method in ("POST", "PUT", "DELETE")] == [501] * 3
    assert contents(learning) == before
    with pytest.raises(ConnectionRefusedError):
        server.ask("")


def test_a_private_repo_is_followed_as_it_grows_and_its_token_stays_in_the_server(hub, tmp_path):
    hubpub.push_generations(write_learning_run(tmp_path / "run", {0: SCORES[0], 4: SCORES[4]}), repo_id="lab/runs")
    assert hub.repo("lab/runs").private
    with served(repo_id="lab/runs") as server:
        first = server.read("overview.json")
        assert server.ask(f"data/{server.key()}/8.json")[0] == 404
        hubpub.push_generations(write_learning_run(tmp_path / "run"), repo_id="lab/runs")
        assert server.read("overview.json")["version"] != first["version"]
        assert len(server.section(8, "eval")["groups"]) == 3
        hub.fail("*", 403, times=None)
        replies = [server.ask(path) for path in ("", "page/data.js", "data/overview.json")]
        assert replies[-1][0] == 500 and b"lab/runs" in replies[-1][2]
        assert WRITE_TOKEN not in str([(str(headers), body) for _, headers, body in replies])


def test_a_folder_takes_pushes_while_it_is_explored(serve, tmp_path):
    server = serve(write_learning_run(tmp_path / "run", {0: SCORES[0], 4: SCORES[4]}))
    key = server.key()
    assert server.read(f"{key}/steps.json")["steps"][-1]["step"] == 4
    hubpub.push_generations(write_learning_run(tmp_path / "run"), to_dir=tmp_path / "dataset")
    assert server.read(f"{key}/steps.json")["steps"][-1]["step"] == 8


@pytest.mark.slow
def test_only_what_is_shown_is_fetched(hub, tmp_path):
    rng = random.Random(0)
    words = [f"{rng.getrandbits(30):o}" for _ in range(5000)]
    rows = (
        {"step": at // 100, "mode": "train", "prompt": f"q{at // 4}", "completion": " ".join(rng.choices(words, k=300))}
        for at in range(20_000)
    )
    write_lines(tmp_path / "run/generations.jsonl", rows)
    write_lines(tmp_path / "run/metrics.jsonl", ({"step": step, "reward": 1} for step in range(200)))
    hubpub.push_generations(tmp_path / "run", repo_id="lab/runs")
    whole = hub.repo("lab/runs").at().files["runs/run/generations.parquet"].size
    hub.forget_requests()
    with served(repo_id="lab/runs") as server:
        assert server.read(f"{server.key()}/curves.json")["lines"]
        assert not [path for path in hub.downloads() if "generations" in path]
        assert len(server.section(100, "train")["groups"]) == 25
        assert len(server.read(f"{server.key()}/steps.json")["steps"]) == 200
    assert sum(request.sent for request in hub.requests) < whole / 3


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_program_serves_every_document_until_it_is_stopped(learning, tmp_path, monkeypatch, stop):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "hubpub", "explore", learning]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as program:
        try:
            server = Served(program.stdout.readline().strip())
            key, problem = server.key("good"), server.section(8, "eval", "good")["groups"][0]["key"]
            assert server.read(f"{key}/problems.json?problem={problem}") == {problem: [0, 4, 8]}
            assert all(server.read(f"{key}/{name}.json") for name in ("curves", "metrics", "steps"))
            assert server.read(f"{server.read('benchmarks.json')['tasks'][0]['results'][0]['key']}/0.json")
        finally:
            program.send_signal(stop)
        assert program.wait() == 0 and "Traceback" not in program.stderr.read()
    assert not list(tmp_path.iterdir())


def test_bad_input_is_named(cli, learning, tmp_path):
    with served(learning) as server:
        for arguments, message in {
            (): "exactly one",
            (tmp_path / "absent",): "no such folder",
            (tmp_path,): "has no runs",
            (learning, "--problem", "promt"): "Did you mean `prompt`",
            (learning, "--size", "9"): "--size needs --export",
            (learning, "--port", urlsplit(server.url).port): "cannot listen",
            (learning, "--port", 70_000): "cannot listen",
            (learning, "--export", learning / "site"): "inside the dataset",
        }.items():
            done = cli("explore", *arguments)
            assert done.code == 2 and message in done.err
