"""The explorer in a browser, on the benchmark's log in the loopback Hub."""

import os
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scripts.benchmarks.bench import Bench, Goal, require
from scripts.benchmarks.make_run import EVAL_EVERY, GROUP, ROWS_PER_STEP
from scripts.benchmarks.measure import run
from tests.browser import CHROMIUM, chromium
from tests.loopback import Hub


def explore(bench: Bench) -> Iterator[Goal]:
    if not CHROMIUM:
        print("  skipped: it needs chromium on the PATH")
        return
    with bench.hub() as (hub, variables), chromium() as browser:
        run(bench.hubpub("push-generations", bench.log("clean"), "--repo-id", "lab/large", **variables))
        visits = [_visit(bench, hub, variables, browser) for _ in range(bench.rounds)]
    figures = {name: statistics.median(visit[name] for visit in visits) for name in visits[0]}
    print("".join(f"  {name}: {figure:.2f}\n" for name, figure in figures.items()), end="")
    yield Goal("Explorer, from opening the page to its first curve", 1000 * figures["curves, s"], 2000, " ms")
    yield Goal("Explorer, the slowest of five steps", 1000 * figures["step, s"], 1000, " ms")
    yield Goal("Explorer, the most fetched for a step", figures["step, MB"], 15, " MB")
    yield Goal("Explorer, the server's peak memory", figures["memory, MB"], 500, " MB")


def _visit(bench: Bench, hub: Hub, variables: dict[str, str], browser: Any) -> dict[str, float]:
    """With a new server and a new page: the curves, five steps, a prompt and a comparison."""
    command, page = bench.hubpub("explore", "--repo-id", "lab/large", **variables), browser.new_page()
    environment = {**os.environ, **command.environment}

    def shown(address: str, selector: str) -> tuple[float, float]:
        hub.forget_requests()
        started = time.perf_counter()
        page.goto(address)
        page.wait_for_function(f"() => document.querySelector({selector!r})", timeout=300_000)
        seconds = time.perf_counter() - started
        page.wait_for_selector("#status:empty", state="attached")
        return seconds, sum(request.sent for request in hub.requests) / 1e6

    started = time.perf_counter()
    with subprocess.Popen(command.arguments, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            figures = {"start, s": time.perf_counter() - started, "curves, s": shown(url, ".plot .js-line")[0]}
            last, steps = bench.rows // ROWS_PER_STEP, []
            for step in (last // 2, 1, last // 4, last // 3, last):
                page.evaluate("() => document.querySelector('main').replaceChildren()")
                steps.append(shown(f"{url}#step?step={step}", ".rollout"))
                prompts = sum(map(int, re.findall(r"(\d+) prompts", page.inner_text("main"))))
                require(prompts == ROWS_PER_STEP // GROUP, f"step {step} shows {prompts} prompts")
            figures |= {"step, s": max(one[0] for one in steps), "step, MB": max(one[1] for one in steps)}
            follow = page.locator(".follow").first.get_attribute("href")
            figures["prompt, s"], figures["prompt, MB"] = shown(url + follow, ".chart")
            figures["comparison, s"] = shown(f"{url}#compare?astep={EVAL_EVERY}", "#step-b")[0]
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
            return figures | {"memory, MB": int(peak[1]) * 1024 / 1e6}
        finally:
            server.terminate()
            page.close()
