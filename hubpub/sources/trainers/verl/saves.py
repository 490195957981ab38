"""verl's checkpoints: `global_step_N/actor/`, with one shard for each rank."""

import re
from pathlib import Path

from hubpub.sources.checkpoints.converters import Converter, RawLayout, filled
from hubpub.sources.checkpoints.save import MARKERS, Save


class VerlSave(Save):
    @property
    def is_begun(self) -> bool:
        """True if `actor/` exists. When verl rotates a checkpoint, it deletes `actor/` but keeps the step folder."""
        return (self.folder / "actor").exists() or super().is_begun

    @property
    def policy_folder(self) -> Path:
        return self.folder / "actor" if (self.folder / "actor").is_dir() else self.folder

    def why_unfinished(self, local_weights: Path | None) -> str | None:
        if not self.marker and holds_shards(self.folder):
            return f"the trainer has not yet written {MARKERS[0]}"
        return super().why_unfinished(local_weights)


def holds_shards(folder: Path) -> bool:
    return any(folder.glob("*/*_world_size_*_rank_*.pt")) or any(folder.glob("actor/**/dist_ckpt"))


def _merger(backend: str, sign: str, layout: RawLayout | None = None) -> Converter:
    merge = ("python", "-m", "verl.model_merger", "merge", "--backend", backend)
    template = (*merge, "--local_dir", "{source}", "--target_dir", "{target}")
    return Converter(
        name=f"verl-{backend}",
        holds="unmerged verl shards",
        sign=re.compile(sign),
        command=lambda weights, step_folder: filled(template, weights, step_folder / "merged"),
        prepare=template,
        needs="verl",
        layout=layout,
    )


CONVERTERS = (
    _merger("fsdp", r"(?P<inner>actor/|policy/)?model_world_size_\d+_rank_\d+\.pt", "fsdp_shards"),
    _merger("megatron", r"(?P<inner>actor/)?(model/)?dist_ckpt/.+"),
)
