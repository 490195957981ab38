"""The repo's rules, and secrets, in evaluations."""

import pytest

import hubpub
from hubpub import InputError
from tests.evaluations.repos import BASE, INDEX, TOKEN, assert_sound, values, write_verifiers
from tests.evaluations.repos import evals as evals
from tests.evaluations.repos import out as out
from tests.evaluations.results import published, write_lm_eval
from tests.folders import contents
from tests.public.published import published_text


def notes(result):
    return "\n".join(result.notes)


@pytest.mark.slow
@pytest.mark.parametrize("by_evaluations", [False, True])
def test_a_drop_takes_text_and_a_setting_out_of_every_file(by_evaluations, out, evals, tmp_path):
    before, drops = contents(out), ["target", "temperature"]
    push, paths = (hubpub.push_evaluations, evals / "0") if by_evaluations else (hubpub.push_generations, [])
    said = notes(push(paths, to_dir=out, drop_column=drops))
    assert "leaves out sampling/temperature, target" in said and "matches nothing" not in said
    later = write_lm_eval(tmp_path / "later", "lab/later", {"math": [1, 0]}, sampling={"temperature": 0.625})
    hubpub.push_evaluations(later, to_dir=out, with_text=True)
    text = published_text(out)
    assert "Target 1" not in text and "0.625" not in text and "Answer 1" in text
    assert not hubpub.push_evaluations([evals, later], to_dir=out, with_text=True).changed
    assert_sound(out)
    assert "goes public when" in notes(push(paths, to_dir=out, keep_column=drops))
    hubpub.push_evaluations(evals, to_dir=out)
    hubpub.remove("lab/later", to_dir=out)
    assert [
        path for path, data in before.items() if path.startswith("benchmarks/") and contents(out)[path] != data
    ] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["exact_match,strict-match", "strict-match", "scores/exact_match/strict-match"])
def test_a_score_is_dropped_by_any_of_its_names(name, tmp_path):
    path = write_lm_eval(tmp_path / "in", BASE, {"math": [0, 1]})
    (samples,) = path.parent.glob("samples*")
    lines = samples.read_text()
    samples.write_text(lines + lines.replace('"none"', '"strict-match"').replace('"acc"', '"exact_match"'))
    path.write_text(path.read_text().replace('"acc,none"', '"exact_match,strict-match": 0.5, "acc,none"'))
    hubpub.push_evaluations(path, to_dir=(out := tmp_path / "out"))
    assert len(published(out)) == 2 and "scores/exact_match/strict-match" in published(out, "evaluation_samples")[0]
    hubpub.push_generations([], to_dir=out, drop_column=name)
    (out / "hubpub_rules.json").unlink()
    assert values(out) == {(BASE, "math"): 0.5} and "strict" not in published_text(out).replace(f'"{name}"', "")
    (out / INDEX).unlink()
    hubpub.push_evaluations(path, to_dir=out)
    assert len(published(out)) == 1


def test_notes_know_the_evaluations_fields(out):
    said = notes(hubpub.push_generations([], to_dir=out, drop_column=["completoin", "shots"], dry_run=True))
    assert "completoin matches nothing yet" in said and "Did you mean `completion`?" in said
    assert "leaves the evaluations' shots in" in said and "shots matches" not in said


@pytest.mark.slow
def test_metrics_only_keeps_text_out(out, evals, tmp_path):
    assert "text of lab/base" in notes(hubpub.push_generations([], to_dir=out, metrics_only=True))
    hubpub.push_evaluations(write_lm_eval(tmp_path / "x", "lab/x", {"math": [1]}), to_dir=out, with_text=True)
    assert [row["prompt"] for row in published(out, "evaluation_samples") if row["model"] == "lab/x"] == [None]
    hubpub.push_evaluations(evals, to_dir=out, with_text=True, replace=True)
    assert not any(word in published_text(out) for word in ("Question", "Target", "Answer 1"))
    assert_sound(out)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["id", "env", "prompt", "metric", "stop", "model"])
@pytest.mark.parametrize("secret", [TOKEN, "/home/adalovelace/data", "see /home/adalovelace/data"])
def test_nothing_private_is_published(place, secret, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/adalovelace")
    path, out = write_verifiers(tmp_path / "in", **{place: secret}), tmp_path / "out"
    for redact in (False, True):
        try:
            text = repr(hubpub.push_evaluations(path, to_dir=out, with_text=True, redact_secrets=redact))
        except InputError as error:
            assert not redact and "--redact-secrets" in str(error) and not (out / "README.md").exists()
        else:
            text += published_text(out)
            assert TOKEN[3:] not in text and "adalovelace" not in text and hubpub.verify(out).ok


@pytest.mark.slow
def test_a_published_secret_is_masked_by_a_later_push(tmp_path):
    path, out = write_verifiers(tmp_path / "in", prompt=TOKEN), tmp_path / "out"
    hubpub.push_evaluations(path, to_dir=out, with_text=True, allow_secrets=True)
    assert hubpub.push_evaluations(path, to_dir=out, redact_secrets=True).changed
    assert TOKEN not in published_text(out) and "[redacted" in published_text(out)
    assert not hubpub.push_evaluations(path, to_dir=out, redact_secrets=True).changed
