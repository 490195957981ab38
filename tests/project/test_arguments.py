"""Every public callable checks its arguments' types before any work."""

import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import hubpub
from hubpub.runtime.options import PathArg
from tests import DATA
from tests.checkpoints.models import RUN_A

RUN = DATA / "cases/control-clean"
# A call of each, which would reach the Hub or write a file if a wrong value were let through.
CALLS = {
    "HubpubCallback": {"repo_id": "lab/x"},
    "doctor": {"repo_id": "lab/x"},
    "explore": {"repo_id": "lab/x", "export": "site"},
    "init": {"folder": RUN},
    "push_checkpoint": {"paths": RUN_A, "repo_id": "lab/x"},
    "push_evaluations": {"paths": DATA / "evaluations/lm-eval", "repo_id": "lab/x"},
    "push_generations": {"paths": RUN, "repo_id": "lab/x"},
    "read_rows": {"repo_id": "lab/x"},
    "release": {"tag": "v1", "dataset": "lab/x"},
    "remove": {"names": "run", "repo_id": "lab/x"},
    "report": {"repo_id": "lab/x", "out": "report"},
    "show": {"repo_id": "lab/x"},
    "sync": {"config": "hubpub.toml"},
    "verify": {"repo_id": "lab/x"},
}
NO_TEXT = [1, 1.5, True, False, b"a", object(), "", "a\0"]
WRONG = [
    ([bool], "true or false", ["false", "", 0, 1, b"", [], np.int64(1)]),
    ([str, str | None], "text", [*NO_TEXT, ["a"], {"a": 1}, Path("a")]),
    ([PathArg, PathArg | None], "a path", [*NO_TEXT, ["a"]]),
    ([str | Iterable[str], PathArg | Iterable[PathArg]], "text or a list", [*NO_TEXT, b"", [1], [None], [["a"]]]),
    ([int | None], "a whole number", [True, "4", 4.0, -1, [4], b"4"]),
    ([str | int | Iterable[int]], "text, a whole number", [True, 4.0, -1, b"4", [True], [4.5], np.array([0.5])]),
    ([Mapping[str, Any] | bool], "true, false or a dict", ["false", 0, [], {1: 2}]),
]


def parameters(function):
    return [one for one in inspect.signature(function).parameters.values() if one.kind is not one.VAR_KEYWORD]


def wrong_values(parameter):
    ((must_be, values),) = [rest for annotations, *rest in WRONG if parameter.annotation in annotations]
    return must_be, [*values, None] if parameter.default is parameter.empty else values


def test_every_public_callable_is_covered():
    assert set(hubpub.__all__) - set(CALLS) == {"HubpubError", "InputError", "TargetError", "__version__"}


@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_type_is_refused_and_nothing_is_created(name, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function = getattr(hubpub, name)
    for parameter in parameters(function):
        must_be, values = wrong_values(parameter)
        for value in values:
            with pytest.raises(hubpub.InputError, match=f"^`{parameter.name}` must be {must_be}"):
                function(**CALLS[name] | {parameter.name: value})
    assert not hub.repos
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("kind", "other", "push"),
    [("generations", "checkpoints", hubpub.push_generations), ("checkpoints", "generations", hubpub.push_checkpoint)],
)
def test_the_callback_checks_the_options_of_its_pushes(kind, other, push):
    for parameter in (one for one in parameters(push) if one.name not in ("paths", "dry_run")):
        must_be, values = wrong_values(parameter)
        for value in values:
            for options in ({parameter.name: value}, {kind: {parameter.name: value}}):
                with pytest.raises(hubpub.InputError, match=f"^`{parameter.name}` must be {must_be}"):
                    hubpub.HubpubCallback(**{"repo_id": "lab/x", other: False} | options)


def test_none_stands_for_any_default(hub):
    defaults = {one.name: None for one in parameters(hubpub.push_generations)}
    hubpub.push_generations(**defaults | CALLS["push_generations"])
    assert hub.repo("lab/x").private


@pytest.mark.parametrize("listed", [lambda name: name, lambda name: {name}, lambda name: iter([name]), np.atleast_1d])
def test_a_list_may_be_one_value_or_any_iterable(tmp_path, listed):
    hubpub.push_generations(listed(RUN), to_dir=str(tmp_path), drop_column=listed("prompt"))
    assert hubpub.show(tmp_path).dropped_columns == ("prompt",)


@pytest.mark.parametrize("steps", [8, "8", np.int64(8), [np.int32(8)], np.array([8]), range(8, 9)])
def test_steps_may_be_numpy_integers(tmp_path, steps):
    result = hubpub.push_checkpoint(RUN_A, to_dir=tmp_path, steps=steps, dry_run=np.True_)
    assert [checkpoint.step for checkpoint in result.checkpoints] == [8]
    assert result.dry_run is True


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["push-generations", "", "--to-dir", "out"], "PATH... must be text"),
        (["push-generations", RUN, "--to-dir", ""], "--to-dir must be a path"),
        (["push-generations", RUN, "--to-dir", "out", "--run-id", ""], "--run-id must be text"),
        (["push-checkpoint", RUN_A, "--to-dir", "out", "--step", "-1"], "--step must be a whole number from 0"),
    ],
)
def test_the_command_line_names_its_flag(cli, tmp_path, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    done = cli(*arguments)
    assert (done.code, list(tmp_path.iterdir())) == (2, [])
    assert said in done.err
