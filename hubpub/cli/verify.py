"""What `hubpub verify` prints."""

from hubpub.cli import output
from hubpub.commands.verify import verify
from hubpub.flags import VerifyFlags
from hubpub.wording import count


def run(flags: VerifyFlags, as_json: bool) -> int:
    result = verify(**vars(flags))
    output.show_notes(result.notes)
    if as_json:
        output.show_json(result)
    else:
        for problem in result.problems:
            output.say(f"  {problem.kind:<8}{problem.path}: {problem.detail}")
        where = f"{result.target} ({result.repo_type}{f', commit {result.commit}' if result.commit else ''})"
        verdict = "OK" if result.ok else f"FAILED, {count(len(result.problems), 'problem')}"
        output.say(f"{verdict}: {count(result.files_checked, 'file')} checked in {where}")
        for claims in result.unchecked:
            output.say(f"  Not checked: {claims}")
    return 0 if result.ok else 1
