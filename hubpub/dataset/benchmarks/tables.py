"""The columns and rows of the two configs of benchmark results."""

from collections.abc import Iterable, Iterator
from typing import Any

from hubpub.benchmark import PROBLEM_HASH, PROBLEM_ID, REPEAT, SAMPLE_TEXTS, SCORES
from hubpub.dataset.records import ResultRecord
from hubpub.run import MODE, STEP
from hubpub.tables import kinds as k
from hubpub.tables.batch import json_text
from hubpub.tables.schema import JSON_FIELDS, OTHER_FIELDS, Schema, stored_kinds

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
