"""What `hubpub doctor` prints."""

from collections.abc import Sequence

from hubpub.cli import output
from hubpub.commands.doctor.command import DoctorResult, doctor
from hubpub.commands.doctor.findings import Finding
from hubpub.flags import DoctorFlags
from hubpub.wording import count, some

SHOWN_OF_A_KIND = 5
SHOWN_FILES = 8


def run(flags: DoctorFlags, as_json: bool) -> int:
    result = doctor(**vars(flags))
    output.show_notes(result.changes.notes if result.changes else ())
    if as_json:
        output.show_json(result)
    else:
        _show_findings(result.findings)
        _show_verdict(result, flags.create_pr)
    return 0 if result.ok else 1


def _show_findings(findings: Sequence[Finding]) -> None:
    kinds: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        kinds.setdefault((finding.severity, finding.kind), []).append(finding)
    for (severity, _), alike in kinds.items():
        for finding in alike[:SHOWN_OF_A_KIND]:
            _show_finding(finding)
        if rest := alike[SHOWN_OF_A_KIND:]:
            files = dict.fromkeys(path for finding in rest for path in finding.files)
            output.say(f"{severity}: {len(rest):,} more of this kind, in {some(files)}. --json lists them all.\n")


def _show_finding(finding: Finding) -> None:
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


def _show_verdict(result: DoctorResult, is_proposal: bool) -> None:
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
