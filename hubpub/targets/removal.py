"""What a user must know about runs and checkpoints that were taken out of a repo."""

from hubpub.errors import InputError
from hubpub.runtime.blob import Blob
from hubpub.targets.base import RepoType, Snapshot, Target

REMOVED = "it was removed from the repo"
# The Spaces that a dataset was released to, one id a line. It is in no index, so every push of any version keeps it.
SPACES = "hubpub_spaces.txt"


class Removed(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} was removed from the repo, and stays out. To bring it back, push it by name with --replace."
        )
        self.name = name


def _spaces(dataset: Snapshot) -> list[str]:
    return dataset.read(SPACES).decode(errors="replace").split() if SPACES in dataset.files else []


def recording_space(dataset: Snapshot, name: str) -> dict[str, Blob]:
    """The write that adds a Space to the dataset's."""
    known = _spaces(dataset)
    return {} if name in known else {SPACES: Blob.of_bytes("".join(f"{one}\n" for one in [*known, name]).encode())}


def copies_notes(target: Target, dataset: Snapshot) -> list[str]:
    """The places that still have what a commit takes out of a dataset."""
    in_spaces = (
        f"The Space {name} still has the data as it was released, on its site and in its tags and history. Delete it "
        f"at https://huggingface.co/spaces/{name}/settings, and release under a new tag to make it again."
        for name in _spaces(dataset)
    )
    return [*in_spaces, history_note(target, "dataset")]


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
