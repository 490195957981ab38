"""Each command's options, declared once: a field is a flag with its help and, for a push, a config key.

A command's class has its help as the docstring. `hubpub --help` loads this module, so it imports nothing else of
hubpub. The checks of the values are in subclasses, beside the code that uses them.
"""

from collections.abc import Iterable
from dataclasses import MISSING, dataclass, field
from pathlib import Path
from typing import Any

_REPO_ID = "NS/NAME", "A repo on the Hub."
_TO_DIR = "DIR", "Publish to a folder instead: no account, no network."
_REPO_TYPE = "TYPE", "model or dataset, for a name that is both."
_REVISION = "REV", "The Hub revision. Default: main."
_DRY_RUN = "Show what would change, and write nothing."
# Under what a commit sends inline. A Space would redirect any other file to a host that the page may not ask.
SITE_MEGABYTES = 30


def flag(metavar: str | None, help: str, default: object = None) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help, "is_positional": False})


def switch(help: str) -> Any:
    return flag(None, help, False)


def argument(metavar: str, help: str, default: object = MISSING) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help, "is_positional": True})


@dataclass(frozen=True, kw_only=True)
class TargetFlags:
    repo_id: str | None = flag(*_REPO_ID)
    to_dir: Path | None = flag(*_TO_DIR)
    revision: str | None = flag(*_REVISION)
    public: bool = switch("Make a new repo public. Default: private.")


@dataclass(frozen=True, kw_only=True)
class HyperparameterRuleFlags:
    no_hyperparameters: bool = switch("Leave settings out of the repo, from now on.")
    keep_hyperparameters: bool = switch("Lift --no-hyperparameters.")


@dataclass(frozen=True, kw_only=True)
class ColumnRuleFlags:
    drop_column: tuple[str, ...] = flag("NAME", "Leave a field or glob out of the repo, from now on. Repeatable.", ())
    keep_column: tuple[str, ...] = flag("NAME", "Lift --drop-column. Repeatable.", ())


@dataclass(frozen=True, kw_only=True)
class SecretFlags:
    redact_secrets: bool = switch("Mask tokens and keys in logged text.")
    allow_secrets: bool = switch("Publish text that looks like a key.")


@dataclass(frozen=True, kw_only=True)
class RuleFlags(ColumnRuleFlags, HyperparameterRuleFlags):
    metrics_only: bool = switch("Publish no generations to the repo, from now on.")
    keep_generations: bool = switch("Lift --metrics-only.")


@dataclass(frozen=True, kw_only=True)
class RunFlags(RuleFlags, SecretFlags):
    source_model: str | None = flag("ID", "The model that was trained, for the card.")
    run_id: str | None = flag("ID", "Default: the logged id, else the folder's name.")
    chain_id: str | None = flag("ID", "Default: the id of the chain's root run.")
    parent: str | None = flag("RUN_ID[@STEP]", "The run that this one resumed, and the step.")
    replace: bool = switch("Overwrite different data under the same run id.")
    step_column: str | None = flag("NAME", "The column that holds the step.")
    reward_column: str | None = flag("NAME", "The column that holds the total reward.")
    reward_weights: str | None = flag("NAME=W,...", "The reward functions' weights, if the run recorded none.")
    hyperparameters: Path | None = flag("FILE", "JSON or YAML settings to add to the trainer's own.")
    skip_bad_lines: bool = switch("Leave out broken lines, and record which in the summary.")


@dataclass(frozen=True, kw_only=True)
class PushGenerationsFlags(RunFlags, TargetFlags):
    """Publish runs' generations and metrics as a dataset.

    One commit holds the tables, the reward curves and the card. Pushing a run again updates it.

    \b
    Examples:
      hubpub push-generations outputs/ --repo-id lab/grpo-runs
      hubpub push-generations outputs/run-b --parent run-a@800 --repo-id lab/grpo-runs
      hubpub push-generations export.csv --reward-column score --to-dir preview
    """

    paths: tuple[str, ...] = argument("PATH...", "Run folders, folders of runs, or single log files.", ())
    format: str | None = flag("NAME", "The trainer, such as trl or verl, or table. Default: detected.")
    title: str | None = flag("TEXT", "The card's title.")
    license: str | None = flag("ID", "The Hub's id, such as cc-by-4.0.")
    tag: tuple[str, ...] = flag("NAME", "A keyword for the card. Repeatable.", ())
    dry_run: bool = switch(_DRY_RUN)


