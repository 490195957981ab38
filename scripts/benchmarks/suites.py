"""Each suite runs its commands and yields its goals."""

import importlib.util
import itertools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from scripts.benchmarks.bench import Bench, Goal, require
from scripts.benchmarks.explorer import explore
from scripts.benchmarks.growing import replay
from scripts.benchmarks.measure import BIN, Command, alternate, remove, run
from tests.folders import contents
from tests.loopback import Hub

PEERS = {
    "polars": "import polars; polars.scan_ndjson(log, infer_schema_length=None).sink_parquet(out, compression='zstd')",
    "DuckDB": "import duckdb; duckdb.read_json(log, sample_size=-1).write_parquet(out, compression='zstd')",
    "pyarrow": "from pyarrow import json, parquet; parquet.write_table(json.read_json(log), out, compression='zstd')",
}
OTHER_RUNS = 200
PASSES = 40
METRICS_STEPS = 50_000
SHOWN_RUNS = (100, 1000)
# For each shape: the path to push, the files that the peers convert, and the rows in them.
SHAPES = {
    "trl": (".", "completions/*.parquet", 320_000),
    "trl_long": (".", "completions/*.parquet", 20_480),
    "swift": (".", "**/completions.jsonl", 320_000),
    "verl": (".", "*_data/*.jsonl", 337_920),
    "agentic": (".", "generations.jsonl", 24_000),
    "csv_table": ("generations.csv", "generations.csv", 320_000),
    "logprobs": ("generations.parquet", "generations.parquet", 4096),
}
# How polars and DuckDB read each kind of file.
READERS = {
    ".parquet": ("scan_parquet(log)", "read_parquet(log)"),
    ".csv": ("scan_csv(log)", "read_csv(log)"),
    ".jsonl": ("scan_ndjson(log, infer_schema_length=None)", "read_json(log, sample_size=-1, union_by_name=True)"),
}


def peer(code: str, log: Path, out: Path) -> Command:
    return Command([sys.executable, "-c", f"import sys; _, log, out = sys.argv; {code}", log, out], lambda: remove(out))


def convert(bench: Bench) -> Iterator[Goal]:
    clean, messy = bench.log("clean"), bench.log("messy", "--messy")
    shuffled = bench.made("shuffled", "inputs", "shuffled", "{}", clean)
    outputs = {name: bench.folder / f"{name}.parquet" for name in PEERS}
    peers = {name: peer(code, clean / "generations.jsonl", outputs[name]) for name, code in PEERS.items()}
    ours = {"messy": bench.to_dir(messy), "shuffled": bench.to_dir(shuffled), "clean": bench.to_dir(clean)}
    figures = alternate(peers | ours | {"again": bench.to_dir(clean, lambda: None)}, bench.rounds)
    fastest = min(figures[name].seconds for name in PEERS)
    published = bench.folder / "out/runs/clean/generations.parquet"
    for table in (published, *outputs.values()):
        require(pq.read_metadata(table).num_rows == bench.rows, f"{table} does not hold every row")
    size = published.stat().st_size
    smallest = min(path.stat().st_size for path in outputs.values())
    print(f"  Parquet: ours {size / 1e6:.0f} MB, the smallest peer's {smallest / 1e6:.0f} MB")
    remove(*outputs.values())

    engine = min(figures[name].seconds for name in ("polars", "DuckDB"))
    yield Goal("Clean log, against the faster of polars and DuckDB", figures["clean"].seconds / engine, 0.9)
    yield Goal("Messy log, against the fastest peer on the clean one", figures["messy"].seconds / fastest, 1.5)
    yield from (Goal(f"Peak memory, {name} log", figures[name].megabytes, 700, " MB") for name in ours)
    yield Goal("Parquet size, against the smallest peer's", size / smallest, 1.2)
    yield Goal("Unchanged push, against the first", figures["again"].seconds / figures["clean"].seconds, 0.15)


