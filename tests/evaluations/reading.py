"""Read a harness's output as a push does, without publishing it."""

import pyarrow as pa

from hubpub.metrics.problem_scores import problem_scores
from hubpub.run import Reading
from hubpub.sources.benchmarks.find import find_evaluations


def read(path):
    """The results by task, and the notes."""
    reading = Reading()
    found = [one for file in find_evaluations([path]) for one in file.harness.read(file.path, reading)]
    return {one.result.task: one for one in found}, list(reading.notes)


def sample_rows(logged):
    return [sample.row for sample in logged.samples(True)]


def reproduced(logged):
    """The metrics that can have a paired interval."""
    table = pa.Table.from_pylist(sample_rows(logged))
    return [score.metric for score in logged.result.scores if problem_scores(table, score)]