@dataclass(frozen=True, kw_only=True)
class EvaluationFlags(ColumnRuleFlags, SecretFlags):
    run: str | None = flag("RUN[@STEP]", "The run and step of the evaluated model. Default: from its path.")
    model: str | None = flag("ID", "The evaluated model, where the harness knew it by another name.")
    with_text: bool = switch("Publish prompts, targets and answers too.")
    replace: bool = switch("Take out the published results that these repeat.")


@dataclass(frozen=True, kw_only=True)
class PushEvaluationsFlags(EvaluationFlags, TargetFlags):
    """Publish benchmark results, tied to the run and the step.

    Reads lm-eval, lighteval, Inspect and verifiers, and tables of task, metric and value. Each problem's id and scores
    are published, and its text is not.

    \b
    Examples:
      hubpub push-evaluations evals/ --repo-id lab/grpo-runs
      hubpub push-evaluations logs/served.eval --run run-a@400 --repo-id lab/grpo-runs
      hubpub push-evaluations scores.csv --to-dir preview
    """

    paths: tuple[str, ...] = argument("PATH...", "Harnesses' output folders, result files, or tables.")
    dry_run: bool = switch(_DRY_RUN)


@dataclass(frozen=True, kw_only=True)
class SelectionFlags:
    steps: str | int | Iterable[int] = flag("WHICH", "all, last, best, or a list such as 100,200.", "all")
    best_by: str | None = flag("COLUMN", "The metric, or TASK/METRIC, for --steps best. min:COLUMN takes the lowest.")
    run_id: str | None = flag("ID", "The run. Default: its folder's name.")
    step: int | None = flag("N", "The step. Default: from the folder's name or trainer state.")
    layout: str = flag("KIND", "root, collection, or auto: the root for one checkpoint named by itself.", "auto")


@dataclass(frozen=True, kw_only=True)
class CheckpointFlags(HyperparameterRuleFlags):
    label: str | None = flag("NAME", "A short name for the card and manifest.")
    base_model: str | None = flag("ID", "The Hub id of the model that was trained.")
    license: str | None = flag("ID", "The Hub's id, such as apache-2.0.")
    license_name: str | None = flag("NAME", "The name of a licence that has no id on the Hub.")
    license_link: str | None = flag("URL", "Where the licence can be read.")
    license_file: Path | None = flag("FILE", "Publish it as LICENSE.")
    dataset: tuple[str, ...] = flag("ID", "Link a dataset repo, such as the generations. Repeatable.", ())
    evaluations: tuple[str, ...] = flag("PATH", "Benchmark results for the card, with the base's. Repeatable.", ())
    evaluated_as: tuple[str, ...] = flag("MODEL", "What the evaluations call this checkpoint. Repeatable.", ())
    baseline: str | None = flag("MODEL", "What the evaluations call its base. Default: from its training.")
    hub_benchmark: tuple[str, ...] = flag(
        "TASK=DATASET:ID:SCALE",
        "Put a score on a Hub leaderboard, as in gsm8k=openai/gsm8k:gsm8k:x100. Repeatable.",
        (),
    )
    dtype: str | None = flag("TYPE", "Convert to bfloat16 or float16.")
    include: tuple[str, ...] = flag("GLOB", "Publish more files. A pickle must be named. Repeatable.", ())
    compare_to: Path | None = flag("DIR", "Refuse unless the tensors equal this checkpoint's.")
    training_view: Path | None = flag("FILE", "Record the SHA-256 of the training data.")
    allow_non_finite: bool = switch("Publish NaN and infinite weights.")
    extra_tensors: tuple[str, ...] = flag("GLOB", "Publish tensors that the architecture lacks. Repeatable.", ())
    no_layout_check: bool = switch("Do not compare the tensors with what the architecture needs.")
    branches: bool = switch("Give each checkpoint a branch with that model at its root.")
    replace: bool = switch("Overwrite other weights that are published there.")


@dataclass(frozen=True, kw_only=True)
class PushCheckpointFlags(CheckpointFlags, SelectionFlags, TargetFlags):
    """Check checkpoints and release them with a manifest.

    Only what inference needs is published. One checkpoint goes to the repo's root; several, or a trainer's output
    folder, go to <run>/global_step_<N>/.

    \b
    Examples:
      hubpub push-checkpoint outputs/run-a/checkpoint-400 --repo-id lab/model --license apache-2.0 --tag v1.0
      hubpub push-checkpoint outputs/run-a --steps last --dtype bfloat16 --repo-id lab/checkpoints
      hubpub push-checkpoint outputs/lora --base-model Qwen/Qwen3-4B --to-dir release/
    """

    paths: tuple[str, ...] = argument(
        "PATH...", "Checkpoint folders or trainers' output folders, local or gs://BUCKET/PREFIX."
    )
    tag: str | None = flag("NAME", "Tag the commit, for citing.")
    dry_run: bool = switch(_DRY_RUN)


