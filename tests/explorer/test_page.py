"""The page in a real browser."""

import json
import math
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

import hubpub
from tests.browser import CHROMIUM, chromium
from tests.evaluations.results import write_lm_eval
from tests.explorer.served import SCORES, image_url, served, write_learning_run
from tests.folders import write_lines

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the explorer's page is tested only with `chromium` on the PATH")
expect.set_options(timeout=15_000)
MARKUP = "<img src=x onerror='window.ran=1'><b>bold</b>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """It fails the test if a script fails, or anything is asked of another host."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
    yield page
    page.close()
    assert not faults, "\n".join(map(str, faults))


@pytest.fixture(scope="module")
def url(learning):
    with served(learning) as server:
        yield server.url


def plot(page, title):
    found = page.locator(".chart", has=page.get_by_role("heading", name=title, exact=True)).locator(".plot")
    expect(found.locator(".js-line").first).to_be_attached()
    return found


def test_a_click_on_a_point_opens_its_step_and_back_returns(page, url):
    page.goto(url)
    expect(page.locator(".chart h3")).to_have_text(["Reward", "Reward (eval)", "KL"])
    page.get_by_label("poor").last.uncheck()
    expect(plot(page, "Reward (eval)").locator(".js-line")).to_have_count(1)
    point = plot(page, "Reward (eval)").locator(".point").nth(1).bounding_box()
    page.mouse.move(point["x"], point["y"], steps=3)
    expect(page.locator(".readout").nth(1)).to_have_text("Step 4: 0.6667 · good")
    page.mouse.click(point["x"], point["y"])
    expect(page.locator("main h2")).to_have_text("Step 4 of good")
    expect(page.locator(".summary")).to_have_text(
        "eval 3 prompts · 6 rollouts · mean reward 0.6667 · 1 with equal rewards"
    )
    expect(page.locator("article", has_text="all rewards equal").locator(".truths dd")).to_have_text("TWO")
    page.go_back()
    expect(page.get_by_label("poor").last).not_to_be_checked()


def test_the_keyboard_goes_from_a_curve_through_the_steps(page, url):
    page.goto(url)
    plot(page, "Reward").focus()
    for key in ("ArrowRight", "ArrowRight", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("main h2")).to_have_text("Step 3 of poor")
    expect(page.locator("#next")).to_be_visible()
    page.keyboard.press("ArrowRight")
    expect(page.locator("main h2")).to_have_text("Step 4 of poor")
    page.keyboard.press("/")
    expect(page.get_by_label("Find text")).to_be_focused()


def test_any_metric_is_found_by_search(page, url):
    page.goto(url)
    page.get_by_label("Find a metric").fill("GRAD")
    page.keyboard.press("Enter")
    assert plot(page, "grad_norm").evaluate("plot => plot.data[0].y") == [8, 7, 6, 5, 4, 3, 2, 1]


def test_a_step_is_sorted_and_filtered_and_its_url_keeps_that(page, url):
    page.goto(f"{url}#step?run=poor&step=8")
    prompts = page.locator(".prompt .text")
    page.get_by_label("Sort").select_option("Highest reward")
    expect(prompts).to_have_text(["Spell three", "Count to 8", "Spell one", "Spell two"])
    expect(page.locator("article").nth(1).locator(".answer")).to_have_text(["rather long", "short"])
    page.get_by_label("Mode").select_option("eval")
    expect(prompts).to_have_count(3)
    page.get_by_label("Find text").fill("TWO AT")
    page.keyboard.press("Enter")
    expect(prompts).to_have_text(["Spell two"])
    page.reload()
    expect(prompts).to_have_text(["Spell two"])
    page.goto(f"{url}#step?run=poor&step=99")
    expect(page.locator(".note")).to_have_text("There are no rollouts of step 99 here. This is the nearest.")


def follow_the_first_prompt(page, url):
    page.goto(f"{url}#step?run=good&step=4&mode=eval")
    page.get_by_role("link", name="Follow through training").first.click()
    expect(page.locator("article h3")).to_have_text(["Step 0", "Step 4", "Step 8"])
    assert plot(page, "Mean reward (eval)").evaluate("plot => plot.data[0].y") == [0, 0.5, 1]


def test_a_prompt_is_followed_through_training(page, url):
    follow_the_first_prompt(page, url)
    expect(page.locator(".answer").last).to_have_text("one at 8!")


