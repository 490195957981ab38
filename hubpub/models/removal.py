"""Take checkpoints out of a collection."""

from collections.abc import Collection

from msgspec import structs

from hubpub.models import model_card
from hubpub.models.branches import BranchChange, Branches
from hubpub.models.manifests.collection import PLACE, ROOT, in_order, inside, place_of
from hubpub.models.planner import plan_collection
from hubpub.models.state import ModelRepo, read_repo
from hubpub.render import card
from hubpub.results import Changes
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.overlay import Overlay
from hubpub.targets.plan import Plan
from hubpub.targets.publish import publish
from hubpub.wording import some

_EMPTY = "This collection has no checkpoints."


def known_checkpoints(repo: ModelRepo) -> dict[str, set[str]]:
    """What each RUN, RUN@STEP or folder adds to `removed`. Those that are removed already are included."""
    names: dict[str, set[str]] = {}
    for match in filter(None, map(PLACE.fullmatch, [*repo.members, *repo.recorded, *repo.removed])):
        run, step = match["run"], int(match["step"])
        names[f"{run}@{step}"] = names[match.string] = {place_of(run, step)}
        names.setdefault(run, {run}).add(place_of(run, step))
    return names


def remove(
    names: Collection[str], target: Target, scratch: Scratch, *, dry_run: bool
) -> tuple[Changes, tuple[BranchChange, ...]]:
    def planner(snapshot: Snapshot) -> Plan[tuple[list[str], ModelRepo, Snapshot]]:
        repo = read_repo(snapshot)
        plan = _plan(repo, names, target)
        after = Overlay(snapshot, scratch, plan.writes, plan.deletes)
        return Plan(plan.message, (plan.outcome, repo, after), plan.writes, plan.deletes)

    (notes, before, after), changes = publish(target, planner, dry_run=dry_run)
    return Branches(target, scratch).follow(changes.with_notes(notes), before, after)


def _plan(repo: ModelRepo, names: Collection[str], target: Target) -> Plan[list[str]]:
    """The outcome is the notes."""
    known = known_checkpoints(repo)
    removed = {entry for name in names for entry in known.get(name, ())}
    places = set(filter(PLACE.fullmatch, removed))
    repo.check_collection(places)
    members = in_order(member for place, member in repo.members.items() if place not in places)
    writes, identities = dict(repo.upgrades), repo.identities
    staying_out = {name: identities.get(name) for name in sorted(removed.union(repo.removed))}
    writes |= structs.replace(repo.rules, removed=staying_out).files()
    deletes = plan_collection(members, staying_out, repo, writes)
    deletes |= {inside(place, name) for place in places - {ROOT} for name in repo.names_in(place)}
    if members:
        writes[card.PATH] = model_card.build(members, [], writes, repo, target, [])
    else:
        writes[card.PATH] = Blob.of_bytes(card.Card.read(repo.snapshot).updated({}, _EMPTY))
    root = repo.members.get(ROOT)
    gone = (repo.members[place].manifest.weight_hashes for place in places & repo.members.keys())
    is_at_root = root is not None and root.manifest.weight_hashes in gone
    notes = ["The repo's root has the same weights, and they stay. Push others there with --layout root --replace."]
    return Plan(f"Remove {some(names)}", notes if is_at_root else [], writes, frozenset(deletes))
