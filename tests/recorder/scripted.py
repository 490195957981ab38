"""A trainer that calls its reward functions and callbacks as TRL's does, for the tests that run without torch."""

import json
import random
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import SimpleNamespace

import hubpub

PROBLEMS = [{"prompt": f"What is {number} plus 1?", "answer": number + 1} for number in range(3)]


@dataclass
class State:
    global_step: int = 0
    log_history: list = field(default_factory=list)
    stateful_callbacks: dict = field(default_factory=dict)
    is_world_process_zero: bool = True
    best_model_checkpoint: str | None = None

    def save_to_json(self, path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(json.dumps(asdict(self)))


def even(completions, **_):
    return [float(int(text) % 2 == 0) for text in completions]


class GRPOTrainer:
    def __init__(self, folder, rewards=(even,), problems=PROBLEMS, seed=0):
        self.reward_funcs, self.reward_weights = list(rewards), [1.0] * len(rewards)
        self.reward_func_names = [function.__name__ for function in rewards]
        self.args = SimpleNamespace(output_dir=folder, remove_unused_columns=False, to_dict=lambda: {"seed": seed})
        self.args.load_best_model_at_end = False
        self.accelerator = SimpleNamespace(is_main_process=True, num_processes=1)
        self.model = SimpleNamespace(training=False, config=SimpleNamespace(name_or_path="lab/base"))
        self.train_dataset = self.eval_dataset = SimpleNamespace(column_names=list(problems[0]))
        self.callback_handler = SimpleNamespace(callbacks=[])
        self.add_callback = self.callback_handler.callbacks.append
        self.num_generations, self.problems, self.state, self.seen = 2, problems, State(), []
        self._draw = random.Random(seed)

    def recorded(self, **options):
        hubpub.HubpubCallback(**options).attach(self)
        return self

    def train(self, steps, resume=None, *, ends=True):
        self.state = State(**json.loads((resume / "trainer_state.json").read_text())) if resume else State()
        self._send("on_train_begin")
        while self.state.global_step < steps:
            self._send("on_step_begin")
            self.model.training = True
            reward = self._generate_and_score_completions(self.problems[self.state.global_step % len(self.problems)])
            self.state.global_step += 1
            self._send("on_step_end")
            self._log(loss=0.5, reward=reward, step_time=self._draw.random())
            if self.state.global_step % 2 == 0:
                self.evaluate()
                self.state.save_to_json(
                    self.args.output_dir / f"checkpoint-{self.state.global_step}/trainer_state.json"
                )
                self._send("on_save")
        if ends:
            self._send("on_train_end")
        return self

    def evaluation_loop(self, loader):
        self.model.training = False
        return list(map(self._generate_and_score_completions, loader.problems))

    def evaluate(self, problems=None, *, ends=True):
        means = self.evaluation_loop(SimpleNamespace(dataset=self.eval_dataset, problems=problems or self.problems))
        if ends:
            speed = {"eval_runtime": 1.0, "eval_samples_per_second": float(len(means))}
            self._log(eval_reward=sum(means) / len(means), **speed)
            self._send("on_evaluate", metrics=speed)

    def _generate_and_score_completions(self, problem):
        columns = {f"{name}s" if name == "prompt" else name: [value] * 2 for name, value in problem.items()}
        completions = [str(self._draw.randrange(10**9)) for _ in range(2)]
        self.seen += completions
        given = {"completions": completions, "trainer_state": self.state, "log_extra": lambda *_: None, **columns}
        return sum(score or 0 for function in self.reward_funcs for score in function(**given)) / 2

    def _log(self, **row):
        self.state.log_history.append(row | {"step": self.state.global_step})
        self._send("on_log")

    def _send(self, event, **more):
        for callback in self.callback_handler.callbacks:
            getattr(callback, event)(self.args, self.state, None, **more)
