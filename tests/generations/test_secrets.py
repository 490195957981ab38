"""Secrets are made from a seed and put together from parts, so that this file holds none."""

import base64
import json
import random
import string
from urllib.parse import quote

import pytest

import hubpub
from hubpub.privacy import secret_scan
from tests.checkpoints.models import BASE, copy, edit_json
from tests.folders import contents
from tests.generations.logs import completions, train, write_run

RANDOM = random.Random(0)


def made(length, alphabet=string.ascii_letters + string.digits):
    return "".join(RANDOM.choices(alphabet, k=length))


def in_base64(length):
    return base64.b64encode(RANDOM.randbytes(length)).decode()


HEX, AWS_ID, AWS_SECRET = made(40, "0123456789abcdef"), "AKIA" + made(16, string.ascii_uppercase), in_base64(30)
# The kind, the text around the secret, and the secret.
TOKENS = [
    ("W&B key", "export WANDB_API_KEY={}", HEX),
    ("W&B key", "wandb.login(key='{}')", HEX),
    ("W&B key", "wandb login --relogin {}", HEX),
    ("W&B key", "machine api.wandb.ai\n  login user\n  password {}", HEX),
    ("W&B key", "train.py --use_wandb {} --seed 1", HEX),
    ("W&B key", "My W&B API key is {}.", HEX),
    ("W&B key", "{}", "wandb_v1_" + made(27) + "_" + made(49)),
    ("JWT", "Authorization: Bearer {}", ".".join(["eyJ" + made(33), "eyJ" + made(70), made(43)])),
    ("password in a URL", "postgresql://app:{}@db.internal:5432/x", made(14)),
    ("password in a URL", "redis://:{}@localhost", "c0rrect@Horse!"),
    ("Azure key", "AccountName=a;AccountKey={};EndpointSuffix=x", in_base64(64)),
    ("Azure key", 'AZURE_OPENAI_API_KEY="{}"', HEX[:32]),
    ("Azure key", "secret: {}", made(3) + "8Q~" + made(34)),
    ("Azure SAS signature", "https://a.blob.core.windows.net/c?sv=2024&sig={}&sp=r", quote(in_base64(32), safe="")),
    ("Google OAuth token", "{}", "ya29.a0" + made(120)),
    ("Google OAuth token", '"refresh_token": "{}"', "1//0" + made(90)),
    ("AWS session token", "aws_session_token = {}", in_base64(200)),
    ("AWS session token", '"Token": "{}"', "IQoJb3JpZ2lu" + in_base64(200)),
    ("AWS secret key", 'os.environ["AWS_SECRET_ACCESS_KEY"] = "{}"', AWS_SECRET),
    ("AWS secret key", "os.environ.setdefault('AWS_SECRET_ACCESS_KEY', '{}')", AWS_SECRET),
    ("AWS secret key", "AWS Secret Access Key [None]: {}", AWS_SECRET),
    ("Slack webhook", "https://hooks.slack.com/services/{}", f"T{made(10)}/B{made(10)}/{made(24)}"),
    ("GitLab token", "{}", "glpat-" + made(20)),
    ("Groq key", "{}", "gsk_" + made(52)),
    ("xAI key", "{}", "xai-" + made(80)),
    ("NVIDIA key", "{}", "nvapi-" + made(64)),
    ("Stripe key", "{}", "sk_live_" + made(24)),
    ("PyPI token", "{}", "pypi-AgEIcHlwaS5vcmc" + made(140)),
    ("npm token", "//registry/:_authToken={}", "npm_" + made(36)),
    ("Hugging Face token", "{}", "hf_oauth_" + ".".join(["eyJ" + made(33), "eyJ" + made(70), made(43)])),
    ("W&B key", 'WANDB_API_KEY: str = "{}"', HEX),
    ("W&B key", '- name: WANDB_API_KEY\n          value: "{}"', HEX),
    ("AWS secret key", 'AWS_SECRET_ACCESS_KEY="${{AWS_SECRET_ACCESS_KEY:-{}}}"', AWS_SECRET),
    ("AWS secret key", '"SecretAccessKey": "{}"', made(15) + "\\/" + made(10) + "\\u002B" + made(13)),
    ("password in a URL", "postgres://me@corp.example:{}@db/x", made(14)),
    ("API key", "access_token={}&page=2", f"{made(40)}/{made(30)}+{made(20)}=="),
    ("API key", "authorization: bearer {}", made(40)),
    *(
        ("API key", spelt(between.join(words)) + "={}", made(40))
        for words in (("api", "Key"), ("access", "Token"), ("auth", "Token"), ("api", "Token"))
        for between in ("", "_", "-")
        for spelt in (str, str.lower, str.upper)
    ),
    ("API key", "TOGETHER_API_KEY={}", made(64, "0123456789abcdef")),
]
PLACEHOLDERS = [
    "postgresql://user:password@localhost",
    "mysql://root:my_secret_password123@db/x https://x:${TOKEN}@host amqp://guest:guest@localhost",
    "https://user:<your key>@host https://oauth2:$GITLAB_TOKEN@host f'redis://:{password}@host' http://u:****@h",
    "http://localhost:8080/@me git@github.com:a/b.git",
    "GET http://localhost:3000?email=bob@example.com postgres://airflow:airflow@postgres/airflow",
    "WANDB_API_KEY=${TOKEN} api_key=<your key> WANDB_API_KEY=" + "0" * 40,
    f"wandb: run at commit {HEX}, git checkout {HEX}",
    "hf_" + "x" * 34 + " sk-" + "X" * 48 + " sk-your-api-key-goes-here-1234567890abcdefghij",
    "AKIAIOSFODNN7" + "EXAMPLE wJalrXUtnFEMI/K7MDENG/bPxRfiCY" + "EXAMPLEKEY",
    "api_key = 'abcdef1234567890abcdef1234567890' api_key=get_the_api_key_from_the_environment",
]

