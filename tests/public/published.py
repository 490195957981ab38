"""All that a reader of a repo can see."""

import pyarrow.parquet as pq

from tests.folders import contents


def published_text(folder):
    """Every path and byte, and the rows of every table, since those are compressed."""
    files = [f"{path}\n{data.decode(errors='replace')}" for path, data in contents(folder).items()]
    return "\n".join([*files, *(repr(pq.read_table(path).to_pylist()) for path in folder.rglob("*.parquet"))])
