"""The card and the summary."""

import math
import re

import pytest
import yaml
from markdown_it import MarkdownIt

from hubpub.render.card import Card
from tests import check_dataset
from tests.folders import contents
from tests.generations.logs import completions, train, write_run

OWNERS_CARD = """---
# Agreed with the co-authors.
license: other
language: [no]
version: 1.10
configs:
- config_name: prompts
  data_files: prompts.parquet

# Last.
pretty_name: "Mine"
---
# My title

Before.
"""


def card_of(folder):
    return (folder / "README.md").read_text(encoding="utf-8")


def test_the_owners_text_metadata_and_files_survive(tmp_path, out, push):
    out.mkdir()
    (out / "README.md").write_text(OWNERS_CARD)
    push(write_run(tmp_path / "a", train([1])))
    (out / "README.md").write_text(card_of(out) + "\nAfter.\n")
    (out / "runs/a/notes.txt").write_text("mine")
    push(write_run(tmp_path / "a", train([1], kl=1), completions([1])), replace=True)

    card = card_of(out)
    kept = [line for line in OWNERS_CARD.splitlines() if line]
    assert [line for line in card.splitlines() if line in kept and line != "---"] == [x for x in kept if x != "---"]
    assert card.endswith("\nAfter.\n") and card.count("hubpub:begin") == 1 and "RL post-training runs" not in card
    assert (out / "runs/a/notes.txt").read_text() == "mine"
    assert not list(check_dataset.problems(out))


@pytest.mark.parametrize("front", ["{license: mit, configs: []}\n", "configs: &c []\nother: *c\n", "license: mit\r\n"])
def test_unusual_yaml_keeps_its_values(front):
    card = Card.parse(Card.parse(f"---\n{front}---\ntext".encode()).updated({"configs": [1]}, "block"))
    assert card.metadata == yaml.safe_load(front) | {"configs": [1]} and card.body.startswith("text\n\n")


def test_the_snippet_works_as_pasted(hub, tmp_path, out, push, monkeypatch):
    run = write_run(tmp_path / "a", train([1, 2]), completions([1]))
    push(run)
    push(run, to_dir=None, repo_id="lab/runs", revision="v2")
    for folder, card in ((out, card_of(out)), (tmp_path, hub.repo("lab/runs").read("README.md", "v2").decode())):
        monkeypatch.chdir(folder)
        names = {}
        exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], names)
        assert [len(names[config]) for config in check_dataset.CONFIGS] == [1, 2, 2]


def test_users_text_stays_text_and_no_local_path_is_published(tmp_path, out, push):
    name = "<img src=x> `a` | _b_ <!-- hubpub:end --> $x$ {{ 1 }}"
    run = write_run(
        tmp_path / "a",
        train([1], run_dir=str(tmp_path / "a")),
        run_summary={"command": f"train --out={tmp_path}/a"},
        lineage={"run_id": str(tmp_path / "a")},
    )
    push(run, run_id=name, source_model=str(tmp_path / "base-model"))
    html = MarkdownIt("gfm-like", {"linkify": False}).render(Card.parse(card_of(out).encode()).body)
    assert f"<td>{name.replace('<', '&lt;').replace('>', '&gt;')}</td>" in html and "base-model" in html
    assert str(tmp_path).encode() not in b"".join(contents(out).values())
    assert not push(run, run_id=name).changed


def test_many_runs_fold_away(tmp_path, out, push):
    push(*(write_run(tmp_path / f"run-{n:02}", train([1])) for n in range(40)))
    shown, folded = card_of(out).split("<details>")
    assert (shown.count("| run-"), folded.count("| run-"), card_of(out).count("[plot](")) == (25, 15, 40)


def test_the_summary_has_the_runs_figures_and_what_its_own_files_said(tmp_path, out, push):
    rows = [
        *train([1], reward=0.2),
        *train([2], reward=0.9),
        *train([3], reward=math.nan),
        {"step": 3, "eval_reward": 0.4},
    ]
    empty = {"count": 0, "sum": 0.0, "sumsq": 0.0, "min": math.nan, "max": math.nan}
    manager = {
        "global_generation_counts": {"eval/": 10, "train/": 30},
        "total_global_generation_count": 40,
        "reward_total_stats": empty,
        "reward_term_stats": {"match": {"count": 2, "sum": 4.0, "sumsq": 10.0, "min": 1.0, "max": 3.0}},
    }
    own = {"finished": True, "loss": math.inf, "note": "\ud83d"}
    push(write_run(tmp_path / "a", rows, completions([1], 3), run_summary=own, reward_state={"manager": manager}))

    facts = check_dataset.strict_json(out / "runs/a/run_summary.json")
    assert (facts["format_version"], facts["first_step"], facts["last_step"]) == (3, 1, 3)
    assert facts["rows"] == {"generations": 3, "metrics": 4}
    train_reward = facts["reward"]["train"]
    assert (train_reward["last"], train_reward["best"], train_reward["best_step"]) == (None, 0.9, 2)
    assert facts["reward"]["eval"]["last"] == 0.4 and facts["logged_summary"] == own | {"loss": None}
    state = facts["reward_state"]
    assert state["generations"] == {"total": 40, "eval": 10, "train": 30} and state["reward"] == "no data"
    assert state["statistics"]["manager/reward_term_stats/match"] == {
        "count": 2,
        "mean": 2,
        "std": 1,
        "min": 1,
        "max": 3,
    }
    assert "| not finite | 0.4 | 0.4 (step 3) |" in card_of(out)


def test_a_description_inside_our_config_survives(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1])))
    described = card_of(out).replace("- config_name: metrics\n", "- config_name: metrics\n  description: Mine\n")
    (out / "README.md").write_text(described)
    push(write_run(tmp_path / "b", train([1], kl=1)))
    assert card_of(out).count("description: Mine") == 2 and not list(check_dataset.problems(out))
