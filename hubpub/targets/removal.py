"""What a user must know about runs and checkpoints that were taken out of a repo."""

from hubpub.errors import InputError
from hubpub.targets.base import RepoType, Target

REMOVED = "it was removed from the repo"


class Removed(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} was removed from the repo, and stays out. To bring it back, push it by name with --replace."
        )
        self.name = name


def history_note(target: Target, repo_type: RepoType) -> str:
    if not target.repo_id:
        return "A folder keeps no history. If it was uploaded, the Hub's history still holds the old files."
    branch = f", branch={target.revision!r}" if target.revision else ""
    squash = f"HfApi().super_squash_history({target.repo_id!r}, repo_type={repo_type!r}{branch})"
    return (
        "The Hub's history still holds the old files, and whoever may read the repo can fetch them. To purge them, "
        "delete the tags and other branches that have them, and the ref of every pull request (refs/pr/N keeps them "
        "too: close it, and click Delete ref on its page). Then run this. It cannot be undone, and breaks links to "
        f'earlier commits:\n    python -c "from huggingface_hub import HfApi; {squash}"'
    )
