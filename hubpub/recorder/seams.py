"""Listen to a TRL trainer as it scores a batch. The trainer gets back exactly what it would have got."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, wraps
from typing import Any, Protocol

from hubpub.errors import InputError
from hubpub.wording import nearest, some

Arguments = dict[str, Any]
_TRAINERS = ("GRPOTrainer", "RLOOTrainer")
_ATTRIBUTES = ("reward_funcs", "reward_func_names", "reward_weights", "num_generations", "accelerator")
# Two private methods give what no reward function is told. Recording needs neither, unless all rewards are models.
_GENERATE, _SCORE = "_generate_and_score_completions", "_calculate_rewards"
_SCORE_PARAMETERS = ["inputs", "prompts", "completions"]
_INSTEAD = "Pass the callback in the trainer's `callbacks` instead, to publish what the trainer writes itself."


class ScoringListener(Protocol):
    """None of these may raise."""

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


class Seams:
    def __init__(self, trainer: Any, listener: ScoringListener) -> None:
        self._trainer, self._listener = trainer, listener
        self._watched: list[Any] = []
        self.watch_rewards()
        if hasattr(trainer, _GENERATE):
            setattr(trainer, _GENERATE, self._generating(getattr(trainer, _GENERATE)))
        if _has_only_models(trainer):
            setattr(trainer, _SCORE, self._scoring_by_models(getattr(trainer, _SCORE)))

    def watch_rewards(self) -> None:
        """Also those that the script has put in since the last call. Its own list may serve another trainer too."""
        rewards = list(self._trainer.reward_funcs)
        for index, reward in enumerate(rewards):
            if any(reward is known for known in self._watched):
                continue
            if _is_model(reward):
                reward.register_forward_hook(self._after_forward)
            else:
                rewards[index] = self._wrapped(getattr(reward, "hubpub_watches", reward))
            self._watched.append(rewards[index])
        self._trainer.reward_funcs = rewards

    def _indexes_of(self, reward: Any) -> list[int]:
        return [index for index, one in enumerate(self._trainer.reward_funcs) if one is reward]

    def _after_forward(self, model: Any, inputs: Any, output: Any) -> None:
        for index in self._indexes_of(model):
            self._listener.scoring(index, {})
            self._listener.scored(index, output.logits[:, 0] if hasattr(output, "logits") else None)

    def _wrapped(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def before(arguments: Arguments) -> Arguments:
            for index in self._indexes_of(wrapper):
                arguments = self._listener.scoring(index, arguments)
            return arguments

        def after(rewards: Any) -> Any:
            rewards = list(rewards) if isinstance(rewards, Iterator) else rewards
            for index in self._indexes_of(wrapper):
                self._listener.scored(index, rewards)
            return rewards

        def call(*positional: Any, **arguments: Any) -> Any:
            return after(function(*positional, **before(arguments)))

        async def call_async(*positional: Any, **arguments: Any) -> Any:
            return after(await function(*positional, **before(arguments)))

        wrapper: Any = wraps(function)(call_async if _is_async(function) else call)
        wrapper.hubpub_watches = function
        return wrapper

    def _generating(self, method: Callable[..., Any]) -> Callable[..., Any]:
        # A subclass may filter or reorder the rollouts after they are scored.
        keeps_order = getattr(method, "__qualname__", "").partition(".")[0] in _TRAINERS

        def generate(*positional: Any, **arguments: Any) -> Any:
            batch = method(*positional, **arguments)
            self._listener.generated(batch.get("advantages") if keeps_order and isinstance(batch, Mapping) else None)
            return batch

        return generate

    def _scoring_by_models(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def score(inputs: list[Arguments], prompts: Any, completions: Any, *rest: Any, **arguments: Any) -> Any:
            columns = {key: [example.get(key) for example in inputs] for key in inputs[0]}
            self._listener.scoring(None, columns | {"prompts": prompts, "completions": completions})
            return method(inputs, prompts, completions, *rest, **arguments)

        return score


def _is_model(reward: Any) -> bool:
    return hasattr(reward, "register_forward_hook")


def _has_only_models(trainer: Any) -> bool:
    return all(map(_is_model, trainer.reward_funcs))


def _is_async(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(function.__call__)
