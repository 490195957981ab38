"""Bad input gets a clear error and writes nothing; input that is only saved oddly reads like the clean file."""

import gzip
import json

import pytest

import hubpub
from hubpub.formats import jsonl
from hubpub.privacy import secret_scan
from tests import check_dataset
from tests.folders import contents
from tests.generations.logs import column, completions, summary, train, write_run

SECRETS = {
    "Hugging Face token": "hf_" + "aB3" * 11 + "x",
    "AWS access key": "AKIA" + "A1B2" * 4,
    "GitHub token": "ghp_" + "aB3" * 12,
    "OpenAI-style API key": "sk-proj-" + "aB3_-" * 12,
    "AWS secret key": "AWS_SECRET_KEY=" + "aB3/" * 10,
    "Google API key": "AIza" + "aB3_-" * 7,
    "Slack token": "xoxb-" + "1234567-" * 2 + "aB3" * 8,
    "private key": "-----BEGIN RSA PRIVATE" + " KEY-----\nMIIEowIBAAKC\n-----END RSA PRIVATE" + " KEY-----",
}
TOKEN = SECRETS["Hugging Face token"]
SAVED_AS = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big, unmarked": lambda text: text.encode("utf-16-be"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text[:999].encode()) + gzip.compress(text[999:].encode()),
}


def log_with(folder, line, number, rows=60):
    lines = [json.dumps(row).encode() for row in completions(range(rows))]
    lines.insert(number - 1, line)
    folder.mkdir()
    (folder / "generations.jsonl").write_bytes(b"\n".join(lines) + b"\n")
    return folder


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_log_saved_another_way_reads_like_the_clean_one(way, tmp_path, out, push, tiny_chunks):
    rows = completions(range(40), prompt="q", completion="é 🙂 \u2028")
    (tmp_path / "a").mkdir()
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    (tmp_path / "a" / f"generations.jsonl{'.gz' * (way == 'gzip')}").write_bytes(SAVED_AS[way](text))
    assert not push(tmp_path / "a").notes
    assert column(out, "generations", "global_step", "completion") == [(n, "é 🙂 \u2028") for n in range(40)]


@pytest.mark.parametrize(
    "line",
    [
        b'{"step": 1, "prompt": "cut',
        b'{"step": 1}{"step": 2}',
        b'{"step": 1} trailing',
        b'{"step": 01}',
        b'{"step": 1,}',
        b'{"step": 1, "prompt": "\xff"}',
        b'{"step": 1, "prompt": nul}',
        b'{"step": 1, "reward": .5}',
        b"null",
        b"[1]",
        b"\0\0\0",
        b'{"step": 1, "x": ' + b"[" * 200 + b"]" * 200 + b"}",
        b'{"step": 1, "x": ' + b"[" * 100_000,
        b'{"step": 1, "x": ' + b"9" * 5000 + b"}",
        b'{"step": 1, "prompt": "' + b"x" * 300_000 + b'"}',
    ],
    ids=lambda line: repr(line[:32]),
)
def test_a_bad_line_is_named_or_skipped(line, cli, tmp_path, out, tiny_chunks, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 200_000)
    run = log_with(tmp_path / "a", line, 47)
    done = cli("push-generations", run, "--to-dir", out, "--json")
    assert done.code == done.json["exit_code"] == 2 and "generations.jsonl, line 47: " in done.err and not out.exists()

    done = cli("push-generations", run, "--to-dir", out, "--skip-bad-lines")
    assert done.code == 0 and "1 bad line: 47" in done.err
    assert column(out, "generations", "global_step") == list(range(60))
    assert summary(out, "a")["skipped_lines"] == {"generations.jsonl": [47]}


