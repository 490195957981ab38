"""What `hubpub release` prints."""

from hubpub.cli import output
from hubpub.commands.release import release
from hubpub.flags import ReleaseFlags


def run(flags: ReleaseFlags, as_json: bool) -> int:
    result = release(**vars(flags))
    output.show_notes(result.notes)
    if as_json:
        output.show_json(result)
    elif not result.ok:
        for repo in result.repos:
            for problem in repo.problems:
                output.say(f"  {problem.kind:<8}{repo.repo_id} ({repo.repo_type}), {problem.path}: {problem.detail}")
        output.say("FAILED: nothing was changed or tagged. Push the runs or checkpoints again with --replace.")
    else:
        for repo in result.repos:
            state = "would be tagged" if result.dry_run and repo.status == "tagged" else repo.status
            commit = f", commit {repo.commit}" if repo.commit else ""
            output.say(f"{repo.repo_id} ({repo.repo_type}): {state} {result.tag}{commit}\n  {repo.url}")
        output.say(f"\n{result.bibtex}\n\nA reviewer checks the release with:")
        output.say("\n".join(f"  {repo.verify_command}" for repo in result.repos))
    return 0 if result.ok else 1
