"""A release's Space: the explorer's static site of the tagged data."""

from dataclasses import dataclass, replace
from functools import partial

from hubpub.dataset.dataset import Dataset
from hubpub.errors import InputError
from hubpub.explorer.export import build_site
from hubpub.explorer.site_plan import site_plan
from hubpub.flags import ReleaseFlags
from hubpub.render import card
from hubpub.render.card import Card, listed
from hubpub.render.citation import tag_in
from hubpub.render.templates import render
from hubpub.runtime import progress
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import Snapshot
from hubpub.targets.hub.target import HubTarget
from hubpub.targets.plan import Plan
from hubpub.targets.publish import publish

# The key of a Space's card that says which tag and commit of the dataset the site shows.
_SHOWN = "hubpub_release"


@dataclass
class Space:
    """Call `check` before anything is written, and `release` once the dataset is tagged."""

    name: str
    options: ReleaseFlags
    scratch: Scratch

    def __post_init__(self) -> None:
        self.notes: list[str] = []
        self.is_private = True
        # Set once the Space has the tag.
        self.commit: str | None = None
        self._dataset = str(self.options.dataset)
        self._must_be_private = True
        self._files: dict[str, Blob] = {}
        self._site_notes: list[str] = []
        self._built_from: str | None = None

    def check(self) -> None:
        tag = self.options.tag
        data, latest, head = self._data(tag), self._data(self.options.revision), self._head(None)
        self._must_be_private = latest.private or latest.gated
        self.is_private = head.private if head.exists else self._must_be_private
        self._check_target(head)
        if self.is_private:
            self.notes.append(f"{self.name} (space) is private, so a reviewer cannot open it.")
        if (tagged := self._head(tag)).exists:
            if not data.exists or _shown(tagged) != data.commit:
                raise InputError(
                    f"{self.name} (space): {tag} already names a site of other data, and hubpub never moves a tag. "
                    "Nothing was changed. Choose another name, or another Space."
                )
            self.commit = tagged.commit
            return
        if data.exists and _withholds_more(latest, data):
            raise InputError(
                f"{self._dataset} has left out data since {tag}, and the Space would publish that again. "
                "Nothing was changed. Take a new tag."
            )
        if not self.options.dry_run:
            self._target(None).check_writable()
        # Now, so that no card is tagged with a link to a site that cannot be built.
        self._build(data if data.exists else latest)

    def release(self, title: str | None) -> None:
        if self.commit:
            return
        tag, branch = self.options.tag, None
        if (data := self._data(tag)).exists:
            self._build(data)
            if not self._is_newer(data, _shown(self._head(None))):
                branch = f"release-{tag}"
                self.notes.append(f"{self.name} (space) goes on showing a later release. Its tag {tag} has this one.")
        self.notes += self._site_notes
        if self.options.dry_run:
            return
        target = self._target(branch)
        # This creates the Space. A plan made before that would not know the files that it starts with.
        target.send_early({})
        _, changes = publish(target, partial(self._plan, title=title))
        self.notes += changes.notes
        target.tag(tag, str(changes.commit))
        self.commit = changes.commit

    def _check_target(self, head: Snapshot) -> None:
        if head.exists and self._must_be_private and not head.private:
            raise InputError(
                f"{self.name} (space) is open to anyone, and {self._dataset} is private or gated. Nothing was "
                f"published there. Make it private at {self._target(None).url}/settings, or give a new Space."
            )
        site_plan(head, self.name, {}, "")
        if _shown(head) and self._dataset not in listed(Card.read(head).metadata.get("datasets")):
            raise InputError(f"{self.name} (space) shows another dataset. Nothing was changed. Give a new Space.")

    def _is_newer(self, data: Snapshot, shown: str | None) -> bool:
        """Whether the release follows the one that is shown. A squash cuts the history, so the card is asked first."""
        if shown is None or tag_in(Card.read(self._data(self.options.revision))) == self.options.tag:
            return True
        return HubTarget(self._dataset, "dataset", self.scratch).descends_from(str(data.commit), shown)

    def _build(self, data: Snapshot) -> None:
        if data.commit != self._built_from:
            with progress.task("Building the site"):
                site = build_site(Dataset.open(data), self._dataset, self.scratch)
            self._files, self._site_notes, self._built_from = site.files, site.notes, data.commit

    def _plan(self, head: Snapshot, title: str | None) -> Plan[None]:
        self._check_target(head)
        tag, current = self.options.tag, Card.read(head)
        metadata: dict[str, object] = {"sdk": "static", "app_file": "index.html", "datasets": [self._dataset]}
        metadata |= {"models": [self.options.model]} if self.options.model else {}
        metadata |= {} if _shown(head) else {"title": title or self.name.partition("/")[2]}
        if current.body.strip().startswith("Check out the configuration reference"):
            # The line that the Hub starts a Space with.
            current = replace(current, body=current.body.strip().partition("\n")[2])
        text = render("space_card.md.jinja", dataset=self._dataset, tag=tag)
        content = current.updated(metadata | {_SHOWN: {"tag": tag, "commit": self._built_from}}, text)
        return site_plan(head, self.name, self._files | {card.PATH: Blob.of_bytes(content)}, f"Release {tag}")

    def _target(self, revision: str | None) -> HubTarget:
        return HubTarget(self.name, "space", self.scratch, revision=revision, public=not self._must_be_private)

    # A snapshot of the Hub needs no closing.
    def _head(self, revision: str | None) -> Snapshot:
        with self._target(revision).snapshot() as snapshot:
            return snapshot

    def _data(self, revision: str | None) -> Snapshot:
        with HubTarget(self._dataset, "dataset", self.scratch, revision=revision).snapshot() as snapshot:
            return snapshot


def _shown(space: Snapshot) -> str | None:
    """The dataset's commit."""
    match Card.read(space).metadata.get(_SHOWN):
        case {"commit": commit}:
            return str(commit)
    return None


def _withholds_more(later: Snapshot, earlier: Snapshot) -> bool:
    now, then = (Dataset.open(snapshot).index.rules for snapshot in (later, earlier))
    return (
        not all(map(then.withheld.has, now.withheld.dropped))
        or now.withheld.metrics_only > then.withheld.metrics_only
        or now.withheld.no_hyperparameters > then.withheld.no_hyperparameters
        or not {*now.removed, *now.removed_evaluations} <= {*then.removed, *then.removed_evaluations}
    )