def shapes(bench: Bench) -> Iterator[Goal]:
    for shape, (pushed, pattern, rows) in SHAPES.items():
        folder, out = bench.made(shape, "shapes", shape, "{}"), bench.folder / "peer.parquet"
        polars, duckdb = READERS[Path(pattern).suffix]
        codes = {
            "polars": f"import polars; polars.{polars}.sink_parquet(out, compression='zstd')",
            "DuckDB": f"import duckdb; duckdb.{duckdb}.write_parquet(out, compression='zstd')",
        }
        commands = {f"{shape}, {name}": peer(code, folder / pattern, out) for name, code in codes.items()}
        *theirs, ours = alternate(commands | {shape: bench.to_dir(folder / pushed)}, bench.rounds).values()
        (published,) = bench.folder.glob("out/runs/*/generations.parquet")
        require(pq.read_metadata(published).num_rows == rows, f"{published} does not hold every row")
        remove(out)
        yield Goal(f"`{shape}`, against the faster peer", ours.seconds / min(one.seconds for one in theirs), 1.5)
        yield Goal(f"`{shape}`, peak memory", ours.megabytes, 700, " MB")


def scale(bench: Bench) -> Iterator[Goal]:
    clean = bench.log("clean")
    tenfold = bench.made("tenfold", "inputs", "tenfold", "{}", clean)
    figures = alternate({"clean": bench.to_dir(clean), "tenfold": bench.to_dir(tenfold)}, bench.rounds)
    yield Goal("Ten times the rows, time", figures["tenfold"].seconds / figures["clean"].seconds, 11)
    yield Goal("Ten times the rows, peak memory", figures["tenfold"].megabytes, 1000, " MB")