@pytest.mark.parametrize("zipped", [False, True])
def test_a_half_written_end_is_left_for_the_next_push(zipped, tmp_path, out, push):
    whole = "".join(json.dumps(row) + "\n" for row in train([1, 2, 3])).encode()
    log = write_run(tmp_path / "a", []) / "metrics.jsonl"
    log.write_bytes(gzip.compress(whole[:-9])[:-8] if zipped else whole[:-9])
    assert any("next push" in note for note in push(log.parent).notes)
    assert column(out, "metrics", "global_step") == [1, 2]
    log.write_bytes(whole)
    assert push(log.parent).runs[0].metrics_rows == 3


PLACES = {
    "text": lambda secret: {"completion": f"the key:\n{secret} ok"},
    "message": lambda secret: {"chat": [{"role": "user", "content": secret}]},
    "object": lambda secret: {"info": {"env": [f"a\n{secret}"]}},
    "key": lambda secret: {secret: 1},
}


@pytest.mark.parametrize(
    ("kind", "place"), [*((kind, "text") for kind in SECRETS), *((next(iter(SECRETS)), p) for p in PLACES)]
)
def test_a_secret_stops_the_push_and_is_never_shown(kind, place, cli, tmp_path, out, tiny_chunks):
    secret = SECRETS[kind]
    run = log_with(tmp_path / "a", json.dumps(completions([50], **PLACES[place](secret))[0]).encode(), 51)
    refused = cli("push-generations", run, "--to-dir", out, "--json")
    assert refused.code == 2 and f"generations.jsonl, line 51: {kind}" in refused.err and not out.exists()

    redacted = cli("push-generations", run, "--to-dir", out, "--redact-secrets")
    rows = json.dumps(list(hubpub.read_rows(out)))
    assert redacted.code == 0 and "redacted 1 secret" in redacted.err and f"[redacted {kind}]" in rows
    everything = "".join([refused.out, refused.err, redacted.out, redacted.err, rows, repr(contents(out))])
    assert secret[-24:-10] not in everything

    assert cli("push-generations", run, "--to-dir", out, "--allow-secrets", "--replace").code == 0
    assert json.dumps(secret)[1:-1] in json.dumps(list(hubpub.read_rows(out)))


def test_a_secret_is_found_behind_escapes_by_its_name_and_beside_the_logs(tmp_path, push):
    escaped = json.dumps({"step": 1, "prompt": TOKEN}).replace("hf_", "\\u0068f\\u005f").encode()
    runs = [
        log_with(tmp_path / "escaped", escaped, 2),
        write_run(tmp_path / "named", generations=completions([1], aws_secret_access_key="aB3/" * 10)),
        write_run(tmp_path / "summary", train([1]), run_summary={"args": {"hub_token": TOKEN}}),
        write_run(tmp_path / "lineage", train([1], chain_id=TOKEN)),
        write_run(tmp_path / TOKEN, train([1])),
    ]
    for run in runs:
        with pytest.raises(hubpub.InputError, match="secret"):
            push(run)


@pytest.mark.parametrize(
    "text",
    [
        "task-specific-reward-shaping-for-long-horizon-agents",
        "pip install sk-learn-compatible-estimators-for-everyone",
        "hf_hub_download",
        "ASIAN markets",
        "a PRIVATE KEY is secret",
    ],
)
def test_ordinary_text_is_no_secret(text):
    assert not list(secret_scan.find(text))


@pytest.mark.parametrize("name", [".hidden", "__x", "../up", "a/b", "a*", "a[1]", "$HOME", "a\nb", "", "x" * 300])
def test_an_unsafe_run_id_is_refused_with_the_flag_that_fixes_it(name, cli, tmp_path, out):
    run = write_run(tmp_path / "__a", train([1]), lineage={"run_id": name})
    done = cli("push-generations", run, "--to-dir", out)
    assert done.code == 2 and "--run-id" in done.err and not out.exists()
    assert cli("push-generations", run, "--to-dir", out, "--run-id", "fine").code == 0


