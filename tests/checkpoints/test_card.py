"""What the model card says: its figure, reward functions, task and vLLM commands."""

import json
import re
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hubpub import push_checkpoint
from hubpub.render import comparison
from hubpub.render.card import Card
from tests.checkpoints.models import BASE, RUN_A, RUN_B, TOKEN, TRL, add_tensors, copy, edit_json, read
from tests.checkpoints.trainings import saved

LORA = TRL / "trl-lora/checkpoint-8"


def card(folder):
    return (folder / "README.md").read_text()


def commands(text):
    return [shlex.split(line) for line in re.findall(r"^(?:hf download|vllm serve) .*", text, re.MULTILINE)]


def on_hub(hub):
    return hub.repo("lab/model").read("README.md").decode()


@pytest.fixture
def spans(monkeypatch):
    """The first and last step of each line of the figure that was drawn last, by panel and run."""
    found = {}

    def draw(plots):
        found.clear()
        for plot in plots:
            found.update(
                {(plot.name, run): (s[0], s[-1]) for line in plot.lines for run, (s, _) in line.chains.items()}
            )
        return repr(found).encode()

    monkeypatch.setattr(comparison, "comparison_png", draw)
    return found


def test_one_figure_in_which_a_resumed_run_continues_its_parent(out, spans):
    push_checkpoint(RUN_B / "checkpoint-12", to_dir=out)
    assert "The ring marks this checkpoint" in card(out)
    push_checkpoint([RUN_A, RUN_B], to_dir=out)
    assert re.findall(r"!\[.*\]\((.*)\)\n\n\*Scores by step.*resumed", card(out)) == ["reward_curves.png"]
    assert card(out).count("![") == 1 and "## Load another step" in card(out)
    assert spans["Train reward", "run-a"] == (1, 8)
    assert spans["Train reward", "run-b"] == spans["Eval reward", "run-b"] == (8, 16)


def test_long_runs_part_where_their_logs_do(out, tmp_path, spans):
    def history(steps, shift, seconds=1.0):
        return [{"step": step, "reward": step % 7 + shift, "step_time": seconds} for step in steps]

    saved(tmp_path / "runs/parent", 300, history(range(1, 301), 0))
    saved(tmp_path / "runs/child", 700, history(range(1, 201), 0) + history(range(201, 701), 1))
    saved(tmp_path / "runs/same-seed", 400, history(range(1, 401), 0, seconds=2.0))
    push_checkpoint(tmp_path / "runs", to_dir=out)
    assert 180 < spans["Train reward", "child"][0] <= 200 and "averaged" in card(out)
    assert spans["Train reward", "parent"] == (1, 300) and spans["Train reward", "same-seed"] == (1, 400)


def trained(run, means, arguments, total=None):
    """`means` are for two steps, in the order of the functions."""
    weights = (arguments or {}).get("reward_weights") or [1] * len(means)
    rows = [
        {f"rewards/{name}/mean": values[at] for name, values in means.items()}
        | {
            "step": at + 1,
            "reward": total or sum((v[at] or 0) * w for v, w in zip(means.values(), weights, strict=False)),
        }
        for at in (0, 1)
    ]
    return saved(run, 2, rows, arguments)


MEANS = {"zeal": (0.3, 0.8), "format": (0.9, 0.5), "brevity": (None, None)}


@pytest.mark.parametrize(
    ("means", "arguments", "said"),
    [
        (MEANS, {"reward_weights": [2, 0.5, -1]}, "brevity (weight -1), format (weight 0.5), zeal (weight 2)"),
        (MEANS, {"reward_weights": None}, "brevity (weight 1), format (weight 1), zeal (weight 1)"),
        (MEANS | {"format": (0, 0)}, {"reward_weights": [2, 0.5, -1]}, "brevity, format, zeal (weight 2)"),
        (MEANS, {"reward_weights": [2, 0.5]}, "brevity, format, zeal"),
        (MEANS, None, "brevity, format, zeal"),
        ({"<lambda>": (1, 2), TOKEN: (1, 1)}, None, "&lt;lambda&gt;"),
    ],
)
def test_a_reward_functions_weight_is_stated_where_it_is_known(out, tmp_path, means, arguments, said):
    push_checkpoint(trained(tmp_path / "run", means, arguments), to_dir=out)
    assert f"**Reward functions:** {said}\n" in card(out)


def test_the_completions_give_the_order_where_the_means_do_not_add_up(out, tmp_path):
    save = trained(tmp_path / "run", MEANS, {"reward_weights": [2, 0.5, 3]}, total=0.123)
    (save.parent / "completions").mkdir()
    columns = {"prompt": ["q"]} | {name: [0.0] for name in MEANS}
    pq.write_table(pa.table(columns), save.parent / "completions/completions_00002.parquet")
    push_checkpoint(save, to_dir=out)
    assert "brevity (weight 3), format (weight 0.5), zeal (weight 2)" in card(out)
    push_checkpoint(save, to_dir=out, no_hyperparameters=True)
    assert (
        "brevity, format, zeal\n" in card(out) and "reward_weights" not in (out / "release_manifest.json").read_text()
    )


