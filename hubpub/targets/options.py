"""The options that say where a push goes."""

from dataclasses import dataclass

from hubpub.runtime.options import FilePath, Switch, Text
from hubpub.runtime.scratch import Scratch
from hubpub.targets import open_target
from hubpub.targets.base import RepoType, Target


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    repo_id: Text = None
    to_dir: FilePath = None
    revision: Text = None
    public: Switch = False

    def open_target(self, repo_type: RepoType, scratch: Scratch) -> Target:
        return open_target(
            repo_type, scratch, repo_id=self.repo_id, folder=self.to_dir, revision=self.revision, public=self.public
        )