def test_unusual_run_ids_that_are_accepted_do_load(hub, tmp_path, out, push):
    import datasets

    names = [
        "lr=1e-5,b=8",
        "2026-01-01T10:00",
        "a b",
        "تجربة",
        "50%25",
        "a#b",
        "cost$a$",
        "a@b",
        "<b>|'\"&",
        "x.zip",
        "{a,b}",
        "~",
    ]
    runs = [write_run(tmp_path / str(n), train([1]), lineage={"run_id": name}) for n, name in enumerate(names)]
    push(*runs)
    push(*runs, to_dir=None, repo_id="lab/runs")
    for streaming in (False, True):
        remote = datasets.load_dataset(
            "lab/runs", split="train", streaming=streaming, cache_dir=str(tmp_path / "cache")
        )
        for rows in (check_dataset.load(out, "metrics", streaming), remote):
            assert sorted(row["run_id"] for row in rows) == sorted(names)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--parent", "a@x1", "--run-id", "b"], "one run"),
        (["--redact-secrets", "--allow-secrets"], "not both"),
        (["--parent", "a@-1"], "RUN_ID@STEP"),
        (["--repo-id", "lab/runs"], "exactly one target"),
        (["--reward-column", "scroe"], "no column 'scroe'"),
    ],
)
def test_wrong_options_exit_2(flags, words, cli, tmp_path, out):
    runs = [write_run(tmp_path / name, train([1])) for name in "ab"]
    done = cli("push-generations", *runs, "--to-dir", out, *flags)
    assert done.code == 2 and words in done.err and not out.exists()


@pytest.mark.parametrize("token", ["", "hf_" + "wrong" * 7, "read"])
@pytest.mark.parametrize("repo_id", ["lab/runs", "lab/new"])
def test_a_token_that_cannot_write_fails_before_any_log_is_read(token, repo_id, cli, hub, tmp_path, monkeypatch):
    from tests.loopback import READ_TOKEN

    hub.create("lab/runs")
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN if token == "read" else token)
    done = cli("push-generations", log_with(tmp_path / "a", b"broken", 2), "--repo-id", repo_id)
    assert done.code == 3 and "token" in done.err


@pytest.mark.parametrize("before", ["\x1b[32m", "\\u001b[1;31m", "%3a", "\\n", "="])
@pytest.mark.parametrize("kind", SECRETS)
def test_a_secret_is_found_whatever_ends_the_word_before_it(kind, before):
    label = "AWS_SECRET_KEY=" * (kind == "AWS secret key")
    assert secret_scan.mask(f"key{before}{SECRETS[kind]}") == f"key{before}{label}[redacted {kind}]"


def test_a_token_glued_to_a_word_is_told_from_a_run_name():
    assert any(secret_scan.find("Bearer" + TOKEN)) and not any(secret_scan.find("rlhf_" + "0a" * 17))


def test_a_refusal_names_the_flag_that_changed_the_rows(tmp_path, push):
    run = write_run(tmp_path / "a", [{"step": 1, "score": 0.5}])
    push(run, reward_column="score")
    with pytest.raises(hubpub.InputError, match="differ in --reward-column"):
        push(run)


def test_a_summary_nested_too_deeply_is_refused(tmp_path, push):
    run = write_run(tmp_path / "a", train([1]), run_summary={"x": json.loads("[" * 500 + "]" * 500)})
    with pytest.raises(hubpub.InputError, match=r"run_summary\.json: it is nested"):
        push(run)


def test_the_token_in_use_is_a_secret_whatever_it_looks_like(tmp_path, push, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "my (own) token+é~1")
    with pytest.raises(hubpub.InputError, match="line 1: Hugging Face token"):
        push(write_run(tmp_path / "a", generations=completions([1], completion="it is my (own) token+é~1")))


def test_one_push_names_every_run_that_is_broken(tmp_path, out, push):
    for name in "abc":
        write_run(tmp_path / "runs" / name, train([1]))
    for name in "ac":
        (tmp_path / "runs" / name / "metrics.jsonl").write_text("broken\n")
    with pytest.raises(hubpub.InputError, match=r"(?s)a/metrics.jsonl, line 1.*c/metrics.jsonl, line 1"):
        push(tmp_path / "runs")
    assert not out.exists()
