"""The curves, groups and transcripts that the page is given."""

import pytest

import hubpub
from hubpub.explorer import steps
from hubpub.explorer.encoding import NO_STEP
from tests import DATA
from tests.explorer.served import image_url, served
from tests.folders import write_lines


def rows(*cells, **common):
    return [{"step": 1, "mode": "train", **common, **one} for one in cells]


def texts(turns):
    return [text for _, _, text in turns]


def test_a_step_has_its_groups_with_terms_and_ground_truth(learning):
    with served(learning) as server:
        section = server.section(8, "eval", "good")
    assert [score["name"] for score in section["scores"]] == ["reward", "rewards/format"]
    assert [group["scores"][0] for group in section["groups"]] == [[1, 1], [1, 0], [1, 0]]
    first = section["groups"][0]
    assert (texts(first["prompt"]), first["truths"]) == (["Spell one"], [["ground truth", "ONE"]])
    assert [texts(one["answer"]) for one in first["rollouts"]] == [["one at 8"], ["one at 8!"]]
    assert first["lengths"] == [8, 9]


def test_curves_are_the_chains_with_each_step_once(serve, tmp_path):
    server = serve(DATA / "trl/trl-chain")
    lines = server.read(f"{server.key()}/curves.json")["lines"]
    logged = [row for row in hubpub.read_rows(tmp_path / "dataset", "chain_metrics") if row["reward"] is not None]
    assert (lines[0]["title"], lines[0]["values"]) == ("Reward", [row["reward"] for row in logged])
    assert [line["title"] for line in lines][-2:] == ["Length", "Entropy"]
    for row in logged:
        groups = server.section(row["global_step"], "train")["groups"] if row["global_step"] % 4 else []
        rewards = [reward for group in groups for reward in group["scores"][0]]
        assert not groups or sum(rewards) / len(rewards) == pytest.approx(row["reward"], abs=1e-6)


def test_a_long_curve_keeps_its_spikes_and_gaps(serve, tmp_path):
    odd = {1234: 50.0, 4321: -50.0, 3000: float("nan")}
    write_lines(tmp_path / "long/metrics.jsonl", ({"step": at, "reward": odd.get(at, at / 6000)} for at in range(6000)))
    server = serve(tmp_path / "long")
    (line,) = server.read(f"{server.key()}/curves.json")["lines"]
    points = dict(zip(line["steps"], line["values"], strict=True))
    assert len(points) < 2100 and (points.pop(1234), points.pop(4321), points.pop(3000)) == (50, -50, None)
    assert all(value == step / 6000 for step, value in points.items())
    assert server.read("overview.json")["notes"] == ["No rollouts are published for any run."]


@pytest.mark.parametrize("source", ["verl/async-every-update", "ms-swift/dynamic", "nemo-rl/grpo", "areal/2.0"])
def test_each_trainers_rows_are_all_shown_and_none_is_doubted(serve, tmp_path, source):
    server = serve(DATA / "trainers" / source)
    places = [
        (one["step"], mode) for one in server.read(f"{server.key()}/steps.json")["steps"] for mode in one["modes"]
    ]
    sections = [server.section(*place) for place in places]
    shown = [one for section in sections for group in section["groups"] for one in group["rollouts"]]
    assert len(shown) == len(list(hubpub.read_rows(tmp_path / "dataset")))
    assert [section["doubt"] for section in sections if section["mode"] == "train" and section["doubt"]] == []


def test_abandoned_rollouts_are_shown_apart(serve):
    server = serve(DATA / "trainers/ms-swift/inplace")
    places = [
        (one["step"], mode) for one in server.read(f"{server.key()}/steps.json")["steps"] for mode in one["modes"]
    ]
    groups = [group for place in places for group in server.section(*place)["groups"]]
    assert sum(len(group["rollouts"]) for group in groups if group["problem"] is None) == 10


def test_turns_join_into_one_rollout_with_one_reward(serve):
    turns = [
        {"rollout_id": name, "turn": turn, "prompt": prompt, "completion": f"{name}{turn}", "reward": turn and reward}
        for name, reward in (("a", 1), ("b", 0.5))
        for turn, prompt in enumerate(["Begin", "Go on"])
    ]
    (group,) = serve(rows(*turns, problem_id="p")).section(1, "train")["groups"]
    assert group["scores"] == [[1, 0.5]] and texts(group["prompt"]) == ["Begin"]
    assert texts(group["rollouts"][0]["answer"]) == ["a0", "Go on", "a1"]


