"""The page in a real browser."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

import hubpub
from tests.browser import CHROMIUM, chromium
from tests.explorer.served import SCORES, image_url, served, write_learning_run

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the explorer's page is tested only with `chromium` on the PATH")
expect.set_options(timeout=30_000)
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
    assert faults == []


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