@dataclass(frozen=True, kw_only=True)
class RemoveFlags:
    """Take runs or evaluations out of a dataset, or checkpoints out of a collection.

    `sync` then leaves them out, and a push by name with --replace brings one back. The Hub's history keeps the old
    files.

    \b
    Examples:
      hubpub remove run-b --repo-id lab/grpo-runs
      hubpub remove run-a@100 run-a@200 --repo-id lab/grpo-checkpoints
    """

    names: tuple[str, ...] = argument("RUN[@STEP]...", "Runs, their single steps, or evaluated models.")
    repo_id: str | None = flag(*_REPO_ID)
    to_dir: Path | None = flag(*_TO_DIR)
    repo_type: str | None = flag(*_REPO_TYPE)
    revision: str | None = flag(*_REVISION)
    dry_run: bool = switch(_DRY_RUN)


@dataclass(frozen=True, kw_only=True)
class InitFlags:
    """Write a config for `hubpub sync`, and a scheduler's files.

    \b
    Examples:
      hubpub init outputs/ --repo-id lab/grpo
      hubpub init outputs/ --repo-id lab/grpo --scheduler systemd --every 30m
      hubpub init outputs/ --to-dir /mnt/archive --dry-run
    """

    folder: Path = argument("FOLDER", "The trainer's output folder, or a folder of them.", ".")
    repo_id: str | None = flag("NS/NAME", "Publish to the dataset and the model of this name.")
    to_dir: Path | None = flag("DIR", "Publish to folders in DIR. Default: published/ beside the config.")
    config: Path = flag("FILE", "The config to write.", "hubpub.toml")
    scheduler: str | None = flag("NAME", "Also write the files for cron, systemd, slurm or kubernetes.")
    every: str = flag("TIME", "How often the scheduler starts a pass.", "10m")
    force: bool = switch("Overwrite files that are in the way.")
    dry_run: bool = switch(_DRY_RUN)


@dataclass(frozen=True, kw_only=True)
class SyncFlags:
    """Publish the runs, evaluations and checkpoints that are new or have grown.

    Safe beside a live trainer: what is still being written is left for the next pass. One bad item does not hold back
    the others, and the exit code is the worst of theirs.

    \b
    Examples:
      hubpub sync hubpub.toml --dry-run
      hubpub sync hubpub.toml
      hubpub sync hubpub.toml --every 10m
    """

    config: Path = argument("CONFIG", "A TOML file, such as `hubpub init` writes.")
    every: str | None = flag("TIME", "Repeat until SIGTERM, as in 30s, 10m or 1h.")
    dry_run: bool = switch(_DRY_RUN)


@dataclass(frozen=True, kw_only=True)
class ShowFlags:
    """List a repo's runs or checkpoints, without downloading them.

    \b
    Examples:
      hubpub show --repo-id lab/grpo-runs
      hubpub show release/ --json
    """

    folder: Path | None = argument("[DIR]", "A folder made with --to-dir.", None)
    repo_id: str | None = flag(*_REPO_ID)
    repo_type: str | None = flag(*_REPO_TYPE)
    revision: str | None = flag(*_REVISION)


@dataclass(frozen=True, kw_only=True)
class ExploreFlags:
    """Read a dataset's curves and rollouts in a browser.

    Serves a page on this machine until Ctrl-C, and prints its address. With --export, writes a static site instead.

    \b
    Examples:
      hubpub explore --repo-id lab/grpo-runs
      hubpub explore preview --export site --size 20
    """

    folder: Path | None = argument("[DIR]", "A dataset made with --to-dir, or downloaded.", None)
    repo_id: str | None = flag(*_REPO_ID)
    revision: str | None = flag(*_REVISION)
    problem: tuple[str, ...] = flag("COLUMN", "What tells problems apart. Repeatable. Default: ids and prompts.", ())
    port: int | None = flag("N", "The port on 127.0.0.1. Default: any that is free.")
    export: Path | None = flag("DIR", "Write the page and its data to this folder.")
    size: int | None = flag("MB", f"The most that --export writes. Default: {SITE_MEGABYTES}.")


