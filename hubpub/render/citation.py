"""A release's BibTeX entry, and the card's blocks for it and for the Spaces. Later pushes leave those alone."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from hubpub.errors import InputError
from hubpub.render.card import Card
from hubpub.render.templates import render
from hubpub.render.text_tables import latex_text

_BLOCK = re.compile(
    r"<!-- hubpub:release (?P<tag>\S+) -->(?:(?!<!-- hubpub:release ).)*?<!-- hubpub:release-end -->", re.DOTALL
)
_SPACES = re.compile(r"<!-- hubpub:spaces -->(?:(?!<!-- hubpub:).)*<!-- hubpub:spaces-end -->", re.DOTALL)
# Several words that may be a whole name, unlike `van Rossum`.
_WHOLE_NAME = re.compile(r"(?![a-z{])\S+(\s+\S+)+")
# One name or initials, as follow a family name of several words.
_GIVEN_NAME = re.compile(r"(\w[^\sA-Z.]*(-\w+)?|\w\.)(\s*-?\w\.)*")
_SUFFIX = re.compile(r"[JS]r\.?|I{2,3}|IV")
_ENTRY = re.compile(r"^@misc\{.*?^\}", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Citation:
    title: str | None
    authors: Sequence[str]
    arxiv: str | None

    def fields(self) -> list[str]:
        """The entry's lines for what is given. BibTeX styles keep the case of text in double braces."""
        return [
            *([f"  title = {{{{{_text(self.title)}}}}},"] if self.title else []),
            *([f"  author = {{{' and '.join(map(_name, self.authors))}}},"] if self.authors else []),
            *([f"  eprint = {{{self.arxiv}}},", "  archivePrefix = {arXiv},"] if self.arxiv else []),
        ]

    def bibtex(self, repo_id: str, tag: str, url: str, year: int) -> str:
        fields = replace(self, authors=self.authors or [repo_id.partition("/")[0]]).fields()
        key = re.sub(r"[^A-Za-z0-9]+", "_", f"{repo_id}_{tag}")
        ending = [
            f"  year = {{{year}}},",
            "  publisher = {Hugging Face},",
            f"  version = {{{_text(tag)}}},",
            f"  url = {{{url}}}",
        ]
        return "\n".join([f"@misc{{{key},", *fields, *ending, "}"])


def authors_in(given: Iterable[str]) -> list[str]:
    """One name for each author. BibTeX reads a comma as in `Lovelace, Ada`, so a list must be split or refused."""
    authors = []
    for text in given:
        if "\\" in text:
            raise InputError(f"--author {text}: write the letters themselves, as in Gödel, and no TeX.")
        pieces = list(filter(None, map(str.strip, _between(r"[;，、]|,?\s+(?:and|&)\s+", text))))
        # As in `A B, C D and E F`.
        is_a_list = len(pieces) > 1 and ";" not in text and not any("," in piece for piece in pieces[1:])
        for piece in pieces:
            if not (names := _names_in(list(filter(None, map(str.strip, _between(",", piece)))), is_a_list)):
                raise InputError(
                    f"--author {text}: it is not clear how many people this names. Give --author once for each, and "
                    'put a family name of several words in braces, as in "{Le Guin}, Ursula".'
                )
            authors += names
    return authors


def _names_in(parts: list[str], is_a_list: bool) -> list[str]:
    """The names among text that had commas between these parts. Empty if that is not clear."""
    if len(parts) < 2:
        return parts
    if all(map(_WHOLE_NAME.fullmatch, parts)) and (len(parts) > 2 or is_a_list):
        return parts
    if len(parts) == 2 and _SUFFIX.fullmatch(parts[1]) and _WHOLE_NAME.fullmatch(parts[0]):
        first, last = parts[0].rsplit(maxsplit=1)
        return [f"{last}, {parts[1]}, {first}"]
    is_family_name = not _WHOLE_NAME.fullmatch(parts[0]) or (_GIVEN_NAME.fullmatch(parts[-1]) and parts[0][-1] != ".")
    has_only_a_suffix_between = len(parts) == 2 or _SUFFIX.fullmatch("".join(parts[1:-1]))
    return [", ".join(parts)] if is_family_name and has_only_a_suffix_between and "et al" not in parts[-1] else []


def _between(separator: str, text: str) -> list[str]:
    """Split the text, but not inside braces."""
    return re.split(rf"(?:{separator})(?![^{{]*\}})", text)


def _name(author: str) -> str:
    """Braces keep a name's words together."""
    parts = re.split(r"\{([^{}]*)\}", author)
    return "".join(f"{{{_text(part)}}}" if at % 2 else _text(part) for at, part in enumerate(parts))


def _text(text: str) -> str:
    """Letters stay as they are, since names must not be transliterated. BibTeX counts escaped braces too."""
    escaped = re.sub(r"[ -~]+", lambda run: latex_text(run[0]), text)
    escaped = re.sub(r"\s", " ", re.sub("[\u00a0\u2007\u202f]", "~", escaped))
    return re.sub(r"\\([{}])", lambda brace: rf"\textbrace{'left' if brace[1] == '{' else 'right'}{{}}", escaped)


def bibtex_in(card: Card, tag: str) -> str | None:
    """The entry, if the card is that of the release `tag`."""
    block = _BLOCK.search(card.body)
    entry = _ENTRY.search(block[0]) if block and block["tag"] == tag else None
    return entry and entry[0]


def tag_in(card: Card) -> str | None:
    block = _BLOCK.search(card.body)
    return block and block["tag"]


def repos_in(card: Card) -> dict[str, str]:
    """The ids of the repos that the card's release covers, by their type."""
    block = _BLOCK.search(card.body)
    return {kind: name for name, kind in re.findall(r"--repo-id (\S+) --repo-type (\w+)", block[0] if block else "")}


def with_release(content: bytes, **values: object) -> bytes:
    """The card with its release block, in place of an earlier release's."""
    return _with_block(content, _BLOCK, render("release.md.jinja", **values))


def with_space(content: bytes, name: str) -> bytes:
    """The card with a link to the Space. Those of earlier releases stay, as their Spaces do."""
    block = _SPACES.search(content.decode("utf-8", "surrogateescape"))
    names = re.findall(r"/spaces/([\w./-]+)\)", block[0] if block else "")
    return content if name in names else _with_block(content, _SPACES, render("spaces.md.jinja", names=[name, *names]))


def _with_block(content: bytes, pattern: re.Pattern[str], block: str) -> bytes:
    text, replaced = pattern.subn(lambda _: block.strip(), content.decode("utf-8", "surrogateescape"), count=1)
    return (text if replaced else f"{text.rstrip()}\n\n{block.strip()}\n").encode("utf-8", "surrogateescape")
