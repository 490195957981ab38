"""The trainer that docs/contributing.md adds works with its one registry line, for logs and checkpoints alike."""

import hubpub
from hubpub.sources import registry
from tests.checkpoints.models import BASE, copy
from tests.folders import write, write_lines
from tests.project.test_docs import ROOT, blocks


def test_the_worked_example(tmp_path, monkeypatch):
    ((_, code),) = blocks(ROOT / "docs/contributing.md", "python")
    module = {}
    exec(code, module)
    monkeypatch.setattr(registry, "READERS", (module["Acme"](), *registry.READERS))
    run = tmp_path / "outputs/first"
    write_lines(run / "acme_log.jsonl", [{"update": step, "reward": step / 10} for step in (1, 2)])
    write(copy(BASE, run / "update_1") / "DONE", "")
    copy(BASE, run / "update_2")

    hubpub.init(tmp_path / "outputs", config=tmp_path / "hubpub.toml")
    items = hubpub.sync(tmp_path / "hubpub.toml").items
    assert [(item.path, item.status) for item in items] == [
        ("runs/first", "published"),
        ("first/global_step_1", "published"),
        (None, "skipped"),
    ]
    rows = hubpub.read_rows(tmp_path / "published/generations", "metrics")
    assert [(row["global_step"], row["reward"]) for row in rows] == [(1, 0.1), (2, 0.2)]
