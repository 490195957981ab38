"""The paths of the files in a dataset repo, and the rules for the ids in those paths."""

import hashlib
import re
from collections.abc import Iterable

from hubpub.benchmark import EVALUATION_SAMPLES, EVALUATIONS
from hubpub.errors import InputError
from hubpub.run import DATASET_INDEX, GENERATIONS, METRICS

INDEX = DATASET_INDEX
COMPARISON = "reward_comparison.png"
# The folder of a release's report.
REPORT = "hubpub_report/"
REPORT_RECORD = f"{REPORT}report.json"
RUNS, CHAINS, BENCHMARKS = "runs/", "chains/", "benchmarks/"
CHAIN_METRICS = "chain_metrics"
TABLES = (GENERATIONS, METRICS)
# Each config's file pattern, in the card's order. The first config that has files is the default.
CONFIGS = {
    GENERATIONS: "runs/*/generations.parquet",
    METRICS: "runs/*/metrics.parquet",
    CHAIN_METRICS: "chains/*/chain_metrics.parquet",
    EVALUATIONS: "benchmarks/*/evaluations.parquet",
    EVALUATION_SAMPLES: "benchmarks/*/evaluation_samples.parquet",
}
# The generations' pattern while some run has shards.
ALL_GENERATIONS = "runs/*/generations*.parquet"
ONLY_SHARDS = f"runs/*/generations-{'[0-9]' * 5}.parquet"
MAX_NAME_BYTES = 200
_SHARD, _LIKE_GENERATIONS, _TABLE = (
    re.compile("|".join(globs).replace(".", r"\.").replace("*", "[^/]*"))
    for globs in ([ONLY_SHARDS], [ALL_GENERATIONS], CONFIGS.values())
)
_SUMMARY = re.compile(r"runs/[^/]+/run_summary\.json")
_RESULTS = re.compile(r"benchmarks/[^/]+-[0-9a-f]{8}/evaluations\.json")
_SET_ASIDE = re.compile(r"benchmarks/[^/]+/(evaluations|evaluation_samples)\.[0-9a-f]{8}\.parquet")
_RUN_LOG = re.compile(r"runs/[^/]+/(metrics|generations|all_generations)\.(parquet|jsonl|jsonl\.gz)")
# The viewer cuts a data file's path at `@`, and unquotes `%`.
_SPELLED_OUT = {"@": "-at-", "%": "-pct-"}
_HASH_DIGITS = 8
_LONGEST_MODEL_NAME = 80


def is_safe(name: str) -> bool:
    """Whether the viewer can take this id or path as it is."""
    return not any(character in name for character in _SPELLED_OUT)


