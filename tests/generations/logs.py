"""Writing run folders, and reading back what was published."""

import json

import hubpub
from tests.folders import write_lines as write_log


def write_run(folder, metrics=None, generations=None, **side_files):
    for name, rows in (("metrics", metrics), ("generations", generations)):
        if rows is not None:
            write_log(folder / f"{name}.jsonl", rows)
    for name, content in side_files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def train(steps, **fields):
    return [{"step": step, "mode": "train", "reward": step / 100, **fields} for step in steps]


def completions(steps, each=1, **fields):
    return [
        {"step": step, "mode": "train", "prompt": f"q{step}", "completion": f"a{step}.{n}", "reward": n / 4, **fields}
        for step in steps
        for n in range(each)
    ]


def column(folder, config, *names):
    rows = hubpub.read_rows(folder, config)
    return [row.get(names[0]) if len(names) == 1 else tuple(map(row.get, names)) for row in rows]


def summary(folder, run_id):
    return json.loads((folder / "runs" / run_id / "run_summary.json").read_text())


def same(want, got):
    """Equal as JSON values: NaN is NaN, and true is not 1."""
    if isinstance(want, dict):
        return isinstance(got, dict) and want.keys() == got.keys() and all(same(want[key], got[key]) for key in want)
    if isinstance(want, list):
        return isinstance(got, list) and len(want) == len(got) and all(map(same, want, got))
    return isinstance(want, bool) == isinstance(got, bool) and (want == got or (want != want and got != got))


def holds(row, name, want):
    """Whether the row has the value, whole or spread into `name/key` columns."""
    if same(want, row.get(name)):
        return True
    return isinstance(want, dict) and bool(want) and all(holds(row, f"{name}/{k}", v) for k, v in want.items())
