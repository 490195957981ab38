"""Read and edit a repo's card (README.md). Only hubpub's keys and marked block change; the owner's lines stay."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import yaml

from hubpub.errors import InputError
from hubpub.privacy import secret_scan
from hubpub.render.templates import plain_text
from hubpub.targets.base import Snapshot

PATH = "README.md"
BEGIN = "<!-- hubpub:begin (rewritten by every push; add your own text above or below this block) -->"
END = "<!-- hubpub:end -->"
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\r?\n(.*?)^---[ \t]*(?:\r?\n|\Z)", re.DOTALL | re.MULTILINE)
# Matches from the last begin marker before the end marker, so that a stray marker cannot swallow the owner's text.
_BLOCK = re.compile(rf"<!-- hubpub:begin(?:(?!<!-- hubpub:begin).)*?{END}", re.DOTALL)
_BREAKING = {"Cc", "Cs", "Zl", "Zp"}
_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class BadMetadata(InputError):
    def __init__(self, place: str, cause: str) -> None:
        super().__init__(f"{place} in the target: {cause}. Correct it first.")
        self.place, self.cause = place, cause


@dataclass(frozen=True)
class Card:
    front_matter: str
    metadata: Mapping[str, Any]
    body: str

    @classmethod
    def read(cls, snapshot: Snapshot) -> Self:
        return cls.parse(snapshot.read(PATH) if PATH in snapshot.files else b"")

    @classmethod
    def parse(cls, content: bytes) -> Self:
        text = content.decode("utf-8-sig", "surrogateescape")
        match = _FRONT_MATTER.match(text)
        if not match:
            return cls("", {}, text)
        try:
            metadata = yaml.load(match[1], _Loader) or {}
        except (yaml.YAMLError, ValueError) as error:
            mark = getattr(error, "problem_mark", None)
            place = f"{PATH}, line {mark.line + 2}" if mark else PATH
            raise BadMetadata(place, "the metadata is not valid YAML") from error
        if not isinstance(metadata, dict):
            raise BadMetadata(PATH, "the metadata between the --- lines is no mapping")
        return cls(match[1].replace("\r\n", "\n"), metadata, text[match.end() :])

    @property
    def has_block(self) -> bool:
        return bool(_BLOCK.search(self.body))

    @property
    def has_title(self) -> bool:
        """Whether the owner wrote a title above our block."""
        return bool(re.search(r"^# ", self.body.partition("<!-- hubpub:begin")[0], re.MULTILINE))

    @property
    def title(self) -> str | None:
        """The first heading, as plain text."""
        heading = re.search(r"^# +(.+?)\s*$", self.body, re.MULTILINE)
        return heading and plain_text(heading[1])

    def updated(self, metadata: Mapping[str, Any], block: str | None = None) -> bytes:
        """The card with these top-level keys set (None removes one), and with our block replaced if one is given."""
        changed = {key: value for key, value in metadata.items() if self.metadata.get(key) != value}
        body = self.body if block is None else self._body_with(f"{BEGIN}\n\n{block.strip()}\n\n{END}")
        return f"---\n{self._front_matter_with(changed)}---\n{body}".encode("utf-8", "surrogateescape")

    def _body_with(self, block: str) -> str:
        if match := _BLOCK.search(self.body):
            return self.body[: match.start()] + block + self.body[match.end() :]
        gap = "\n" if not self.body or self.body.endswith("\n") else "\n\n"
        return f"{self.body}{gap}{block}\n"

    def _front_matter_with(self, changed: Mapping[str, Any]) -> str:
        if not changed:
            return self.front_matter
        wanted = {
            key: value for key, value in {**self.metadata, **changed}.items() if key not in changed or value is not None
        }
        edited = self._edited_in_place(changed)
        try:
            if ascii(yaml.load(edited, _Loader)) == ascii(wanted):
                return edited
        except yaml.YAMLError:
            pass
        # Editing by line fails on flow style, or on an anchor inside an edited key. Dumping keeps values, not comments.
        return _dump(wanted)

    def _edited_in_place(self, changed: Mapping[str, Any]) -> str:
        """The front matter edited line by line. A YAML round trip would drop comments and turn `1.10` into `1.1`."""
        lines = re.findall(r".*\n", self.front_matter)
        root = yaml.compose(self.front_matter, _Loader)
        starts = [(key.value, key.start_mark.line) for key, _ in getattr(root, "value", None) or []]
        stop = len(lines)
        for key, start in reversed(starts):
            if key in changed:
                while stop > start + 1 and lines[stop - 1].lstrip()[:1] in ("", "#"):
                    stop -= 1
                lines[start:stop] = [] if changed[key] is None else [_dump({key: changed[key]})]
            stop = start
        added = {key: value for key, value in changed.items() if key not in self.metadata and value is not None}
        return "".join(lines) + (_dump(added) if added else "")


def with_block_changed(content: bytes, change: Callable[[str], str]) -> bytes:
    text = _BLOCK.sub(lambda block: change(block[0]), content.decode("utf-8", "surrogateescape"), count=1)
    return text.encode("utf-8", "surrogateescape")


def check_card_text(flag: str, text: str | None) -> None:
    if text is not None and secret_scan.holds_secret(text, with_home=True):
        raise InputError(f"{flag} holds a secret or your home folder, and would be published. Give another value.")
    # `isprintable` would refuse a no-break space, and the joiners that some scripts need.
    if text is not None and (not text.strip() or _BREAKING.intersection(map(unicodedata.category, text))):
        raise InputError(f"{flag} takes one line of text.")


def listed(value: object) -> list[str]:
    """A metadata value that may be one text or a list of them."""
    return [str(item) for item in value] if isinstance(value, list) else [str(value)] if value else []


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: Any, text: str) -> Any:
    # The Hub reads YAML 1.2 and `datasets` reads 1.1. They disagree on bare words such as 1e3, so quote everything but
    # plain names.
    plain = re.fullmatch(r"[A-Za-z_]([\w./*@ -]*[\w*])?", text, re.ASCII) and text.lower() not in ("y", "n")
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=None if plain else '"')


_Dumper.add_representer(str, _represent_text)


def _dump(metadata: Mapping[str, Any]) -> str:
    return yaml.dump(dict(metadata), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