def folder_name(name: str) -> str:
    """The folder of a run or chain id. Part of the format: published repos depend on every detail."""
    if is_safe(name):
        return name
    encoded = name.encode(errors="replace")
    spelled = encoded.decode().translate(str.maketrans(_SPELLED_OUT)).rstrip("-")
    # The hash keeps apart ids that are spelled or cut alike, also where file names ignore case.
    suffix = f"-{hashlib.sha256(encoded).hexdigest()[:_HASH_DIGITS]}"
    return spelled.encode()[: MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix


def run_folder(run_id: str) -> str:
    return RUNS + folder_name(run_id)


def run_file(run_id: str, name: str) -> str:
    return f"{run_folder(run_id)}/{name}"


def table_path(run_id: str, table: str, shard: int | None = None) -> str:
    return run_file(run_id, f"{table}.parquet" if shard is None else f"{table}-{shard:05}.parquet")


def summary_path(run_id: str) -> str:
    return run_file(run_id, "run_summary.json")


def chain_metrics_path(chain_id: str) -> str:
    return f"{CHAINS}{folder_name(chain_id)}/chain_metrics.parquet"


def curves_path(chain_id: str) -> str:
    return f"{CHAINS}{folder_name(chain_id)}/chain_reward_curves.png"


def model_folder(model: str, *facts: object) -> str:
    """The folder of an evaluated model. The facts tell it from others of its name. Part of the format."""
    words = "-".join(re.findall(r"[A-Za-z0-9]+", model))[-_LONGEST_MODEL_NAME:].strip("-") or "model"
    return f"{words}-{hashlib.sha256(ascii([model, *facts]).encode()).hexdigest()[:_HASH_DIGITS]}"


def results_path(folder: str) -> str:
    return f"{BENCHMARKS}{folder}/{EVALUATIONS}.json"


def scores_path(folder: str) -> str:
    return f"{BENCHMARKS}{folder}/{EVALUATIONS}.parquet"


def samples_path(folder: str) -> str:
    return f"{BENCHMARKS}{folder}/{EVALUATION_SAMPLES}.parquet"


def model_files(folder: str) -> set[str]:
    return {results_path(folder), scores_path(folder), samples_path(folder)}


def set_aside_path(path: str, sha256: str) -> str:
    """Where `doctor` keeps a table that it cannot adopt."""
    return f"{path.removesuffix('.parquet')}.{sha256[:_HASH_DIGITS]}.parquet"


def is_set_aside(path: str) -> bool:
    return bool(_SET_ASIDE.fullmatch(path))


def is_benchmark_table(path: str) -> bool:
    return is_in_benchmarks(path) and is_data_file(path)


def is_results(path: str) -> bool:
    return bool(_RESULTS.fullmatch(path))


def is_in_benchmarks(path: str) -> bool:
    return path.startswith(BENCHMARKS)


def is_data_file(path: str) -> bool:
    """Whether one of our configs would load this file."""
    return bool(_TABLE.fullmatch(path)) or is_shard(path)


def is_shard(path: str) -> bool:
    return bool(_SHARD.fullmatch(path))


def is_lookalike(path: str) -> bool:
    """Whether this is an owner's file, such as `generations_old.parquet`, that `ALL_GENERATIONS` would load."""
    return bool(_LIKE_GENERATIONS.fullmatch(path)) and not is_data_file(path)


def is_summary(path: str) -> bool:
    return bool(_SUMMARY.fullmatch(path))


def is_run_log(path: str) -> bool:
    """Whether the file holds a run's rows, in any form that `doctor` can adopt."""
    return bool(_RUN_LOG.fullmatch(path)) or is_shard(path)


def is_in_runs(path: str) -> bool:
    return path.startswith(RUNS)


def is_in_report(path: str) -> bool:
    return path.startswith(REPORT)


def is_in_chains(path: str) -> bool:
    return path.startswith(CHAINS)


def is_of_run(path: str, run_id: str) -> bool:
    return path.startswith(run_file(run_id, ""))


def table_files(paths: Iterable[str], run_id: str, table: str) -> list[str]:
    """Those of the paths that a run's table would load, in order."""
    return sorted(path for path in paths if is_of_run(path, run_id) and is_data_file(path) and table_of(path) == table)


def folder_of(path: str) -> str:
    """The name of the run's or chain's folder that holds this file. Only the records tell its id."""
    return path.split("/")[1]


def table_of(path: str) -> str:
    """The config of a data file."""
    return GENERATIONS if is_shard(path) else path.rpartition("/")[2].removesuffix(".parquet")


def name_fault(name: str) -> str | None:
    """Why a run or chain id is unsafe as a folder name: `datasets` finds folders by glob and opens URLs."""
    if name.startswith((".", "__")):
        return "starts with . or __, and the Hub's file patterns skip such folders"
    if not name.isprintable() or re.search(r"[/\\*?\[\]]|::", name):
        return "has a control character, or one of / \\ * ? [ ] ::"
    if re.search(r"\$[A-Z_{]", name):
        return "looks like an environment variable, which `datasets` would expand"
    if not name or name != name.strip() or name.endswith("."):
        return "is empty, or has a space or a dot at an end"
    return f"is longer than {MAX_NAME_BYTES} bytes" if len(name.encode()) > MAX_NAME_BYTES else None


def check_name(name: str, what: str, flag: str) -> None:
    if fault := name_fault(name):
        raise InputError(f"The {what} {name[:MAX_NAME_BYTES]!r} {fault}. Give another with {flag}.")


def check_case(name: str, others: Iterable[str], flag: str) -> None:
    """Refuse an id that would share its folder with another."""
    folder = folder_name(name).casefold()
    for other in others:
        if other == name or folder_name(other).casefold() != folder:
            continue
        if is_safe(name) and is_safe(other):
            clash = f"differs from {other} only by case, so they would share a folder on macOS and Windows"
        else:
            clash = f"would share the folder {folder_name(other)} with {other}"
        raise InputError(f"The id {name} {clash}. Give another with {flag}.")