BEGIN, END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
BODY = [in_base64(48) for _ in range(8)] + [in_base64(7)]
KEY = [BEGIN, *BODY, END]
WRAPPINGS = {
    "plain": "\n".join,
    "escaped once": lambda lines: json.dumps("\n".join(lines)),
    "escaped twice": lambda lines: json.dumps(json.dumps({"stdout": "\r\n".join(lines)})),
    "escaped slashes": lambda lines: json.dumps("\n".join(lines)).replace("/", "\\/"),
    "line numbers": lambda lines: "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines, 1)),
    "arrows": lambda lines: "\n".join(f"{number}→{line}" for number, line in enumerate(lines, 1)),
    "diff": lambda lines: "\n".join(f"+{line}" for line in lines),
    "grep": lambda lines: "\n".join(f"deploy/keys/id_rsa-{n}-{line}" for n, line in enumerate(lines, 1)),
    "quoted": lambda lines: "key = (\n" + "".join(f'    "{line}\\n"\n' for line in lines) + ")",
    "a log's prefix": lambda lines: "\n".join(f"2026-01-01 10:00:00 INFO [worker] > {line}" for line in lines),
    "html": "<br/>".join,
    "in a url": lambda lines: quote("\n".join(lines), safe=""),
    "list": list,
    "list as text": repr,
    "objects": lambda lines: [{"line": number, "text": line} for number, line in enumerate(lines)],
    "messages": lambda lines: [{"role": "tool", "content": line} for line in lines],
}


def redacted(push, tmp_path, out, **fields):
    """The published row, once a push without the flag has been refused."""
    run = write_run(tmp_path / "run", generations=completions([1, 2]) + completions([3], **fields))
    with pytest.raises(hubpub.InputError, match=r"line 3: ") as refusal:
        push(run)
    push(run, redact_secrets=True)
    return str(refusal.value), json.dumps(list(hubpub.read_rows(out))[-1])


def assert_no_piece_of(secret, text):
    assert [secret[at : at + 8] for at in range(len(secret) - 7) if secret[at : at + 8] in text] == []


