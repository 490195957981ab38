"""The `hubpub doctor` command: its flags and its output."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import hubpub
from hubpub.cli import options, output
from hubpub.wording import count, some

if TYPE_CHECKING:
    from hubpub.commands.doctor.command import DoctorResult
    from hubpub.commands.doctor.findings import Finding

SHOWN_OF_A_KIND = 5
SHOWN_FILES = 8


def command(
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="A dataset folder, whoever wrote it.")] = None,
    repo_id: options.RepoId = None,
    revision: options.Revision = None,
    fix: Annotated[bool, Option("--fix", help="Repair it in one commit. No file is deleted, no row dropped.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the repair, and write nothing. Implies --fix.")] = False,
    create_pr: Annotated[
        bool, Option("--create-pr", help="Propose the repair as a pull request. Implies --fix.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Find out why a dataset does not load or show in the viewer, and repair it.

    Names the files and columns at fault. Exits 1 if loading or the viewer breaks or a value would change;
    with --fix, only if that is still so after the repair.

    \b
    Examples:
      hubpub doctor --repo-id lab/grpo-runs
      hubpub doctor my-dataset/ --fix --dry-run
      hubpub doctor --repo-id other/dataset --fix --create-pr
    """
    result = hubpub.doctor(folder, repo_id=repo_id, revision=revision, fix=fix, dry_run=dry_run, create_pr=create_pr)
    output.show_notes(result.changes.notes if result.changes else ())
    if as_json:
        output.show_json(result)
    else:
        _show_findings(result.findings)
        _show_verdict(result, create_pr)
    raise Exit(0 if result.ok else 1)


def _show_findings(findings: Sequence["Finding"]) -> None:
    kinds: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        kinds.setdefault((finding.severity, finding.kind), []).append(finding)
    for (severity, _), alike in kinds.items():
        for finding in alike[:SHOWN_OF_A_KIND]:
            _show_finding(finding)
        if rest := alike[SHOWN_OF_A_KIND:]:
            files = dict.fromkeys(path for finding in rest for path in finding.files)
            output.say(f"{severity}: {len(rest):,} more of this kind, in {some(files)}. --json lists them all.\n")


def _show_finding(finding: "Finding") -> None:
    output.say(f"{finding.severity}: {finding.detail}")
    lines = {
        "configs": some(finding.configs) if finding.configs != ("default",) else "",
        "files": some(finding.files, SHOWN_FILES),
        "columns": some(finding.columns),
        "breaks": ", ".join(finding.breaks),
        "remedy": finding.remedy,
    }
    for label, text in lines.items():
        if text:
            output.say(f"  {label:<9}{text}")
    output.say()


def _show_verdict(result: "DoctorResult", is_proposal: bool) -> None:
    changes, verdict = result.changes, "OK" if result.ok else "FAILED"
    faults = [finding for finding in result.remaining if finding.severity == "fault"]
    tally = f"{count(len(faults), 'fault')} and {count(len(result.remaining) - len(faults), 'note')}"
    for decision in result.decisions:
        output.say(f"to decide: {decision}")
    if changes is None:
        step = " --fix --dry-run shows the repair." if faults else ""
        output.say(f"{verdict}: {tally} in {result.target}.{step}")
    elif result.decisions:
        output.say(f"{verdict}: nothing was changed in {result.target}. Settle the above, then run --fix again.")
    else:
        output.show_changes(changes)
        _show_findings(faults)
        when = "after this repair" if changes.dry_run else "once the pull request is merged" if is_proposal else "now"
        output.say(f"{verdict}: {tally} in {result.target}{f' {when}' if changes.changed else ''}.")
