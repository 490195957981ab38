"""The paths of the files in a dataset repo, and the rules for the ids in those paths."""

import re
from collections.abc import Iterable

from hubpub.errors import InputError
from hubpub.run import DATASET_INDEX, GENERATIONS, METRICS

FORMAT_VERSION = 1
INDEX = DATASET_INDEX
RUNS = "runs/"
CHAIN_METRICS = "chain_metrics"
TABLES = (GENERATIONS, METRICS)
# Each config's file pattern, in the card's order. The first config that has files is the default.
CONFIGS = {
    GENERATIONS: "runs/*/generations.parquet",
    METRICS: "runs/*/metrics.parquet",
    CHAIN_METRICS: "chains/*/chain_metrics.parquet",
}
MAX_NAME_BYTES = 200
_DATA_FILE = re.compile("|".join(re.escape(pattern).replace(r"\*", "[^/]+") for pattern in CONFIGS.values()))
_SUMMARY = re.compile(r"runs/([^/]+)/run_summary\.json")


def run_prefix(run_id: str) -> str:
    return f"{RUNS}{run_id}/"


def table_path(run_id: str, table: str) -> str:
    return f"{run_prefix(run_id)}{table}.parquet"


def summary_path(run_id: str) -> str:
    return f"{run_prefix(run_id)}run_summary.json"


def chain_metrics_path(chain_id: str) -> str:
    return f"chains/{chain_id}/chain_metrics.parquet"


def curves_path(chain_id: str) -> str:
    return f"chains/{chain_id}/chain_reward_curves.png"


def is_data_file(path: str) -> bool:
    """Whether one of our configs would load this file."""
    return bool(_DATA_FILE.fullmatch(path))


def summarised_run(path: str) -> str | None:
    match = _SUMMARY.fullmatch(path)
    return match[1] if match else None


def check_name(name: str, what: str, flag: str) -> None:
    """Refuse a run or chain id that is unsafe as a folder name: `datasets` finds folders by glob and opens URLs."""
    if name.startswith((".", "__")):
        fault = "starts with . or __, and the Hub's file patterns skip such folders"
    elif not name.isprintable() or re.search(r"[/\\*?\[\]]|::", name):
        fault = "has a control character, or one of / \\ * ? [ ] ::"
    elif re.search(r"\$[A-Z_{]", name):
        fault = "looks like an environment variable, which `datasets` would expand"
    elif not name or name != name.strip() or name.endswith("."):
        fault = "is empty, or has a space or a dot at an end"
    elif len(name.encode()) > MAX_NAME_BYTES:
        fault = f"is longer than {MAX_NAME_BYTES} bytes"
    else:
        return
    raise InputError(f"The {what} {name[:MAX_NAME_BYTES]!r} {fault}. Give another with {flag}.")


def check_case(name: str, others: Iterable[str], flag: str) -> None:
    for other in others:
        if other != name and other.casefold() == name.casefold():
            raise InputError(
                f"The id {name} differs from {other} only by case, so they would share a folder on macOS and Windows. "
                f"Give another with {flag}."
            )