@pytest.mark.parametrize(
    ("kind", "around", "secret"), TOKENS, ids=[f"{kind}-{n}" for n, (kind, _, _) in enumerate(TOKENS)]
)
def test_each_kind_stops_the_push_and_is_masked_whole(kind, around, secret, push, tmp_path, out):
    refusal, row = redacted(push, tmp_path, out, completion=around.format(secret), tool={"out": around.format(secret)})
    assert kind in refusal and json.loads(row)["completion"] == around.format(f"[redacted {kind}]")
    assert_no_piece_of(secret, refusal + row)


@pytest.mark.parametrize(
    "fields",
    [
        {"wandb_api_key": HEX},
        {"config": {"wandb": {"entity": "lab", "key": HEX}}},
        {"argv": ["train.py", "--wandb-key", HEX]},
        {"completion": f"User name,Access key ID,Secret access key\r\nci,{AWS_ID},{AWS_SECRET}\r\n"},
        {"completion": f"Connection('{AWS_SECRET}', '{AWS_ID}')"},
        {"Access key ID": AWS_ID, "other": AWS_SECRET},
        {"cells": [AWS_ID, AWS_SECRET]},
    ],
    ids=range(7),
)
def test_a_secret_is_known_by_what_stands_beside_it(fields, push, tmp_path, out):
    _, row = redacted(push, tmp_path, out, **fields)
    for secret in (HEX, AWS_ID, AWS_SECRET):
        assert_no_piece_of(secret, row)


@pytest.mark.parametrize("lines", [KEY, KEY[:4], KEY[:-1]], ids=["whole", "cut", "no end"])
@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_private_key_is_masked_in_any_wrapping(wrapping, lines, push, tmp_path, out):
    _, row = redacted(push, tmp_path, out, shown=WRAPPINGS[wrapping](lines), after="Then I ran the tests.")
    assert "[redacted private key]" in row and json.loads(row)["after"] == "Then I ran the tests."
    assert wrapping != "messages" or row.count('"role": "tool"') == len(lines)
    for line in BODY:
        assert_no_piece_of(line, row)


def test_each_kind_is_found_in_a_long_text_too(push, tmp_path):
    # A long text is first filtered by Arrow's regular expressions, which are not Python's.
    for kind, around, secret in TOKENS:
        rows = completions([1], completion="Some words. " * 1000 + around.format(secret))
        with pytest.raises(hubpub.InputError, match=kind):
            push(write_run(tmp_path / "run", generations=rows))


def test_a_key_in_base64_or_without_its_first_line_is_masked(push, tmp_path, out):
    encoded, body = base64.b64encode("\n".join(KEY).encode()).decode(), "MIIEowIBAAKC" + "\n".join(BODY[:3])
    _, row = redacted(push, tmp_path, out, completion=f"client-key-data: {encoded}", prompt=f"It holds {body}.")
    assert_no_piece_of(encoded + body, row)


@pytest.mark.parametrize(
    "outputs",
    [
        KEY,
        ["\n".join(KEY[:4]), "\n".join(KEY[4:])],
        [f"{BEGIN}\n{BODY[0]}\nThe rest of it is in the next block: {BODY[1]}"],
        ["\n".join(f"Copy of my old server key.pem:{line}" for line in (BEGIN, BODY[0], END))],
        [BEGIN, "Proc-Type: 4,ENCRYPTED", "", "ok", BODY[0], "ok", END],
        ["\n".join(KEY[:4]), "next page", "\n".join(KEY[4:-1])],
        [BODY[0], "ok", END],
    ],
    ids=["a row a line", "two rows", "prose between", "prose before", "rows between", "no end", "no beginning"],
)
def test_a_key_that_cannot_be_masked_for_certain_is_refused(outputs, push, tmp_path, out):
    rows = [row for step, text in enumerate(outputs) for row in completions([step], completion=text)]
    with pytest.raises(hubpub.InputError, match="cannot be masked for certain"):
        push(write_run(tmp_path / "run", generations=rows), redact_secrets=True)
    assert not out.exists()


