"""The card and `examples.md` show a conversation as turns."""

import html
import json
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt

import hubpub
from hubpub.render.card import Card
from tests import DATA
from tests.generations.logs import train, write_run
from tests.generations.test_conversations import TOKEN
from tests.generations.test_images import cell, table_of

pytestmark = pytest.mark.usefixtures("no_figures")
CALL = {"name": "add", "arguments": {"a": 0.3, "code": "x = 1\ny = é"}}
AS_TEXT = CALL | {"arguments": json.dumps(CALL["arguments"])}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def with_tool(function):
    calls = [{"id": "1", "type": "function", "function": function}]
    return [said("assistant", None, reasoning_content="Hm.", tool_calls=calls), said("tool", "7", tool_call_id="1")]


def rendered(folder):
    """The examples of the card and of the report, as HTML."""
    card = Card.parse((folder / "dataset/README.md").read_bytes()).body.split("## Examples")[1].split("\n## Load")[0]
    texts = (card, (folder / "report/examples.md").read_text(encoding="utf-8"))
    return list(map(MarkdownIt("gfm-like", {"linkify": False}).render, texts))


def lines(page):
    text = html.unescape(re.sub("<[^>]*>", "", page.replace("<br>", "\n"))).replace("\xa0", " ")
    return "\n".join(filter(None, text.split("\n")))


@pytest.fixture
def shown(report, tmp_path):
    def run(push=(), **row):
        write_run(tmp_path / "runs/a", generations=[{"step": 1, "reward": 1, **row}])
        report(push=push)
        return rendered(tmp_path)

    return run


@pytest.mark.parametrize(
    "completion",
    [
        with_tool(CALL),
        with_tool(AS_TEXT),
        json.dumps(with_tool(AS_TEXT), indent=1),
        list(map(json.dumps, with_tool(CALL))),
        [
            said("assistant", [{"type": "thinking", "thinking": "Hm.", "signature": "x"}]),
            said("assistant", [{"type": "tool_use", "id": "1", "name": "add", "input": CALL["arguments"]}]),
            said("user", [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "7"}]}]),
        ],
        [
            said("assistant", "", reasoning="Hm."),
            {"type": "function_call", "call_id": "1", **AS_TEXT},
            {"type": "function_call_output", "call_id": "1", "output": "7"},
        ],
    ],
)
def test_reasoning_calls_and_results_are_turns(shown, completion):
    expected = "assistant, reasoning\nHm.\ncall to add\na: 0.3\ncode:\nx = 1\ny = é\nresult of add\n7"
    assert all(lines(page).endswith(expected) for page in shown(prompt="q", completion=completion))


def test_a_whole_conversation_is_split_after_its_prompt(shown):
    turns = {"human": "Add.", "function_call": json.dumps(CALL), "observation": "7", "gpt": "It is 7."}
    card, examples = shown(conversations=[{"from": role, "value": text} for role, text in turns.items()])
    assert "Add.</td>\n<td><strong>call to add</strong>" in card
    assert "human\nAdd.\nCompletion\ncall to add" in lines(examples)
    assert all(lines(page).endswith("tool result\n7\ngpt\nIt is 7.") for page in (card, examples))


def test_an_answer_in_json_is_no_conversation(shown):
    answer = json.dumps([{"name": "Ada", "role": "engineer"}])
    assert all(lines(page).endswith(answer) for page in shown(completion=answer))


def test_a_long_conversation_keeps_its_ends(shown):
    card, examples = shown(messages=[said("assistant", "First."), *with_tool(CALL) * 300, said("assistant", "Last.")])
    assert "Left out: 299 tool results, 299 reasoning steps, 298 tool calls" in card and "Left out: " in examples
    assert all("First." in page and "Last." in page and len(page) < 4000 for page in (card, examples))


@pytest.mark.parametrize("word", ["seventeen ", "字"])
def test_long_text_is_cut_between_words_and_keeps_its_lines(shown, word):
    for page in map(lines, shown(completion=f"One\r\n  two\n{word * 5000}\nEnd")):
        assert "One\n  two\n" in page and page.endswith("\nEnd") and len(page) < 4500
        assert f"{word.strip()} […] {word}" in page


def test_no_part_of_a_conversation_is_markup_or_a_secret(shown, tmp_path):
    text = f"</code> | *a* <!-- hubpub:end -->\n```\n# <script>\r- [b](c) {TOKEN} \ud800 \\"
    turns = [said(text, text, reasoning=text), *with_tool({"name": text, "arguments": {text: text}})]
    pages = shown({"allow_secrets": True}, prompt=text, completion=[*turns, said("tool", text)])
    tags = {"p", "table", "thead", "tbody", "tr", "th", "td", "br", "strong", "em", "i", "code", "pre", "blockquote"}
    assert all(set(re.findall(r"<([\w!]+)", page)) <= {*tags, "h1", "h2", "h3", "h4"} for page in pages)
    assert (pages[0].count("<td"), pages[1].count("<h1>")) == (3, 1)
    assert TOKEN not in "".join([*pages, (tmp_path / "dataset/hubpub_index.json").read_text(encoding="utf-8")])


@pytest.mark.parametrize("call", [None, 3, "{", {"function": "f"}, {"name": ["f"], "id": {"a": 1}, "arguments": "{"}])
def test_a_malformed_call_is_still_shown(shown, call):
    turns = [said(None, [None, 0, {}, [1]], tool_calls=[call]), {}, said("assistant", "End")]
    assert all("call" in page and lines(page).endswith("End") for page in shown(completion=turns))


def test_a_rows_images_are_named(tmp_path):
    source = table_of(tmp_path / "run", [[cell(1), cell(2)]])
    hubpub.push_generations([source, write_run(tmp_path / "z", train([1]))], to_dir=tmp_path / "dataset")
    hubpub.report(tmp_path / "dataset", out=tmp_path / "report")
    assert all("2 images in the column image" in page and "PNG" not in page for page in rendered(tmp_path))
    assert "`Image` feature (image)" in (tmp_path / "dataset/README.md").read_text()


def test_images_of_any_column_tell_problems_apart_and_are_named(tmp_path):
    same = {"step": 1, "mode": "eval", "prompt": "What is it?"}
    rows = [same | {"screenshot": cell(at // 2), "completion": f"a{at}", "reward": float(at < 2)} for at in range(6)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "run.parquet")
    hubpub.push_generations(tmp_path / "run.parquet", to_dir=tmp_path / "dataset")
    (group,) = hubpub.report(tmp_path / "dataset", out=tmp_path / "report", pass_at=[2], correct="reward>=1").groups
    assert group.metrics["pass@2"].mean == pytest.approx(1 / 3)
    assert all("1 image in the column screenshot" in page for page in rendered(tmp_path))


def test_a_released_repo_gets_turns_at_its_next_push(tmp_path):
    out = shutil.copytree(DATA / "format-2-as-text/dataset", tmp_path / "dataset")
    hubpub.report(out, out=tmp_path / "report")
    hubpub.push_generations(write_run(tmp_path / "z", train([1])), to_dir=out)
    card, examples = rendered(tmp_path)
    assert "<strong>user</strong><br>Scale 3." in card and "call to scale" in examples
    assert "`Json` feature (completion" in (out / "README.md").read_text().replace("prompt, ", "")
