"""The results of the commands that give a verdict: `release`, `verify` and `doctor`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hubpub.cli import output
from hubpub.flags import DoctorFlags, ReleaseFlags
from hubpub.wording import count, some

if TYPE_CHECKING:
    from hubpub.commands.doctor.command import DoctorResult
    from hubpub.commands.doctor.findings import Finding
    from hubpub.commands.release import ReleasedRepo, ReleasedSpace, ReleaseResult
    from hubpub.results import VerifyResult

_SHOWN_OF_A_KIND = 5
_SHOWN_FILES = 8


def release(result: "ReleaseResult", flags: ReleaseFlags) -> None:
    if not result.ok:
        for repo in result.repos:
            for problem in repo.problems:
                output.say(f"  {problem.kind:<8}{repo.repo_id} ({repo.repo_type}), {problem.path}: {problem.detail}")
        paths = [Path(problem.path) for repo in result.repos for problem in repo.problems]
        is_report = flags.report and all(path.parent == flags.report for path in paths)
        remedy = "Run `hubpub report` again, into a new folder" if is_report else "Push them again with --replace"
        output.say(f"FAILED: nothing was changed or tagged. {remedy}.")
    else:
        for repo in result.repos:
            _show_tagged(repo, repo.repo_type, result)
        if result.space:
            _show_tagged(result.space, f"{result.space.visibility} space", result)
        output.say(f"\n{result.bibtex}\n\nA reviewer checks the release with:")
        output.say("\n".join(f"  {repo.verify_command}" for repo in result.repos))


def _show_tagged(repo: "ReleasedRepo | ReleasedSpace", kind: str, result: "ReleaseResult") -> None:
    state = "would be tagged" if result.dry_run and repo.status == "tagged" else repo.status
    commit = f", commit {repo.commit}" if repo.commit else ""
    output.say(f"{repo.repo_id} ({kind}): {state} {result.tag}{commit}\n  {repo.url}")


def verify(result: "VerifyResult", _: object) -> None:
    for problem in result.problems:
        output.say(f"  {problem.kind:<8}{problem.path}: {problem.detail}")
    where = f"{result.target} ({result.repo_type}{f', commit {result.commit}' if result.commit else ''})"
    verdict = "OK" if result.ok else f"FAILED, {count(len(result.problems), 'problem')}"
    output.say(f"{verdict}: {count(result.files_checked, 'file')} checked in {where}")
    if result.report_recomputed:
        output.say("  The release's report was recomputed from the rows, and agrees.")
    for claims in result.unchecked:
        output.say(f"  Not checked: {claims}")


def doctor(result: "DoctorResult", flags: DoctorFlags) -> None:
    _show_findings(result.findings)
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
        when = "once the pull request is merged" if flags.create_pr else "now"
        when = "after this repair" if changes.dry_run else when
        output.say(f"{verdict}: {tally} in {result.target}{f' {when}' if changes.changed else ''}.")


def _show_findings(findings: Sequence["Finding"]) -> None:
    kinds: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        kinds.setdefault((finding.severity, finding.kind), []).append(finding)
    for (severity, _), alike in kinds.items():
        for finding in alike[:_SHOWN_OF_A_KIND]:
            _show_finding(finding)
        if rest := alike[_SHOWN_OF_A_KIND:]:
            files = dict.fromkeys(path for finding in rest for path in finding.files)
            output.say(f"{severity}: {len(rest):,} more of this kind, in {some(files)}. --json lists them all.\n")


def _show_finding(finding: "Finding") -> None:
    output.say(f"{finding.severity}: {finding.detail}")
    lines = {
        "configs": some(finding.configs) if finding.configs != ("default",) else "",
        "files": some(finding.files, _SHOWN_FILES),
        "columns": some(finding.columns),
        "breaks": ", ".join(finding.breaks),
        "remedy": finding.remedy,
    }
    for label, text in lines.items():
        if text:
            output.say(f"  {label:<9}{text}")
    output.say()