def test_whole_conversations_are_grouped_by_their_opening(serve):
    def chat(question, answer):
        return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}

    section = serve(rows(chat("a", "1"), chat("b", "2"), chat("a", "3"), chat("b", "4"))).section(1, "train")
    groups = section["groups"]
    assert section["doubt"] is None
    assert [[texts(one["answer"]) for one in group["rollouts"]] for group in groups] == [[["1"], ["3"]], [["2"], ["4"]]]


def test_problems_that_differ_only_in_their_image_stay_apart(serve):
    cells = [{"image": image_url(colour), "completion": text} for colour in ("red", "blue") for text in "ab"]
    groups = serve(rows(*cells, prompt="Which colour?")).section(1, "train")["groups"]
    assert [len(group["rollouts"]) for group in groups] == [2, 2]
    assert groups[0]["key"] != groups[1]["key"] and groups[0]["images"] != groups[1]["images"]


def test_a_published_image_is_shown_with_its_prompt(serve):
    server = serve(DATA / "images/wandb")
    first, _, third = server.section(2, "train")["groups"]
    assert first["images"][0].startswith("data:image/webp") and third["images"] == []


def test_odd_values_arrive_as_they_were_logged(serve):
    cells = [{"reward": float("nan"), "id_": 10**30, "completion": "a\ud800"}, {"reward": 1, "completion": "b"}]
    (group,) = serve(rows(*cells, prompt="q")).section(1, "train")["groups"]
    first = group["rollouts"][0]
    assert group["scores"] == [[None, 1]] and texts(first["answer"]) == ["a\ud800"]
    assert dict(first["fields"]) == {"reward": "NaN", "id_": str(10**30)}


def test_reworded_prompts_are_found_again_only_by_the_named_column(serve, tmp_path):
    cells = [{"step": step, "case": case, "prompt": f"{case}, take {step}"} for step in (1, 2) for case in "ab"]
    server = serve(rows(*cells, completion="x"))

    def keys(server, step):
        return [group["key"] for group in server.section(step, "train")["groups"]]

    assert set(keys(server, 1)).isdisjoint(keys(server, 2))
    with served(tmp_path / "dataset", problem="case") as named:
        assert keys(named, 1) == keys(named, 2) and len(set(keys(named, 1))) == 2


def test_rows_without_a_step_can_be_read(serve):
    server = serve([{"prompt": "q", "completion": "a"}])
    assert server.read(f"{server.key()}/steps.json")["steps"] == [{"step": NO_STEP, "modes": ["unknown"]}]
    assert texts(server.section(NO_STEP, "unknown")["groups"][0]["rollouts"][0]["answer"]) == ["a"]


def test_a_step_past_the_limit_says_so(serve, monkeypatch):
    monkeypatch.setattr(steps, "MOST_STEP_BYTES", 10_000)
    section = serve(rows(*({"prompt": f"q{at}", "completion": "a" * 1000} for at in range(50)))).section(1, "train")
    assert section["doubt"] == f"it is too large, and only its first {len(section['groups'])} rows are shown"


def test_what_turns_do_not_show_is_among_the_fields(serve):
    answer = [{"role": "assistant", "content": "ok"}, {"role": "tool", "content": "found", "url": "doc-17"}]
    (group,) = serve(rows({"prompt": "q", "completion": answer})).section(1, "train")["groups"]
    assert "doc-17" in dict(group["fields"])["completion"] and group["lengths"] == [2]


def test_an_evaluation_on_resuming_is_at_its_parents_last_step(tmp_path):
    for run, mode, parent in (("a", "train", None), ("b", "eval", "a@1")):
        logged = rows(
            {"prompt": "q", "completion": run, "mode": mode}, *([{"step": 2, "prompt": "q"}] if parent else [])
        )
        write_lines(tmp_path / run / "generations.jsonl", logged)
        hubpub.push_generations(tmp_path / run, to_dir=tmp_path / "dataset", parent=parent)
    with served(tmp_path / "dataset") as server:
        assert sorted(server.read(f"{server.key()}/steps.json")["steps"][0]["modes"]) == ["eval", "train"]
        assert texts(server.section(1, "eval")["groups"][0]["rollouts"][0]["answer"]) == ["b"]


@pytest.mark.parametrize(("answer", "truths"), [("5", []), ("7", [["answer", "7"]])])
def test_the_models_own_answer_is_not_shown_as_the_truth(serve, answer, truths):
    logged = rows({"prompt": "a"}, {"prompt": "b"}, completion="It is 5", answer=answer, reward=0)
    group = serve(logged).section(1, "train")["groups"][0]
    assert group["truths"] == truths and dict(group["truths"] + group["fields"])["answer"] == answer
