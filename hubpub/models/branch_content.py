"""What the branch of a checkpoint is called, what it must hold, and how hubpub knows it for its own."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from hubpub.errors import InputError
from hubpub.models import licence, usage
from hubpub.models.benchmarks import model_index
from hubpub.models.benchmarks.table import benchmark_section
from hubpub.models.manifests.checksums import BrokenManifest
from hubpub.models.manifests.collection import Member, inside, run_and_step
from hubpub.models.manifests.release import RELEASE, Manifest
from hubpub.models.manifests.scores import is_owners_result
from hubpub.models.state import read_document, read_small
from hubpub.render import card
from hubpub.render.templates import render
from hubpub.runtime.blob import Blob
from hubpub.sources.checkpoints.model_files import LICENSE, MODULES
from hubpub.sources.checkpoints.weight_files import ADAPTER
from hubpub.targets.base import Snapshot, Target

# Less than git allows, so that a name needs no quoting in a shell or a URL.
_PLAIN = re.compile(r"(?!.*(\.\.|--))\w[\w.=-]*", re.ASCII)
_CARD_MARK = re.compile(rb"<!-- hubpub:branch (\S+) ")


def branch_name(place: str) -> str:
    """No plain name has `--`, so a name that was respelt cannot be another run's."""
    run, step = run_and_step(place)
    if not _PLAIN.fullmatch(run):
        words = "-".join(re.findall(r"\w+", run, re.ASCII))[:100] or "run"
        run = f"{words}--{hashlib.sha256(run.encode()).hexdigest()[:10]}"
    return f"{run}-step-{step}"


def made_as(head: Snapshot) -> str | None:
    """The branch that hubpub wrote these files for. Either its manifest or its card tells."""
    with suppress(BrokenManifest):
        if RELEASE in head.files and (name := Manifest.parse(read_small(head, RELEASE), RELEASE).branch):
            return name
    mark = _CARD_MARK.search(read_small(head, card.PATH)) if card.PATH in head.files else None
    return mark[1].decode(errors="replace") if mark else None


def hashes_of(member: Member) -> dict[str, str]:
    return member.manifest.hashes | {RELEASE: member.manifest_sha256}


def differences(member: Member, main: Snapshot, head: Snapshot) -> dict[str, str]:
    """The files that are `missing`, `altered` or `extra` in the branch's head. No large file is read."""
    hashes = hashes_of(member)
    found = {name: "extra" for name in head.own_files - hashes.keys() - {card.PATH} if not is_owners_result(name)}
    for name, sha256 in hashes.items():
        if (info := head.files.get(name)) is None:
            found[name] = "missing"
        # The Hub lists no SHA-256 for a small file. One that is the same as main's need not be downloaded.
        elif (info.sha256 or info != main.files.get(inside(member.place, name))) and head.sha256(name) != sha256:
            found[name] = "altered"
    return dict(sorted(found.items()))


def copy_of(member: Member, name: str, main: Snapshot) -> Blob:
    path, sha256 = inside(member.place, name), hashes_of(member)[name]
    if path not in main.files or main.sha256(path) != sha256:
        raise InputError(
            f"{path} is missing or does not agree with its manifest, so it was not copied to the branch "
            f"{member.manifest.branch}. Push that checkpoint again with --replace."
        )
    return main.as_blob(path, sha256)


def card_of(member: Member, main: Snapshot, main_metadata: Mapping[str, Any], target: Target) -> Blob:
    """It has no curves or settings, so that it seldom changes."""
    manifest, (run, step) = member.manifest, run_and_step(member.place)
    is_adapter = ADAPTER in manifest.hashes
    library = "sentence-transformers" if MODULES in manifest.hashes else "peft" if is_adapter else "transformers"
    metadata = {key: main_metadata.get(key) for key in licence.KEYS} | {
        "pipeline_tag": usage.DescribedModel(member, partial(read_document, {}, main)).pipeline_tag,
        "library_name": library,
        "base_model": manifest.base_model,
        "base_model_relation": manifest.base_model and ("adapter" if is_adapter else "finetune"),
    }
    if (link := metadata["license_link"]) in (LICENSE, f"{LICENSE}.md") and link not in manifest.hashes:
        metadata["license_link"] = target.file_url(link)
    metadata[model_index.KEY] = model_index.model_index(
        None, [member], str(manifest.branch), metadata["pipeline_tag"], is_alone=True
    )
    body = render(
        "branch_card.md.jinja",
        branch=manifest.branch,
        run=run,
        step=step,
        place=member.place,
        repo_id=target.repo_id,
        benchmarks=benchmark_section([member], is_alone=True),
    )
    return Blob.of_bytes(card.Card("", {}, body).updated(metadata))
