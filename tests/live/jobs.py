"""A scheduled job that has no cache at any pass, and the logs that it follows."""

import json
import os
import shutil
import time

import hubpub
from tests.folders import contents, write
from tests.generations.logs import completions, summary
from tests.sync.jobs import table


class Job:
    def __init__(self, home):
        self.home, self.run, self.out = home, home / "outputs/run", home / "generations"
        self.keys = {}

    def sync(self, *, keeps_cache=False, dry_run=False):
        if not keeps_cache:
            shutil.rmtree(os.environ["HUBPUB_CACHE"], ignore_errors=True)
        return hubpub.sync(self.config(), dry_run=dry_run)

    def config(self):
        return write(self.home / "sync.toml", table("generations", **self.keys))

    def step(self, **options):
        """A pass that must succeed. Returns what it changed."""
        result = self.sync(**options)
        assert result.exit_code == 0, result.items
        return result.targets[0]

    def files(self, run_id="run"):
        return sorted(path.name for path in (self.out / "runs" / run_id).glob("generations*"))

    def tables(self):
        return {path: data for path, data in contents(self.out).items() if "/generations" in path}

    def age(self, hours=5):
        moment = time.time() - hours * 3600
        for path in (self.home / "outputs").rglob("*"):
            os.utime(path, (moment, moment))

    def assert_as_pushed(self, run_id="run"):
        """Compare with a folder that `push_generations` updates, which reads everything each time."""
        pushed = self.home / "pushed"
        hubpub.push_generations(self.home / "outputs", to_dir=pushed, **self.keys)
        assert rows(self.out) == rows(pushed)
        ours, theirs = summary(self.out, run_id), summary(pushed, run_id)
        facts = ("rows", "first_step", "last_step", "skipped_lines", "lineage_in_rows", "parent_run_id")
        assert [ours[key] for key in facts] == [theirs[key] for key in facts]
        assert rounded(ours["reward"]) == rounded(theirs["reward"])
        assert hubpub.verify(self.out).ok


def rows(folder):
    """As text, so that NaN equals NaN and 12 differs from 12.0."""
    return list(map(repr, hubpub.read_rows(folder)))


def rounded(value):
    """A mean depends on the order of its additions, and so on where the row groups end."""
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 9))


def append(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(content if isinstance(content, bytes) else as_lines(content))


def as_lines(logged):
    return "".join(json.dumps(row) + "\n" for row in logged).encode()


def grow(job, *spans, each=2, **fields):
    """Log each span of steps to a plain run, with a pass after it. Returns the last pass's changes."""
    for steps in spans:
        append(job.run / "generations.jsonl", completions(steps, each, **fields))
        changes = job.step()
    return changes
