"""Write runs to explore, and ask a served explorer as its page would."""

import io
import json
from base64 import b64encode
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

from PIL import Image

import hubpub
from tests.folders import write_lines

# By step, the rewards of each problem's two rollouts.
SCORES = {
    0: {"one": [0, 0], "two": [1, 1], "three": [0, 1]},
    4: {"one": [1, 0], "two": [1, 1], "three": [0, 1]},
    8: {"one": [1, 1], "two": [1, 0], "three": [1, 0]},
}


def write_learning_run(folder, scores=SCORES, **fields):
    rows = [
        {"step": step, "mode": "eval", "prompt": f"Spell {word}", "completion": f"{word} at {step}{'!' * at}"}
        | {"reward": reward, "rewards": {"format": 0.5}, "ground_truth": word.upper(), **fields}
        for step, problems in scores.items()
        for word, rewards in problems.items()
        for at, reward in enumerate(rewards)
    ]
    rows += (
        {"step": step, "mode": "train", "prompt": f"Count to {step}", "completion": text, "reward": reward}
        for step in range(1, max(scores) + 1)
        for text, reward in (("short", 0), ("rather long", step / 8))
    )
    write_lines(folder / "generations.jsonl", rows)
    metrics = [
        {"step": step, "reward": step / 16, "kl": 0.1, "grad_norm": 9 - step} for step in range(1, max(scores) + 1)
    ]
    metrics += ({"step": step, "eval_reward": sum(map(sum, one.values())) / 6} for step, one in scores.items())
    write_lines(folder / "metrics.jsonl", sorted(metrics, key=lambda row: row["step"]))
    return folder


def image_url(colour, size=(40, 30)):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), "PNG")
    return "data:image/png;base64," + b64encode(file.getvalue()).decode()


class Served:
    def __init__(self, url):
        self.url = url

    def ask(self, path, method="GET", **headers):
        url = urlsplit(self.url)
        with closing(HTTPConnection(url.netloc)) as connection:
            connection.request(method, path if path.startswith("/") else url.path + path, headers=headers)
            reply = connection.getresponse()
            return reply.status, reply.headers, reply.read()

    def read(self, path):
        status, _, body = self.ask(f"data/{path}")
        assert status == 200, body
        return json.loads(body, parse_constant=lambda constant: 1 / 0)

    def key(self, run=None):
        runs = (one for group in self.read("overview.json")["groups"] for one in group["runs"])
        return next(one["key"] for one in runs if run in (None, one["id"]))

    def section(self, step, mode, run=None):
        """Each of its groups has its transcript too."""
        key = self.key(run)
        (section,) = [one for one in self.read(f"{key}/{step}.json")["sections"] if one["mode"] == mode]
        for group in section["groups"]:
            group |= self.read(f"{key}/{step}-{group['part'][0]}.json")[group["part"][1]]
        return section


@contextmanager
def served(folder=None, **options):
    with closing(hubpub.explore(folder, **options)) as explorer:
        yield Served(explorer.url)
