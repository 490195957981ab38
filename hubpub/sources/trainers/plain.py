"""A plain run folder: `metrics.jsonl` and `generations.jsonl`, published under their own column names."""

from pathlib import Path

from hubpub.run import JsonLines, Reading, Run
from hubpub.sources.claims import Kind, RunFiles

FORMAT = "plain"
LOOKS_FOR = "metrics.jsonl, generations.jsonl or all_generations.jsonl (each may be gzipped)"
KINDS = (Kind.PLAIN,)
_METRICS = ("metrics.jsonl", "metrics.jsonl.gz")
_GENERATIONS = ("all_generations.jsonl", "all_generations.jsonl.gz", "generations.jsonl", "generations.jsonl.gz")


def recognise(path: Path, is_named: bool) -> Kind | None:
    return Kind.PLAIN if path.name in _METRICS + _GENERATIONS else None


def assume(path: Path) -> Kind:
    return Kind.TABLE


def inputs(files: RunFiles) -> list[Path]:
    return files.of(*KINDS)


def read(files: RunFiles, reading: Reading) -> Run:
    return Run(metrics=_first(files, _METRICS, reading), generations=_first(files, _GENERATIONS, reading))


def _first(files: RunFiles, names: tuple[str, ...], reading: Reading) -> list[JsonLines]:
    logs = [log for name in names for log in files.of(Kind.PLAIN) if log.name == name and log.stat().st_size]
    for other in logs[1:]:
        reading.note(f"{other} is not published: {logs[0].name} beside it holds the same table, and comes first.")
    return [JsonLines(log) for log in logs[:1]]
