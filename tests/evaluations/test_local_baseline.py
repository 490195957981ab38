"""A local source model is known by its path, which is not published."""

import json

import pytest

import hubpub
from tests.checkpoints.models import BASE, copy
from tests.evaluations.repos import INDEX, assert_sound
from tests.evaluations.results import write_lm_eval, write_run
from tests.folders import contents, write

V1, V2 = "/cluster/sft/v1/tuned", "/cluster/sft/v2/tuned"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hubpub.commands.report.documents.draw_comparison", lambda *_: (b"", b""))
    write_lm_eval(tmp_path / "evals", "outputs/grpo/checkpoint-8", {"sums": [1, 1, 1, 0]})


@pytest.fixture
def push(tmp_path):
    """The evaluated models solve 1, 2 and so on of 4 problems. Returns the notes of their push."""

    def push(source, *evaluated, **options):
        hubpub.push_generations(write_run(tmp_path / "outputs/grpo", model=source), to_dir="out", **options)
        for solved, model in enumerate(evaluated, 1):
            write_lm_eval(tmp_path / "evals", model, {"sums": [1] * solved + [0] * (4 - solved)})
        return " ".join(hubpub.push_evaluations("evals", to_dir="out").notes)

    return push


def report(**options):
    return hubpub.report("out", out="report", **options)


def difference(**options):
    return next(row.difference for row in report(**options).benchmarks if row.model == "grpo")


@pytest.mark.parametrize(
    ("source", "evaluated"),
    [(V1, V2), (V1, "sft/v2/tuned"), ("sft/v1/tuned", V2), ("/cluster/v1/a/b/c/tuned", "/cluster/v2/a/b/c/tuned")],
)
def test_a_namesake_in_another_folder_is_no_baseline(source, evaluated, push, tmp_path):
    assert "--baseline" in push(source, evaluated)
    assert difference() is None and difference(baseline="tuned") == 0.5
    assert "--baseline" in " ".join(report().notes)
    assert "In another folder" in (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize(
    ("source", "evaluated"),
    [
        (V1, [V1]),
        (V1, [V1, V2]),
        (V1, ["sft/v1/tuned"]),
        (V1, ["tuned"]),
        ("tuned", [V2]),
        ("/home/ada/sft/tuned", ["~/sft/tuned"]),
        ("/cluster/outputs/tuned", ["/cluster/outputs/tuned/"]),
        ("/cluster/v1/sft/final", ["/cluster/v1/sft/final", "/cluster/v2/sft/final"]),
        ("/cluster/sft/checkpoint-500", ["/cluster/sft/checkpoint-500"]),
    ],
)
def test_the_right_folder_is_the_baseline(source, evaluated, push):
    notes = push(source, *evaluated)
    assert "Many models" not in notes and "not in the repo" not in notes
    assert difference() == 0.5


def test_a_trainers_output_is_found_through_a_link(push, tmp_path):
    write(copy(BASE, tmp_path / "sft/v1/tuned") / "training_args.bin", "")
    (tmp_path / "current").symlink_to("sft/v1/tuned")
    assert "baseline" not in push("sft/v1/tuned", "current")
    assert difference() == 0.5


def test_the_settings_give_the_path(push, tmp_path):
    write(tmp_path / "outputs/grpo/config.json", json.dumps({"model_name_or_path": V1, "learning_rate": 1e-6}))
    push(None, V2)
    assert difference() is None


def test_the_flags_correct_it_and_are_remembered(push, tmp_path):
    push("lab/base", V2, source_model=V1)
    push("lab/base")
    assert difference() is None
    push("lab/base", source_model=V2)
    assert difference() == 0.5
    push("lab/base", source_model=V1)
    hubpub.push_evaluations(max((tmp_path / "evals").glob("results_*")), to_dir="out", model="tuned")
    assert difference() == 0.5


def test_the_path_is_not_published_and_its_mark_outlives_the_index(push, tmp_path):
    push(V1, V2)
    (tmp_path / "out" / INDEX).unlink()
    push(V1)
    assert_sound(tmp_path / "out")
    assert difference() is None
    published = [(tmp_path / "out" / name).read_bytes() for name in contents(tmp_path / "out")]
    assert not [content for content in published if b"cluster" in content or b"sft/" in content]