@dataclass(frozen=True, kw_only=True)
class ReportFlags:
    """Compare runs: a figure and tables for a paper.

    Runs that differ only by their seed form a group, and each result has its 95% interval.

    \b
    Examples:
      hubpub report --repo-id lab/grpo-runs --out paper/results
      hubpub report preview --out report --group-by beta --pass-at 1,4 --correct rewards/correct
    """

    folder: Path | None = argument("[DIR]", "A dataset made with --to-dir, or downloaded.", None)
    out: Path = flag("DIR", "The folder for the figure, tables and examples.", MISSING)
    repo_id: str | None = flag(*_REPO_ID)
    revision: str | None = flag(*_REVISION)
    group_by: tuple[str, ...] = flag("KEY", "A hyperparameter, or run_id. Repeatable. Default: all but the seed.", ())
    metric: tuple[str, ...] = flag("COLUMN", "Repeatable. Default: the train and the eval reward.", ())
    runs: tuple[str, ...] = flag("GLOB", "Only these runs. Repeatable.", ())
    exclude: tuple[str, ...] = flag("GLOB", "Leave out these runs. Repeatable.", ())
    rename: tuple[str, ...] = flag("OLD=NEW", "Rename a group, given its name or one of its runs. Repeatable.", ())
    step: int | None = flag("N", "Compare at this step. Default: the furthest that most runs reached.")
    pass_at: str | int | Iterable[int] = flag("K,K", "Add pass@k of that step's evaluation.", ())
    correct: str | None = flag("COLUMN", "For pass@k: a column of 0 and 1, or a threshold such as 'reward>=1'.")
    problem: tuple[str, ...] = flag("COLUMN", "For pass@k: what tells problems apart. Repeatable.", ())
    baseline: str | None = flag("MODEL", "For benchmarks: the model to compare with. Default: the runs' source model.")
    dry_run: bool = switch(_DRY_RUN)


@dataclass(frozen=True, kw_only=True)
class ReleaseFlags:
    """Verify, link and tag both repos, for citing.

    Both cards get the citation and a link to each other. After a failure, run it again: a tag is never moved.

    \b
    Examples:
      hubpub release v1.0 --dataset lab/grpo-runs --model lab/grpo-model --author "Lovelace, Ada"
      hubpub release v1.0 --dataset lab/grpo-runs --space lab/grpo-explorer
    """

    tag: str = argument("TAG", "The release's name, such as v1.0.")
    dataset: str | None = flag("NS/NAME", "The dataset repo.")
    model: str | None = flag("NS/NAME", "The model repo.")
    space: str | None = flag("NS/NAME", "A static Space for the explorer's site, no more public than the dataset.")
    title: str | None = flag("TEXT", "For the citation. Default: the card's title.")
    author: tuple[str, ...] = flag("NAME", "For the citation. Repeatable.", ())
    arxiv: str | None = flag("ID", "The paper, such as 2601.01234.")
    report: Path | None = flag("DIR", "The --out of `hubpub report`, to recompute and publish in the dataset.")
    revision: str | None = flag("BRANCH", "The branch to release. Default: main.")
    dry_run: bool = switch(_DRY_RUN)


@dataclass(frozen=True, kw_only=True)
class VerifyFlags(ShowFlags):
    """Check that a folder or a Hub repo holds what was pushed.

    Names every missing, altered and extra file, and exits 1 if there is one. A release's report is recomputed.

    \b
    Examples:
      hubpub verify release/
      hubpub verify --repo-id lab/grpo-model --revision v1.0
      hubpub verify --repo-id lab/grpo-model --deep
    """

    folder: Path | None = argument("[DIR]", "A folder made with --to-dir, or a downloaded repo.", None)
    deep: bool = switch("Download and hash large files, and do not rely on the Hub's hashes.")


@dataclass(frozen=True, kw_only=True)
class DoctorFlags:
    """Find out why a dataset does not load or show in the viewer, and repair it.

    Names the files and columns at fault. Exits 1 if loading or the viewer breaks or a value would change;
    with --fix, only if that is still so after the repair.

    \b
    Examples:
      hubpub doctor --repo-id lab/grpo-runs
      hubpub doctor my-dataset/ --fix --dry-run
      hubpub doctor --repo-id other/dataset --fix --create-pr
    """

    folder: Path | None = argument("[DIR]", "A dataset folder, whoever wrote it.", None)
    repo_id: str | None = flag(*_REPO_ID)
    revision: str | None = flag(*_REVISION)
    fix: bool = switch("Repair it in one commit. No file is deleted, no row dropped.")
    dry_run: bool = switch("Show the repair, and write nothing. Implies --fix.")
    create_pr: bool = switch("Propose the repair as a pull request. Implies --fix.")
