"""Check the checkpoints' branches against their manifests, by the hashes that the Hub lists."""

import re
from collections.abc import Iterator
from dataclasses import replace

from hubpub.errors import InputError
from hubpub.models.branch_content import differences, hashes_of
from hubpub.models.branches import members_with_branch
from hubpub.models.manifests.collection import Member, inside
from hubpub.models.manifests.release import RELEASE
from hubpub.models.state import read_repo
from hubpub.results import Problem, VerifyResult
from hubpub.runtime.scratch import Scratch
from hubpub.targets import open_branches, open_target
from hubpub.targets.base import DEFAULT_BRANCH, Snapshot, Target
from hubpub.wording import some

_STEPS_NAME = re.compile(r"-step-[0-9]+$")


def with_branches(result: VerifyResult, snapshot: Snapshot, target: Target, scratch: Scratch) -> VerifyResult:
    try:
        if members := members_with_branch(read_repo(snapshot)):
            return _with_recorded(result, members, snapshot, target, scratch)
        if _STEPS_NAME.search(target.revision or ""):
            return _as_branch(result, snapshot, target, scratch)
    except InputError as error:
        # A damaged manifest is among the problems already.
        return replace(result, unchecked=(*result.unchecked, f"any branches ({error})")) if result.ok else result
    return result


def _as_branch(result: VerifyResult, head: Snapshot, target: Target, scratch: Scratch) -> VerifyResult:
    """A branch that agrees with its own manifest may still be stale, or hold another step."""
    with open_target("model", scratch, repo_id=target.repo_id, folder=None).snapshot() as main:
        for member in members_with_branch(read_repo(main)):
            if member.manifest.branch == target.revision and result.ok:
                problems = tuple(_problems(member, main, head))
                return replace(result, ok=not problems, problems=problems)
    return result


def _with_recorded(
    result: VerifyResult, members: list[Member], snapshot: Snapshot, target: Target, scratch: Scratch
) -> VerifyResult:
    if not target.repo_id:
        return _skipping(result, members, "a folder has none; give --repo-id")
    hub = open_branches(target, scratch)
    refs = hub.refs()
    main = refs.branches.get(DEFAULT_BRANCH, snapshot.commit)
    current = members if main == snapshot.commit else members_with_branch(read_repo(hub.at(str(main))))
    followed = {(member.place, member.manifest_sha256) for member in current}
    problems, files, moved_on = list(result.problems), result.files_checked, []
    for member in members:
        name = str(member.manifest.branch)
        if (member.place, member.manifest_sha256) not in followed:
            moved_on.append(member)
        elif name in refs.tags:
            problems.append(Problem(name, "invalid", "a tag has the name of this branch, and may be loaded instead"))
        elif name not in refs.branches or (head := hub.at(refs.branches[name])).is_blank:
            problems.append(Problem(name, "missing", f"the branch of {member.place}; any push or sync makes it"))
        else:
            problems += _problems(member, snapshot, head)
            files += len(member.manifest.files)
    result = replace(result, ok=not problems, problems=tuple(problems), files_checked=files)
    return _skipping(result, moved_on, f"they follow {DEFAULT_BRANCH}, where their checkpoints have changed or gone")


def _problems(member: Member, main: Snapshot, head: Snapshot) -> Iterator[Problem]:
    manifest = inside(member.place, RELEASE)
    for path, kind in differences(member, main, head).items():
        if kind == "altered":
            detail = f"its SHA-256 is {head.sha256(path)}, and that of {member.place} is {hashes_of(member)[path]}"
        else:
            detail = f"{manifest} {'does not list' if kind == 'extra' else 'needs'} it"
        yield Problem(f"{member.manifest.branch}:{path}", kind, detail)


def _skipping(result: VerifyResult, members: list[Member], reason: str) -> VerifyResult:
    names = some(member.manifest.branch for member in members)
    return replace(result, unchecked=(*result.unchecked, f"the branches {names} ({reason})")) if members else result
