"""Plant a marked value wherever users' data can come from, apply random rules, and search all that is published."""

import csv
import json
import random
from fnmatch import fnmatchcase

import pytest

import hubpub
from tests.folders import write, write_lines
from tests.generations.trackers import write_wandb
from tests.public.published import published_text
from tests.sync.jobs import table

# Each field's text is its marker, and its number is for places that publish no text.
FIELDS = {"answer_key": 710001.5, "grader_key": 720002.5, "hint": 730003.5, "judge": 740004.5}
PATTERNS = [*FIELDS, "*_key"]
SETTING, ROLLOUT = 750005.5, "MARK-rollout"
PRIVATE = ["jo_example", "jo@example.org", "gpu17.corp", "Tr0ub4dor"]
PATHS = {"saved": "/home/jo_example/ckpt/1", "on_windows": "C:\\Users\\jo_example\\ckpt"}


def planted():
    texts = {name: f"MARK-{name}" for name in FIELDS} | PATHS
    forms = {f"{split}{name}/mean": number for name, number in FIELDS.items() for split in ("eval_", "rewards/")}
    # `Info` differs from `info` only by case, and so goes to other_fields.
    return texts | forms | {"info": {"tries": [texts], **FIELDS}, "Info": texts, "as_text": json.dumps(texts)}


def write_runs(folder, last_step):
    """A plain run with every side file, a table, and a tracker's run."""
    steps = range(1, last_step + 1)
    turns = [{"role": "assistant", "content": ROLLOUT, **FIELDS}]
    rollouts = [{"step": step, "prompt": "q", "completion": ROLLOUT, "reward": 1, **planted()} for step in steps]
    details = dict(zip(("user", "note", "ran_on", "db_password"), PRIVATE, strict=True))
    write_lines(folder / "plain/metrics.jsonl", [{"step": step, "reward": step, **planted()} for step in steps])
    write_lines(folder / "plain/generations.jsonl", [row | {"messages": turns} for row in rollouts])
    write(folder / "plain/run_summary.json", json.dumps({"last": [planted() | details], **details}))
    write(folder / "plain/config.json", json.dumps({"lr": SETTING, "grading": FIELDS, **details, **PATHS}))
    statistics = {name: {"count": 1, "sum": number, "sumsq": 0, "max": number} for name, number in FIELDS.items()}
    write(folder / "plain/reward_state.json", json.dumps({"stats": statistics, "counts": {PATHS["saved"]: 1}}))
    with (folder / "table.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, [name for name in rollouts[0] if name != "Info"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rollouts)
    calls = [{"step": step, "score": -step, "grading": planted(), "samples": [rollouts[0]]} for step in steps]
    write_wandb(folder / "tracked", calls, name="tracked", config={"lr": SETTING, **FIELDS, **details}, summary=FIELDS)
    return [folder / name for name in ("plain", "table.csv", "tracked")]


class Expected:
    """The newer decision wins, and a config's counts once."""

    def __init__(self):
        self.withheld, self.from_configs = set(), set()

    def decide(self, key, name, is_config):
        if is_config and (key, name) in self.from_configs:
            return
        self.from_configs |= {(key, name)} if is_config else set()
        names = {field for field in FIELDS if fnmatchcase(field, name)} if name is not True else {key.split("_")[1]}
        self.withheld = self.withheld - names if key.startswith("keep") else self.withheld | names

    def hidden(self):
        numbers = (str(FIELDS.get(name, SETTING)) for name in self.withheld)
        return [*PRIVATE, *numbers, *(f"MARK-{name}" for name in self.withheld)]

    def public(self):
        markers = {name: f"MARK-{name}" for name in FIELDS} | {"hyperparameters": str(SETTING)}
        return [marker for name, marker in markers.items() if name not in self.withheld]


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 12))])
def test_no_published_byte_holds_a_withheld_value(tmp_path, out, monkeypatch, seed):
    chance, expected, is_metrics_only = random.Random(seed), Expected(), seed % 3 == 2
    choices = [(key, name) for name in PATTERNS for key in ("drop_column", "drop_column", "keep_column")]
    choices += [("no_hyperparameters", True), ("keep_hyperparameters", True)] * 2
    standing = {}
    for turn in range(6):
        paths = write_runs(tmp_path / "outputs", 2 + turn // 2)
        monkeypatch.setenv("HUBPUB_CACHE", str(tmp_path / chance.choice(["ours", "theirs"])))
        is_config, (key, name) = turn and chance.random() < 0.5, chance.choice(choices)
        if is_config:
            standing = standing or {key: name}
            expected.decide(*next(iter(standing.items())), is_config=True)
            config = table("generations", list(map(str, paths)), to_dir=str(out), **standing)
            assert hubpub.sync(write(tmp_path / "job.toml", config)).exit_code == 0
        else:
            expected.decide(key, name, is_config=False)
            pushed = chance.sample(paths, chance.randrange(4)) if turn else paths
            hubpub.push_generations(pushed, to_dir=out, metrics_only=is_metrics_only and not turn, **{key: name})
        text, hidden = published_text(out), expected.hidden()
        assert not [marker for marker in hidden if marker in text] and (ROLLOUT in text) != is_metrics_only
        if chance.random() < 0.2:
            (out / "hubpub_index.json").unlink(missing_ok=True)

    # Nothing else was lost on the way, and each source is still its run.
    hubpub.push_generations(paths, to_dir=out)
    text = published_text(out)
    assert not [marker for marker in hidden if marker in text]
    assert not [marker for marker in expected.public() if marker not in text]
    assert len(hubpub.show(out).runs) == 3 - is_metrics_only and hubpub.verify(out).ok