def growth(bench: Bench) -> Iterator[Goal]:
    live = bench.folder / "live"
    remove(live)
    live.mkdir()
    with bench.hub(xet=True) as (hub, variables), (bench.log("clean") / "generations.jsonl").open("rb") as lines:
        for name, rows in (("first push", bench.rows * 100 // 101), ("grown by 1%", None)):
            with (live / "generations.jsonl").open("ab") as log:
                log.writelines(itertools.islice(lines, rows))
            before = hub.xet.new_bytes
            print(f"  {name}: {run(bench.hubpub('push-generations', live, '--repo-id', 'lab/live', **variables))}")
            require(hub.xet.new_bytes > before, "the push sent nothing over Xet")
        size = hub.repo("lab/live").at().files["runs/live/generations.parquet"].size
        yield Goal("Grown by 1%, new Xet chunks", 100 * (hub.xet.new_bytes - before) / size, 10, "%")
    remove(live)


def live(bench: Bench) -> Iterator[Goal]:
    folder, out, config = bench.folder / "live", bench.folder / "out", bench.folder / "live.toml"
    runs = {
        "plain": bench.log("clean"),
        "TRL": bench.made("trl-1gb", "shapes", "trl", "{}", 12_500),
        "verl": bench.made("verl-1gb", "shapes", "verl", "{}", 3000),
    }
    config.write_text('[[generations]]\npaths = "live"\nto_dir = "out"\n')
    for name, finished in runs.items():

        def start(finished: Path = finished) -> None:
            remove(folder, out, bench.folder / "cache")
            replay(finished, folder, 100 / 101)

        def add(finished: Path = finished) -> None:
            remove(bench.folder / "cache")
            replay(finished, folder, 1)

        commands = {f"{name}, first pass": start, f"{name}, grown by 1%": add}
        passes = {label: bench.hubpub("sync", config, prepare=prepare) for label, prepare in commands.items()}
        first, grown = alternate(passes, bench.rounds).values()
        require(len(list(out.glob("runs/live/generations-*"))) > 2, "the pass added no file")
        yield Goal(f"A pass that adds 1% to a {name} run, against the first", grown.seconds / first.seconds, 0.3)
    remove(folder)


def metrics(bench: Bench) -> Iterator[Goal]:
    folder, out, config = bench.folder / "live", bench.folder / "out", bench.folder / "live.toml"
    config.write_text('[[generations]]\npaths = "live"\nto_dir = "out"\n')

    def require_steps(steps: int) -> None:
        for table in ("runs/live/metrics.parquet", "chains/live/chain_metrics.parquet"):
            require(pq.read_metadata(out / table).num_rows == steps, f"{table} does not hold {steps:,} steps")

    finished = bench.made("metrics-plain", "metrics", "plain", "{}", METRICS_STEPS)

    def start() -> None:
        remove(folder, out, bench.folder / "cache")
        # This ends within the last line.
        replay(finished, folder, 1 - 0.5 / METRICS_STEPS)

    def add() -> None:
        require_steps(METRICS_STEPS - 1)
        remove(bench.folder / "cache")
        replay(finished, folder, 1)

    commands = {"first pass": start, "one more step": add}
    passes = {label: bench.hubpub("sync", config, prepare=prepare) for label, prepare in commands.items()}
    first, grown = alternate(passes, bench.rounds).values()
    require_steps(METRICS_STEPS)
    work = f"One more step on {METRICS_STEPS:,} steps of 300 metrics, against the first pass"
    yield Goal(work, grown.seconds / first.seconds, 0.4)
    remove(folder)


def passes(bench: Bench) -> Iterator[Goal]:
    folder, config = bench.folder / "live", bench.folder / "live.toml"
    runs = {"plain": bench.log("medium", rows=100_000), "TRL": bench.made("trl-medium", "shapes", "trl", "{}", 1200)}
    config.write_text('[[generations]]\npaths = "live"\nrepo_id = "lab/live"\n')
    for name, finished in runs.items():
        remove(folder)
        with bench.hub() as (hub, variables):
            for number in range(1, PASSES + 1):
                replay(finished, folder, number / PASSES)
                run(bench.hubpub("sync", config, **variables))
            run(bench.hubpub("push-generations", folder, "--repo-id", "lab/live", **variables))
            size = hub.repo("lab/live").at().files["runs/live/generations.parquet"].size
            sent = sum(request.received for request in hub.requests)
            print(f"  {name}: {sent / 1e6:.1f} MB sent for {size / 1e6:.1f} MB of generations")
        yield Goal(f"{PASSES} passes over a {name} run and its merge, bytes sent", sent / size, 4)
    remove(folder)


def crowd(bench: Bench) -> Iterator[Goal]:
    small, others = bench.log("small", rows=2000), bench.folder / "others"
    remove(others)
    for number in range(OTHER_RUNS):
        shutil.copytree(small, others / f"run-{number:03}", copy_function=os.link)
    with bench.hub() as (hub, variables):
        filled = run(bench.hubpub("push-generations", others, "--repo-id", "lab/full", **variables))
        print(f"  {OTHER_RUNS} runs at once: {filled}")
        full = hub.repo("lab/full")
        head = full.branches["main"]
        hub.forget_requests()

        def reset() -> None:
            remove(bench.folder / "cache")
            hub.repos.pop(("dataset", "lab/empty"), None)
            full.branches["main"] = head

        commands = {
            name: bench.hubpub("push-generations", small, "--repo-id", f"lab/{name}", prepare=reset, **variables)
            for name in ("empty", "full")
        }
        figures = alternate(commands, bench.rounds)
        require(bool(hub.downloads()), "the Hub recorded no download, not even of the index")
        downloads = sum(path.endswith("generations.parquet") for path in hub.downloads())
    remove(others)
    yield Goal(f"Into {OTHER_RUNS} runs, against an empty repo", figures["full"].seconds / figures["empty"].seconds, 2)
    yield Goal(f"Into {OTHER_RUNS} runs, generations downloaded", downloads, 0, " files")


def show(bench: Bench) -> Iterator[Goal]:
    folders = {runs: bench.made(f"sweep-{runs}", "metrics", "published", "{}", runs) for runs in SHOWN_RUNS}
    with bench.hub() as (hub, variables):
        for runs, folder in folders.items():
            hub.create(f"lab/{runs}", contents=contents(folder))
        for place, flags in itertools.product(("a folder", "the Hub"), ([], ["--json"])):
            name, commands = f"`{' '.join(['show', *flags])}` from {place}", {}
            for runs, folder in folders.items():
                target = [folder] if place == "a folder" else ["--repo-id", f"lab/{runs}"]
                command = commands[f"{name}, {runs:,} runs"] = bench.hubpub("show", *target, *flags, **variables)
                printed = subprocess.check_output(command.arguments, env={**os.environ, **command.environment})
                require(len(set(re.findall(rb"run-\d+", printed))) == runs, f"{name} did not list {runs:,} runs")
            few, many = alternate(commands, bench.rounds).values()
            yield Goal(f"{name}, ten times the runs", many.seconds / few.seconds, 2)


def checkpoint(bench: Bench) -> Iterator[Goal]:
    model = bench.made("checkpoint-5gb", "inputs", "checkpoint", "{}")
    for transport, limit in (("LFS", 1.3), ("Xet", 1.15)):
        with bench.hub(xet=transport == "Xet") as (hub, variables):
            # The loopback Hub unpacks all Xet uploads during the commit request.
            variables["HUBPUB_TIMEOUT_SECONDS"] = "100"

            def reset(hub: Hub = hub) -> None:
                hub.repos.clear()
                remove(*hub.blobs.folder.iterdir(), bench.folder / "hub/xet")
                remove(bench.folder / "cache", bench.folder / "hf-home", model / ".cache")

            commands = {
                f"hf upload, {transport}": Command([BIN / "hf", "upload", "lab/model", model], reset, variables),
                f"hubpub, {transport}": bench.hubpub(
                    "push-checkpoint", model, "--repo-id", "lab/model", prepare=reset, **variables
                ),
            }
            theirs, ours = alternate(commands, bench.rounds).values()
        yield Goal(f"5 GB checkpoint over {transport}, against `hf upload`", ours.seconds / theirs.seconds, limit)
        yield Goal(f"5 GB checkpoint over {transport}, peak memory", ours.megabytes, 600, " MB")


def raw(bench: Bench) -> Iterator[Goal]:
    if not importlib.util.find_spec("torch"):
        print("  skipped: it needs torch, which `scripts/test --torch` installs")
        return
    step, out = bench.made("global_step_1", "fsdp", "make", "{}"), bench.folder / "out"
    script = [sys.executable, "-m", "scripts.benchmarks.fsdp", "merge", step, out]
    commands = {
        "torch and sha256sum": Command(script, lambda: remove(out)),
        "hubpub": bench.hubpub("push-checkpoint", step, "--to-dir", out, TMPDIR=str(bench.folder)),
    }
    theirs, ours = alternate(commands, bench.rounds).values()
    yield Goal("2 GB in 4 FSDP ranks, against torch and sha256sum", ours.seconds / theirs.seconds, 0.5)
    yield Goal("2 GB in 4 FSDP ranks, peak memory", ours.megabytes, 400, " MB")


def recorder(bench: Bench) -> Iterator[Goal]:
    if not importlib.util.find_spec("trl"):
        print("  skipped: it needs TRL, which `scripts/test --torch` installs")
        return
    remove(out := bench.folder / "out")
    script = [sys.executable, "-m", "scripts.benchmarks.recorder", out]
    measured = subprocess.run(script, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1]
    recording, training, rollouts = map(float, measured.split())
    print(f"  {recording * 1000:.1f} ms of recording in {training:.1f} s of steps, for {rollouts:.0f} rollouts")
    run(bench.hubpub("push-generations", out / "run", "--to-dir", out / "pushed", prepare=lambda: None))
    published = pq.read_metadata(out / "pushed/runs/run/generations.parquet").num_rows
    require(published == rollouts > 0, "the recording does not hold every rollout")
    yield Goal("Recording, as a share of GRPO's steps on SmolLM2-135M", 100 * recording / training, 2, "%")


def start(bench: Bench) -> Iterator[Goal]:
    with bench.hub() as (_, variables):
        commands = {name: Command([BIN / name, "--help"], environment=variables) for name in ("hf", "hubpub")}
        figures = alternate(commands, 3 * bench.rounds)
    yield Goal("`hubpub --help`, against `hf --help`", figures["hubpub"].seconds / figures["hf"].seconds, 1.2)


_OF_DATASETS = (convert, shapes, scale, growth, live, metrics, passes, crowd, show, explore)
SUITES = {suite.__name__: suite for suite in (*_OF_DATASETS, checkpoint, raw, recorder, start)}
