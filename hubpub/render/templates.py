"""Render Jinja templates, with filters that escape users' text for Markdown, Python and the shell."""

import html
import re
import shlex
from functools import cache
from pathlib import Path
from typing import Any

from hubpub import wording

_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def render(template: str, /, **values: object) -> str:
    """Fill in a file of `templates/`. Pass users' text through the `md`, `py` or `sh` filter."""
    return _environment().get_template(template).render(**values)


def markdown_text(value: object) -> str:
    """The value escaped for Markdown, so that it shows literally in a paragraph, a table cell or a link."""
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value))
    escaped = _MARKUP.sub(r"\\\g<0>", html.escape(text, quote=False))
    # Two backslashes and a bracket are the Hub's delimiter for maths.
    return re.sub(r"\\\\(?=[()]|\\[\[\]])", "&#92;", escaped)


def markdown_lines(text: str) -> str:
    """As `markdown_text`, but with its line breaks and indentation, and with at most one blank line in a row."""
    lines = re.sub(r"\n\s*\n", "\n\n", text.expandtabs(4)).strip("\n").split("\n")
    return "<br>".join(re.sub("^ +", lambda spaces: "&nbsp;" * len(spaces[0]), markdown_text(line)) for line in lines)


def plain_text(markdown: str) -> str:
    """Undo `markdown_text`."""
    return html.unescape(re.sub(r"\\(\W|_)", r"\1", markdown))


def fenced(text: str) -> str:
    """The text as a code block, with a fence that nothing in it can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    shown = _UNPRINTABLE.sub(lambda match: match[0] if match[0] in "\n\t" else ascii(match[0])[1:-1], text)
    return f"{fence}text\n{shown}\n{fence}"


def python_string(value: object) -> str:
    """The value as a Python string literal that cannot close a code fence or imitate the card's block markers."""
    escaped = "".join(_in_python_string(character) for character in str(value))
    return f'"{escaped}"'


def _in_python_string(character: str) -> str:
    if character in '"`<':
        return '\\"' if character == '"' else f"\\x{ord(character):02x}"
    return repr(character)[1:-1]


@cache
def _environment() -> Any:
    import jinja2

    package = Path(__file__).resolve().parents[1]
    # A wheel carries the templates inside the package; a checkout has them beside it.
    folder = package / "templates" if (package / "templates").is_dir() else package.parent / "templates"
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        md=markdown_text,
        lines=markdown_lines,
        fenced=fenced,
        py=python_string,
        sh=shlex.quote,
        size=wording.size,
        counted=wording.count,
    )
    return environment