def test_steps_runs_and_benchmarks_are_compared(page, url):
    tiles = page.locator(".tile strong")
    page.goto(f"{url}#compare")
    expect(tiles).to_have_text(["0.5 → 0.6667", "1", "1", "1"])
    page.locator("#lost").click()
    expect(page.locator(".prompt .text")).to_have_text(["Spell two"])
    page.goto(f"{url}#compare?a=good&b=poor")
    expect(tiles).to_have_text(["0.6667 → 0.3333", "1", "2", "0"])
    page.get_by_role("link", name="Benchmarks").click()
    page.get_by_role("link", name="Gained and lost").click()
    expect(tiles).to_have_text(["0.4 → 0.6", "2", "1", "2"])


def test_problems_that_cannot_be_told_apart_are_not_compared(page, serve):
    rows = [{"step": step, "mode": "eval", "completion": f"a{at}", "reward": at} for step in (1, 2) for at in (0, 1)]
    page.goto(f"{serve(rows).url}#compare")
    expect(page.locator(".note")).to_contain_text("--problem")
    expect(page.locator(".tile")).to_have_count(0)


def test_conversations_show_as_turns_and_markup_as_text(page, serve):
    question = [{"type": "text", "text": MARKUP}, {"type": "image_url", "image_url": {"url": image_url("red")}}]
    call = {"id": "1", "function": {"name": "look", "arguments": '{"at": "sky"}'}}
    answer = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": MARKUP}]
    row = {"step": 1, "prompt": [{"role": "user", "content": question}], "completion": answer, "reward": 1}
    server = serve([row | {MARKUP: MARKUP, f"rewards/{MARKUP}": 1}])
    page.goto(server.url)
    plot(page, f"Term: {MARKUP}")
    page.get_by_role("link", name="Steps").click()
    expect(page.locator(".role")).to_have_text(["user", "call to look", "result of look"])
    expect(page.locator(".text")).to_have_text([f"{MARKUP}\n[image]", "at: sky", MARKUP])
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 40)
    assert page.locator("main b").count() == 0 and page.evaluate("window.ran") is None


def test_a_live_runs_curve_grows(page, serve, tmp_path):
    page.clock.install()
    page.goto(serve(write_learning_run(tmp_path / "run", {0: SCORES[0], 4: SCORES[4]})).url)
    expect(plot(page, "Reward").locator(".point")).to_have_count(4)
    hubpub.push_generations(write_learning_run(tmp_path / "run"), to_dir=tmp_path / "dataset")
    page.clock.fast_forward("00:30")
    expect(plot(page, "Reward").locator(".point")).to_have_count(8)


