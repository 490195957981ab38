"""Listen to a TRL trainer as it scores a batch. The trainer gets back exactly what it would have got."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any, Protocol

from hubpub.errors import InputError
from hubpub.wording import nearest, some

Arguments = dict[str, Any]
_TRAINERS = ("GRPOTrainer", "RLOOTrainer")
# The rollouts come from the reward functions' arguments. One private method marks a batch and gives its advantages, and
# another gives the texts if all rewards are models.
_GENERATE, _SCORE = "_generate_and_score_completions", "_calculate_rewards"
_ATTRIBUTES = ("reward_funcs", "reward_func_names", "reward_weights", "num_generations", "evaluation_loop", _GENERATE)
_SCORE_PARAMETERS = ["inputs", "prompts", "completions"]
_INSTEAD = "Pass the callback in the trainer's `callbacks` instead, to publish what the trainer writes itself."


class ScoringListener(Protocol):
    """None of these may raise."""

    def evaluating(self, columns: Sequence[str]) -> None:
        """An evaluation begins, on a dataset that has these columns."""

    def generating(self) -> None: ...

    def scoring(self, index: int | None, arguments: Arguments) -> Arguments:
        """The reward function of this index is about to be called. Returns the arguments to call it with."""

    def scored(self, index: int, rewards: Any) -> None: ...

    def generated(self, advantages: Any) -> None:
        """A batch is done, on every rank. `advantages` is None unless they are surely those of its rollouts."""


def check_fit(trainer: Any, columns: Sequence[str]) -> None:
    name = type(trainer).__name__
    if not any(base.__name__.endswith(_TRAINERS) for base in type(trainer).__mro__):
        raise InputError(f"attach() records TRL's GRPOTrainer and RLOOTrainer, and this is a {name}. {_INSTEAD}")
    lacking = [attribute for attribute in _ATTRIBUTES if not hasattr(trainer, attribute)]
    if not lacking and _has_only_models(trainer):
        parameters = inspect.signature(getattr(trainer, _SCORE, lambda: None)).parameters
        lacking = [] if list(parameters)[:3] == _SCORE_PARAMETERS else [f"{_SCORE}({', '.join(_SCORE_PARAMETERS)})"]
    if lacking:
        raise InputError(f"attach() cannot record this version of {name}, which has no {some(lacking)}. {_INSTEAD}")
    for column in columns:
        _check_column(trainer, column)


def _check_column(trainer: Any, column: str) -> None:
    if column in ("completion", "completion_ids") or trainer.args.remove_unused_columns:
        advice = "Set remove_unused_columns=False" if trainer.args.remove_unused_columns else "Rename the column"
        raise InputError(f"`columns`: the trainer does not pass `{column}` to its reward functions. {advice}.")
    evaluated = trainer.eval_dataset.values() if isinstance(trainer.eval_dataset, dict) else [trainer.eval_dataset]
    # A stream may not know its columns, and a `rollout_func` adds its own.
    names = [getattr(one, "column_names", None) for one in (trainer.train_dataset, *evaluated) if one is not None]
    if names and all(names) and not getattr(trainer, "rollout_func", None):
        known = {name for one in names for name in one or ()}
        if column not in known:
            raise InputError(f"`columns`: the trainer's datasets have no `{column}`. {nearest(column, known)}".rstrip())


def listen(trainer: Any, listener: ScoringListener) -> None:
    generate, evaluate = getattr(trainer, _GENERATE), trainer.evaluation_loop
    # A subclass may filter or reorder the rollouts after they are scored.
    keeps_order = getattr(generate, "__qualname__", "").partition(".")[0] in _TRAINERS

    def watched_generate(*positional: Any, **arguments: Any) -> Any:
        listener.generating()
        with _rewards_watched(trainer, listener):
            batch = generate(*positional, **arguments)
        listener.generated(batch.get("advantages") if keeps_order and isinstance(batch, Mapping) else None)
        return batch

    def watched_evaluate(dataloader: Any, *positional: Any, **arguments: Any) -> Any:
        listener.evaluating(getattr(getattr(dataloader, "dataset", None), "column_names", None) or ())
        return evaluate(dataloader, *positional, **arguments)

    def watched_score(inputs: list[Arguments], prompts: Any, completions: Any, *rest: Any, **arguments: Any) -> Any:
        columns = {key: [example.get(key) for example in inputs] for key in inputs[0]}
        listener.scoring(None, columns | {"prompts": prompts, "completions": completions})
        return score(inputs, prompts, completions, *rest, **arguments)

    setattr(trainer, _GENERATE, watched_generate)
    trainer.evaluation_loop = watched_evaluate
    if _has_only_models(trainer):
        score = getattr(trainer, _SCORE)
        setattr(trainer, _SCORE, watched_score)


@contextmanager
def _rewards_watched(trainer: Any, listener: ScoringListener) -> Iterator[None]:
    """Only for one batch, as a script's callbacks may use or change the objects in `reward_funcs`."""
    with ExitStack() as undo:
        watched = []
        for index, reward in enumerate(trainer.reward_funcs):
            if _is_model(reward):
                undo.callback(reward.register_forward_hook(partial(_after_forward, listener, index)).remove)
            watched.append(reward if _is_model(reward) else _wrapped(reward, listener, index))
        undo.callback(setattr, trainer, "reward_funcs", trainer.reward_funcs)
        trainer.reward_funcs = watched
        yield


def _after_forward(listener: ScoringListener, index: int, model: Any, inputs: Any, output: Any) -> None:
    listener.scoring(index, {})
    listener.scored(index, output.logits[:, 0] if hasattr(output, "logits") else None)


def _wrapped(function: Callable[..., Any], listener: ScoringListener, index: int) -> Callable[..., Any]:
    def heard(rewards: Any) -> Any:
        listener.scored(index, rewards := list(rewards) if isinstance(rewards, Iterator) else rewards)
        return rewards

    def call(*positional: Any, **arguments: Any) -> Any:
        return heard(function(*positional, **listener.scoring(index, arguments)))

    async def call_async(*positional: Any, **arguments: Any) -> Any:
        return heard(await function(*positional, **listener.scoring(index, arguments)))

    return wraps(function)(call_async if _is_async(function) else call)


def _is_model(reward: Any) -> bool:
    return hasattr(reward, "register_forward_hook")


def _has_only_models(trainer: Any) -> bool:
    return all(map(_is_model, trainer.reward_funcs))


def _is_async(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(function.__call__)
