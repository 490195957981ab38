"""`push_generations`: publish runs' generations and metrics as a dataset."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hubpub.commands.existing_repos import is_dataset
from hubpub.dataset.card_metadata import CardOptions
from hubpub.dataset.options import RunOptions
from hubpub.dataset.outcomes import Outcome
from hubpub.dataset.planner import RunsPlanner
from hubpub.errors import InputError
from hubpub.flags import PushGenerationsFlags
from hubpub.models.licence_ids import IDS
from hubpub.privacy.withheld import decisions_in
from hubpub.render.card import Card, check_card_text
from hubpub.results import Changes
from hubpub.run import GENERATIONS, METRICS, Source
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.scratch import scratch_space
from hubpub.sources.benchmarks.among_runs import SeenEvaluations
from hubpub.sources.find import find_sources
from hubpub.sources.registry import reader_named
from hubpub.targets import open_target
from hubpub.targets.base import Target
from hubpub.targets.planner import all_or_nothing
from hubpub.targets.publish import offload_to, publish
from hubpub.wording import nearest


@dataclass(frozen=True, kw_only=True)
class PushGenerationsOptions(RunOptions, PushGenerationsFlags):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format is not None:
            reader_named(self.format)
        for flag, text in (("--title", self.title), ("--license", self.license), *(("--tag", tag) for tag in self.tag)):
            check_card_text(flag, text)
        # The Hub may know newer ids, and judges the card itself.
        if self.license and self.license.lower() not in IDS and not self.repo_id:
            raise InputError(
                f"--license {self.license}: not a licence id that hubpub knows. {nearest(self.license, IDS)}"
            )

    @property
    def card_options(self) -> CardOptions:
        return CardOptions(self.title, self.license and self.license.lower(), self.tag)


@dataclass(frozen=True, kw_only=True)
class PushedRun:
    run_id: str
    # added, updated, replaced or unchanged
    status: str
    format: str
    chain_id: str
    parent_run_id: str | None
    resume_step: int | None
    metrics_rows: int
    generations_rows: int


@dataclass(frozen=True, kw_only=True)
class GenerationsResult(Changes):
    runs: tuple[PushedRun, ...]
    # The logged columns of the repo's generations, and those of them that this push adds.
    columns: tuple[str, ...]
    new_columns: tuple[str, ...]


@checked
def push_generations(
    paths: PathArg | Iterable[PathArg],
    *,
    repo_id: str | None = None,
    to_dir: PathArg | None = None,
    revision: str | None = None,
    public: bool = False,
    source_model: str | None = None,
    run_id: str | None = None,
    chain_id: str | None = None,
    parent: str | None = None,
    replace: bool = False,
    title: str | None = None,
    license: str | None = None,
    tag: str | Iterable[str] = (),
    format: str | None = None,
    step_column: str | None = None,
    reward_column: str | None = None,
    reward_weights: str | None = None,
    hyperparameters: PathArg | None = None,
    drop_column: str | Iterable[str] = (),
    keep_column: str | Iterable[str] = (),
    metrics_only: bool = False,
    keep_generations: bool = False,
    no_hyperparameters: bool = False,
    keep_hyperparameters: bool = False,
    skip_bad_lines: bool = False,
    redact_secrets: bool = False,
    allow_secrets: bool = False,
    dry_run: bool = False,
) -> GenerationsResult:
    """Publish runs' generations and metrics as a dataset, in one commit. The arguments are the command's flags.

    Raises `InputError` if a source or an option is wrong, and `TargetError` if the target fails.
    """
    options = PushGenerationsOptions(**locals())
    with scratch_space() as scratch:
        target = open_target("dataset", scratch, repo_id=repo_id, folder=to_dir, revision=revision, public=public)
        seen = SeenEvaluations()
        sources = find_sources(map(Path, options.paths), options.format, splits=not options.is_for_one_run, seen=seen)
        options.check_fits(len(sources))
        _check_apart(sources, options.to_dir)
        if not sources and decisions_in(options):
            _check_is_published(target)
        if not dry_run:
            target.check_writable()
        if options.license:
            target.check_card(Card.parse(b"").updated({"license": options.card_options.license}))
        planner = RunsPlanner(
            [(source, options) for source in sources],
            target,
            scratch,
            offload=offload_to(target, dry_run=dry_run),
            card_options=options.card_options,
            decisions=decisions_in(options),
            named=_named(sources, options.paths),
        )
        planner.stage()
        decision, changes = publish(target, all_or_nothing(planner), dry_run=dry_run)
    notes = [note for outcome in decision.outcomes for note in outcome.notes]
    runs = tuple(filter(None, map(_pushed_run, decision.outcomes)))
    if not dry_run:
        decision.remember()
    return GenerationsResult(
        **vars(changes.with_notes([*notes, *seen.notes, *decision.notes])),
        runs=runs,
        columns=tuple(decision.generation_columns),
        new_columns=tuple(decision.new_columns),
    )


def _named(sources: Iterable[Source], paths: Iterable[PathArg]) -> list[Source]:
    given = {Path(path).resolve() for path in paths}
    # Resolving thousands of files is slow.
    has_files = not all(map(Path.is_dir, given))
    return [one for one in sources if given & set(map(Path.resolve, [one.path, *(one.files if has_files else ())]))]


def _check_is_published(target: Target) -> None:
    """A mistyped name would get the rule, and the repo that was meant would keep its columns."""
    with target.snapshot() as snapshot:
        if not is_dataset(snapshot):
            raise InputError(f"{target.name} holds no runs that hubpub published. Check its name, or give a PATH.")


def _check_apart(sources: Iterable[Source], to_dir: PathArg | None) -> None:
    for source in sources:
        if to_dir is not None and Path(to_dir).resolve() == source.path.resolve():
            raise InputError(f"{source.path} is both a source and the target. Give --to-dir a folder of its own.")


def _pushed_run(outcome: Outcome) -> PushedRun | None:
    if not (record := outcome.record):
        return None
    rows = {name: table.rows for name, table in record.tables.items()}
    return PushedRun(
        run_id=record.run_id,
        status=outcome.status,
        format=outcome.incoming.source.format,
        chain_id=record.placed.chain_id,
        parent_run_id=record.placed.parent_run_id,
        resume_step=record.placed.resume_step,
        metrics_rows=rows.get(METRICS, 0),
        generations_rows=rows.get(GENERATIONS, 0),
    )