def test_prose_around_a_key_and_after_a_bare_header_stays(push, tmp_path, out):
    texts = [
        f"A PEM file starts with {BEGIN} and then has many lines of base64 text",
        f"It starts with {BEGIN}, and ends with {END}.",
        f"{BEGIN}\nMIIEpAIBAAKCAQEA...\n{END}",
        f"{BEGIN}\nYOUR_KEY_HERE\n{END}",
        *PLACEHOLDERS,
    ]
    assert not push(
        write_run(tmp_path / "a", generations=[{"step": 1, "mode": "train", "completion": text} for text in texts])
    ).notes
    assert [row["completion"] for row in hubpub.read_rows(out)] == texts
    cut = "\n".join(KEY[:3])
    assert secret_scan.mask(f"{cut}\nCg/KbTWbYQ==") == "[redacted private key]"
    assert secret_scan.mask(f"{cut}\nThat is all of it") == "[redacted private key]\nThat is all of it"


def test_the_values_of_this_processs_secret_variables(push, tmp_path, out, monkeypatch):
    secrets = {"VENDOR_KEY": made(20), "Db_Password_Prod": 'tr0ub4dor "&" é horse', "MY_TOKEN": made(12)}
    settings = {"EOS_TOKEN": "<|endoftext|>", "SSH_KEY": "/etc/ssh/id_ed25519", "REWARD_KEY": "critic/score/mean"}
    settings |= {"SHORT_SECRET": "completion", "OTHER": made(20), "NUM_TOKENS_KEY": "completion_tokens"}
    for name, value in (secrets | settings).items():
        monkeypatch.setenv(name, value)
    password = secrets["Db_Password_Prod"]
    refusal, row = redacted(
        push,
        tmp_path,
        out,
        completion=" ".join(secrets.values()),
        nested={"stdout": json.dumps(password), "url": quote(password, safe="")},
        prompt=" ".join(settings.values()),
    )
    assert "value of VENDOR_KEY" in refusal and json.loads(row)["prompt"] == " ".join(settings.values())
    for value in secrets.values():
        assert_no_piece_of(value, refusal + row)
    assert "horse" not in row


def test_a_secret_in_a_models_config_is_refused(tmp_path, out, monkeypatch):
    monkeypatch.setenv("VENDOR_KEY", value := made(20))
    model = copy(BASE, tmp_path / "model")
    edit_json(model / "config.json", wandb_api_key=HEX, note=value)
    with pytest.raises(hubpub.InputError, match=r"(?s)config.json.*W&B key.*value of VENDOR_KEY"):
        hubpub.push_checkpoint(model, to_dir=out)


def test_a_long_jwt_in_a_models_file_is_refused(tmp_path, out):
    model = copy(BASE, tmp_path / "model")
    (model / "chat_template.jinja").write_text(f"Send eyJ{made(33)}.eyJ{made(3000)}.{made(43)} along.")
    with pytest.raises(hubpub.InputError, match="JWT"):
        hubpub.push_checkpoint(model, to_dir=out)


@pytest.mark.parametrize(
    "other", ["Something else", "hf_" + made(34) + " second try", "Then hf_" + made(34) + " first"]
)
def test_a_mask_does_not_let_other_text_replace_a_row(other, push, tmp_path):
    def log(text):
        return write_run(tmp_path / "run", generations=completions([1], completion=text))

    push(log("hf_" + made(34) + " first try"), redact_secrets=True)
    with pytest.raises(hubpub.InputError, match="different run"):
        push(log(other), redact_secrets=True)


@pytest.mark.parametrize("table", ["generations", "metrics"])
def test_a_secret_that_was_published_is_masked_by_the_next_push(table, push, tmp_path, out):
    run = write_run(tmp_path / "run", **{table: train([1, 2], note="ok") + train([3], note=f"WANDB_API_KEY={HEX}")})
    push(run, allow_secrets=True)
    assert "history still holds it" in " ".join(push(run, redact_secrets=True).notes)
    assert HEX not in repr(list(hubpub.read_rows(out, table))) + repr(contents(out))
    with pytest.raises(hubpub.InputError, match="differ in --redact-secrets"):
        push(run, allow_secrets=True)
