"""The licence in a model card: its id, and the name and link that a licence of one's own needs."""

from collections.abc import Mapping, Sequence
from typing import Any

from hubpub.errors import InputError
from hubpub.models.licence_ids import IDS
from hubpub.models.manifests.collection import ROOT, Member, inside
from hubpub.models.options import OTHER_LICENCE, CheckpointOptions
from hubpub.sources.checkpoints.model_files import LICENSE
from hubpub.targets.base import Target
from hubpub.wording import nearest

KEYS = ("license", "license_name", "license_link")
UNNAMED = "custom"


def check(asked: CheckpointOptions, old: Mapping[str, Any], target: Target) -> None:
    """Refuse a licence that the Hub would not show. One that the card already has passes, so a push can be repeated."""
    if asked.license in (None, old.get("license")):
        return
    if asked.license == OTHER_LICENCE and not (asked.license_name or asked.license_file):
        raise InputError("--license other needs a name. Add --license-name, and --license-file or --license-link.")
    if asked.license not in IDS and not _is_newer_id(str(asked.license), target):
        raise InputError(
            f"--license {asked.license}: not a licence id {'of the Hub' if target.repo_id else 'that hubpub knows'}. "
            f"{nearest(str(asked.license), IDS)} For a licence that is not listed, give --license-name instead."
        )


def metadata(
    options: Sequence[CheckpointOptions], old: Mapping[str, Any], members: Sequence[Member], target: Target
) -> dict[str, Any]:
    licence, name, link = (old.get(key) for key in KEYS)
    if asked := _asked(options):
        # The old name and link describe the old licence.
        if asked.license and licence not in (None, asked.license):
            name = link = None
        if asked.license_name and name not in (None, UNNAMED, asked.license_name):
            link = None
        licence, name, link = asked.license or licence, asked.license_name or name, asked.license_link or link
        if licence == OTHER_LICENCE:
            name = name or (UNNAMED if asked.license_file else None)
            link = link or _link_to_file(members, target)
    return dict(zip(KEYS, (licence, name, link), strict=True))


def notes(options: Sequence[CheckpointOptions], card: Mapping[str, Any], target: Target) -> list[str]:
    licence = card["license"]
    if licence is None:
        return ["The card names no licence. Add one by pushing with --license, such as --license apache-2.0."]
    if not _asked(options):
        return []
    if licence == OTHER_LICENCE and card["license_name"] in (None, UNNAMED):
        return ["The card's licence has no name of its own. Give it one with --license-name."]
    if not target.repo_id and isinstance(licence, str) and licence not in IDS:
        return [f"The Hub may refuse the card's licence id, {licence}. {nearest(licence, IDS)}"]
    return []


def _asked(options: Sequence[CheckpointOptions]) -> CheckpointOptions | None:
    """A card has one licence, so the first options that name one decide."""
    named = [asked for asked in options if asked.license] or [asked for asked in options if asked.license_link]
    return named[0] if named else None


def _is_newer_id(licence: str, target: Target) -> bool:
    if not target.repo_id:
        return False
    try:
        target.check_card(f'---\nlicense: "{licence}"\n---\n'.encode())
    except InputError:
        return False
    return True


def _link_to_file(members: Sequence[Member], target: Target) -> str | None:
    places = [member.place for member in members if LICENSE in member.manifest.hashes]
    if ROOT in places:
        return LICENSE
    # The Hub takes a file at the root or a URL, and a folder has no URL.
    return target.file_url(inside(places[0], LICENSE)) if places and target.repo_id else None