def test_no_view_is_wider_than_a_phone(page, url):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for view, content in {"curves": ".js-line", "step": ".rollout", "compare": ".tile", "benchmarks": "td"}.items():
        page.goto(f"{url}#{view}")
        expect(page.locator(content).first).to_be_attached()
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_an_exported_site_works_in_a_subfolder_of_a_plain_server(page, learning, tmp_path):
    hubpub.explore(learning, export=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/site/"
        follow_the_first_prompt(page, url)
        page.goto(f"{url}#curves?metric=grad_norm")
        plot(page, "grad_norm")
        server.shutdown()


def evaluated(step, *problems):
    """Each problem has its fields and its rollouts' rewards."""
    return [
        {"step": step, "mode": "eval", "prompt": "Guess.", "completion": f"try {at}", "reward": reward, **fields}
        for fields, rewards in problems
        for at, reward in enumerate(rewards)
    ]


def test_one_prompt_with_other_answers_is_another_problem(page, serve):
    first = evaluated(1, ({"example_id": 0, "answer": "cat"}, [0, 0]), ({"example_id": 1, "answer": "dog"}, [1, 0]))
    second = evaluated(2, ({"example_id": 0, "answer": "owl"}, [1, 1]), ({"example_id": 1, "answer": "dog"}, [1, 1]))
    url = serve(first + second).url
    page.goto(f"{url}#compare")
    expect(page.locator(".tile strong")).to_have_text(["0.5 → 1", "1", "0", "0"])
    expect(page.locator(".note")).to_contain_text("no certain match: 1 problem of A and 1 of B")
    page.goto(f"{url}#prompt?from=run&step=1&mode=eval&prompt=1")
    expect(page.locator("article h3")).to_have_text(["Step 1"])
    expect(page.locator(".note")).to_contain_text("may be another problem's there: 1 step")


def test_running_ids_new_columns_and_the_models_own_answer_hide_no_problem(page, serve):
    first = evaluated(1, *(({"prompt": f"q{at}", "task_id": at, "answer": "try"}, [0]) for at in (1, 2)))
    second = evaluated(
        2, *(({"prompt": f"q{at}", "task_id": at + 2, "answer": "0", "split": "a"}, [1]) for at in (1, 2))
    )
    page.goto(f"{serve(first + second).url}#compare")
    expect(page.locator(".tile strong")).to_have_text(["0 → 1", "2", "0", "0"])


def test_each_evaluation_set_has_its_own_mean(page, serve):
    problems = [({"prompt": "a", "data_source": "easy"}, [1, 1]), ({"prompt": "b", "data_source": "hard"}, [0, 1])]
    page.goto(f"{serve(evaluated(1, *problems)).url}#step")
    expect(page.locator(".summary")).to_contain_text(["mean reward 1 ", "mean reward 0.5 "])
    page.get_by_label("Set").select_option("hard")
    expect(page.locator(".prompt .text")).to_have_text(["b"])


def test_one_equal_term_does_not_make_a_groups_rewards_equal(page, serve):
    rows = [{"step": 1, "prompt": "q", "completion": str(at), "a_reward": 1, "b_reward": at} for at in (0, 1)]
    page.goto(f"{serve(rows).url}#step")
    expect(page.locator(".summary")).to_contain_text("0 with equal rewards")


def test_a_column_that_is_not_the_score_is_neither_gained_nor_lost(page, tmp_path):
    for model, likelihood in (("lab/base", -3), ("lab/tuned", -1)):
        results = write_lm_eval(tmp_path / "evals" / model, model, {"lambada": [likelihood] * 3})
        document = json.loads(results.read_text())
        document["results"]["lambada"]["acc,none"] = math.exp(-likelihood)
        results.write_text(json.dumps(document | {"higher_is_better": {"lambada": {"acc": False}}}))
    hubpub.push_evaluations(tmp_path / "evals", to_dir=tmp_path / "dataset")
    with served(tmp_path / "dataset") as server:
        page.goto(server.url)
        page.get_by_role("link", name="Gained and lost").click()
        expect(page.locator("a.tile")).to_have_text(["3Higher", "0Lower", "0Unchanged"])


def test_an_evaluation_before_step_0_is_compared_and_a_penalty_is_no_gain(page, serve):
    rows = [row for step in (-1, 3) for row in evaluated(step, ({"rewards": {"length_penalty": step}}, [0, 1]))]
    page.goto(f"{serve(rows).url}#compare?score=rewards/length_penalty")
    expect(page.locator("h4").first).to_contain_text("step -1")
    expect(page.locator("a.tile")).to_have_text(["1Higher", "0Lower", "0Unchanged"])


def test_a_mean_says_how_many_rollouts_it_leaves_out(page, serve):
    url = serve(evaluated(1, ({}, [1, None, None])) + evaluated(2, ({}, [1, 0, 1]))).url
    page.goto(f"{url}#step?step=1")
    expect(page.locator(".summary")).to_contain_text("mean reward 1 · 2 with no score")
    page.goto(f"{url}#compare")
    expect(page.locator(".note")).to_contain_text("left out of the mean in 1 problem")


def test_a_groups_mean_is_of_all_its_runs_or_absent(page, tmp_path):
    for seed in (1, 2, 3):
        write_lines(tmp_path / f"runs/a-seed{seed}/metrics.jsonl", ({"step": at, "reward": at * seed} for at in (1, 2)))
    hubpub.push_generations(tmp_path / "runs", to_dir=tmp_path / "dataset")
    with served(tmp_path / "dataset") as server:
        page.goto(server.url)
        assert plot(page, "Reward").evaluate("plot => plot.data.at(-1).y") == [2, 4]
        page.get_by_label("a-seed3").uncheck()
        expect(plot(page, "Reward").locator(".js-line")).to_have_count(2)


def test_a_search_counts_the_prompts_whose_text_a_site_leaves_out(page, url):
    page.route(re.compile(r"/8-\w+\.json"), lambda request: request.fulfill(status=404))
    page.goto(f"{url}#step?run=good&step=8&mode=eval&text=left")
    expect(page.locator(".note")).to_have_text("Not searched, as their text is left out here: 3 prompts.")
    expect(page.locator("article")).to_have_count(0)
