"""A plain run folder: `metrics.jsonl`, `generations.jsonl`, and the JSON files beside them."""

import re
from pathlib import Path

from hubpub.errors import InputError
from hubpub.run import JsonLines, Lineage, Reading, Row, Run, Source
from hubpub.text_files import read_json

FORMAT = "plain"
LOOKS_FOR = "metrics.jsonl, generations.jsonl or all_generations.jsonl (each may be gzipped)"
_METRICS = ("metrics.jsonl", "metrics.jsonl.gz")
_GENERATIONS = ("all_generations.jsonl", "all_generations.jsonl.gz", "generations.jsonl", "generations.jsonl.gz")
_SIDE_FILES = ("lineage.json", "run_summary.json", "reward_state.json")


def detect(folder: Path) -> Source | None:
    metrics, generations = _present(folder, _METRICS), _present(folder, _GENERATIONS)
    if not metrics and not generations:
        return None

    def read(reading: Reading) -> Run:
        lineage, summary, reward_state = (_side_file(folder / name) for name in _SIDE_FILES)
        facts = {**(summary or {}), **(lineage or {})}
        return Run(
            metrics=_first(metrics, reading),
            generations=_first(generations, reading),
            lineage=_lineage(lineage or {}, folder / "lineage.json"),
            source_model=next(
                (facts[key] for key in ("source_model", "base_model") if type(facts.get(key)) is str), None
            ),
            summary=summary or {},
            reward_state=reward_state,
        )

    return Source(FORMAT, folder, folder.resolve().name, metrics + generations + _present(folder, _SIDE_FILES), read)


def _present(folder: Path, names: tuple[str, ...]) -> list[Path]:
    return [folder / name for name in names if (folder / name).is_file()]


def _first(logs: list[Path], reading: Reading) -> list[JsonLines]:
    logs = [log for log in logs if log.stat().st_size]
    for other in logs[1:]:
        reading.note(f"{other} is not published: {logs[0].name} beside it holds the same table, and comes first.")
    return [JsonLines(log) for log in logs[:1]]


def _side_file(path: Path) -> Row | None:
    if not path.is_file() or not path.stat().st_size:
        return None
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f"{path}: it is not a JSON object. Mend or remove the file.")
    return content


def _lineage(facts: Row, path: Path) -> Lineage:
    checkpoint = facts.get("resume_from_checkpoint") or facts.get("resume_checkpoint") or ""
    step_in_name = re.search(r"(?:checkpoint-|step_?)(\d+)/?$", str(checkpoint))
    steps = (facts.get(key) for key in ("resume_step", "resumed_from_step", "resume_global_step", "parent_step"))
    step = next((step for step in steps if step is not None), step_in_name and step_in_name[1])
    try:
        return Lineage.from_logged({**facts, "resume_step": step})
    except ValueError as error:
        raise InputError(f"{path}: {error}. Mend the file.") from None
