"""The columns and rows of the two configs of benchmark results."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from hubpub.benchmark import PROBLEM_HASH, PROBLEM_ID, REPEAT, SAMPLE_TEXTS, SCORES
from hubpub.dataset.benchmarks.records import ResultRecord
from hubpub.run import MODE, STEP
from hubpub.tables import kinds as k
from hubpub.tables.batch import json_text
from hubpub.tables.schema import FIXED, JSON_FIELDS, OTHER_FIELDS, Schema, stored_kinds

_WHOSE = {"model": k.TEXT, "run_id": k.TEXT, STEP: k.INT, "task": k.TEXT}
_WHICH = {"revision": k.TEXT, "evaluation_id": k.TEXT}
SCORES_SCHEMA = Schema(
    {
        **_WHOSE,
        **{"metric": k.TEXT, "value": k.FLOAT, "stderr": k.FLOAT, "problems": k.INT, "partial": k.BOOL},
        **{"higher_is_better": k.BOOL, "shots": k.INT, "repeats": k.INT, "seed": k.INT, "sampling": k.TEXT},
        **{"task_version": k.TEXT, "harness": k.TEXT, "harness_version": k.TEXT, "evaluated_at": k.TEXT},
        **_WHICH,
    }
)
_DROPPABLE = ("stderr", "seed", "sampling", "harness_version", "evaluated_at")
# They say which result it is, and with which others it may be compared.
NEVER_DROPPED = tuple(name for name in SCORES_SCHEMA.kinds if name not in _DROPPABLE)


def droppable_fields(record: ResultRecord) -> set[str]:
    result, sampled = record.result, record.samples.kinds.keys() - FIXED.keys() if record.samples else ()
    return {*sampled, *(score.metric for score in result.scores), *(f"sampling/{key}" for key in result.sampling)}


def samples_schema(records: Iterable[ResultRecord]) -> Schema | None:
    """None if no result has samples."""
    if not (logged := [record.samples.kinds for record in records if record.samples]):
        return None
    kinds = stored_kinds(logged, all_numbers_are_floats=False)
    scores = sorted(name for name in kinds if name.startswith(SCORES))
    own = {name: kinds[name] for name in (PROBLEM_ID, REPEAT, *scores, *SAMPLE_TEXTS, PROBLEM_HASH) if name in kinds}
    return Schema({**_WHOSE, **own, **_WHICH, MODE: k.TEXT, JSON_FIELDS: k.TEXT, OTHER_FIELDS: k.TEXT})


def identity_columns(record: ResultRecord) -> dict[str, Any]:
    values = record.model, record.run_id, record.step, record.result.task, record.revision, record.id
    return dict(zip((*_WHOSE, *_WHICH), values, strict=True))


def scores_table(records: Iterable[ResultRecord]) -> pa.Table:
    return pa.Table.from_pylist([row for record in records for row in score_rows(record)], SCORES_SCHEMA.arrow)


def score_rows(record: ResultRecord) -> Iterator[dict[str, Any]]:
    result = record.result
    facts = {name: getattr(result, name) for name in result.__struct_fields__ if name in SCORES_SCHEMA.kinds}
    facts |= {"partial": result.is_partial, "sampling": json_text(result.sampling) if result.sampling else None}
    for score in result.scores:
        yield {
            **facts,
            **identity_columns(record),
            "metric": score.metric,
            "value": float(score.value),
            "stderr": None if score.stderr is None else float(score.stderr),
            "higher_is_better": score.higher_is_better,
        }