def test_runs_with_other_reward_functions_are_listed_apart(out):
    push_checkpoint([RUN_A, RUN_B], to_dir=out)
    assert "  - run-a: arabic_ratio, brevity, correctness\n  - run-b: arabic_ratio, brevity, correctness, no_" in card(
        out
    )


def test_the_pipeline_tag_follows_the_model_unless_the_owner_set_it(out, tmp_path):
    def tag():
        return Card.parse((out / "README.md").read_bytes()).metadata["pipeline_tag"]

    classifier = copy(BASE, tmp_path / "classifier")
    edit_json(classifier / "config.json", architectures=["Qwen3ForSequenceClassification"], id2label={"0": "reward"})
    add_tensors(classifier, {"score.weight": np.ones((1, 32), np.float32)})
    push_checkpoint(BASE, to_dir=out)
    assert tag() == "text-generation"
    push_checkpoint(classifier, to_dir=out, replace=True)
    assert tag() == "text-classification" and "generate(" not in card(out) and "vllm" not in card(out).lower()
    (out / "README.md").write_text(card(out).replace("text-classification", "text-ranking"))
    push_checkpoint(BASE, to_dir=out, replace=True)
    assert tag() == "text-ranking"


@pytest.mark.slow
def test_vllm_gets_a_downloaded_folder_or_a_branch(hub):
    push_checkpoint(RUN_A, repo_id="lab/model", run_id="a [1]")
    assert commands(on_hub(hub)) == [
        ["hf", "download", "lab/model", "--include=a [[]1]/global_step_8/*", "--local-dir", "model"],
        ["vllm", "serve", "./model/a [1]/global_step_8"],
    ]
    push_checkpoint(RUN_B, repo_id="lab/model", branches=True)
    assert commands(on_hub(hub)) == [["vllm", "serve", "lab/model", "--revision", "run-b-step-16"]]
    assert "| run-b/global_step_12 | run-b-step-12 | 12 |" in on_hub(hub)
    assert 'revision = "run-b-step-16"' in on_hub(hub) and "subfolder=" not in on_hub(hub)


@pytest.mark.parametrize("run", ["run", "lr=0.1"])
def test_an_adapter_is_served_on_its_base(out, run):
    push_checkpoint(LORA, to_dir=out, base_model="lab/base", layout="collection", run_id=run)
    [command], path = commands(card(out)), f"./{run}/global_step_8"
    module = f"trained={path}" if run == "run" else json.dumps({"name": "trained", "path": path})
    assert command[2:] == [
        "lab/base",
        "--enable-lora",
        "--max-lora-rank",
        "8",
        "--lora-modules",
        module,
        "--tokenizer",
        path,
    ]


@pytest.mark.parametrize(
    ("change", "said"), [({"r": 24}, "--max-lora-rank 32"), ({"use_dora": True}, "merge this one")]
)
def test_vllms_limits_on_adapters(out, change, said):
    push_checkpoint(LORA, to_dir=out, base_model="lab/base", layout="collection")
    edit_json(out / "trl-lora/global_step_8/adapter_config.json", **change)
    push_checkpoint(RUN_A, to_dir=out, steps=4)
    assert said in card(out)


def test_one_runs_base_is_not_claimed_for_another(out):
    push_checkpoint(LORA, to_dir=out, layout="collection", run_id="small", base_model="lab/small")
    push_checkpoint(LORA, to_dir=out, run_id="small", step=9, base_model="lab/small")
    assert "or any folder in the table" in card(out)
    push_checkpoint(RUN_A / "checkpoint-4", to_dir=out)
    assert "or any folder in the table" not in card(out) and "lab/small) (not recorded for run-a)" in card(out)


def test_an_old_adapter_without_a_base_is_called_that(out):
    push_checkpoint(LORA, to_dir=out, base_model="lab/base")
    edit_json(out / "release_manifest.json", base_model=None)
    push_checkpoint(RUN_A, to_dir=out)
    assert "its base model was not recorded" in card(out) and "PeftModel" not in card(out)


def test_a_runs_name_cannot_end_the_cards_block(out):
    push_checkpoint(RUN_A, to_dir=out, run_id=(name := "a<!-- hubpub:end -->'b"))
    assert card(out).count("<!-- hubpub:end") == 1 and commands(card(out))[0][2] == f"./{name}/global_step_8"
    assert read(out / "MANIFEST.json")["checkpoints"][0]["run"] == name
