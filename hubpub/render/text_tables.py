"""A table as Markdown, LaTeX or CSV, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hubpub.render.templates import markdown_text

_GREEK = "alpha beta gamma delta epsilon eta theta lambda mu pi rho sigma tau omega"
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After a line break, LaTeX would take these three as its arguments.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    "±": r"$\pm$",
    **{letter: f"$\\{name}$" for letter, name in zip("αβγδεηθλμπρστω", _GREEK.split(), strict=True)},
}
# What the smallest usual page holds, in lines of a table and in characters of a caption's line.
_PAGE_LINES, _LINE_CHARACTERS = 40, 60
# LaTeX stops if too many floats wait for a page.
_MOST_FLOATS = 8


class Cell(NamedTuple):
    text: str
    is_bold: bool = False


Rows = Sequence[Sequence[str | Cell]]


def markdown_table(rows: Rows, text_columns: int = 1) -> str:
    """The first row is the header. Columns after the first `text_columns` are aligned to the right."""
    cells = [
        [f"**{markdown_text(text)}**" if bold else markdown_text(text) for text, bold in _cells(row)] for row in rows
    ]
    rule = ["---" if index < text_columns else "--:" for index in range(len(rows[0]))]
    return "".join(f"| {' | '.join(row)} |\n" for row in [cells[0], rule, *cells[1:]])


def latex_table(rows: Rows, caption: str, label: str) -> str:
    cells = [
        [rf"\textbf{{{latex_text(text)}}}" if bold else latex_text(text) for text, bold in _cells(row)] for row in rows
    ]
    header, *body = map(_latex_row, cells)
    return _latex_float("table", len(rows[0]), [header, r"\midrule", *body], caption, label)


def latex_sections(
    header: Sequence[str], sections: Mapping[str, Sequence[Sequence[str]]], caption: str, label: str
) -> str:
    """Rows of a name and numbers, under headings. It goes on in further tables, as `longtable` fails in two columns."""
    floats = []
    for number, page in enumerate(_pages(sections, _PAGE_LINES - len(caption) // _LINE_CHARACTERS), 1):
        lines = [_latex_row(list(map(latex_text, header)))]
        for heading, rows in page:
            lines += [
                r"\midrule",
                _latex_row([rf"\multicolumn{{{len(header)}}}{{l}}{{\textbf{{{latex_text(heading)}}}}}"]),
            ]
            lines += [_latex_row([latex_text(name), *map(_latex_numbers, numbers)]) for name, *numbers in rows]
        titles = (caption, label) if number == 1 else (f"{caption.partition('.')[0]}, continued.", f"{label}-{number}")
        floats.append(_latex_float("table*", len(header), lines, *titles))
        floats += [] if number % _MOST_FLOATS else ["\\clearpage\n"]
    return "\n".join(floats)


def _pages(
    sections: Mapping[str, Sequence[Sequence[str]]], room: float
) -> Iterator[list[tuple[str, Sequence[Sequence[str]]]]]:
    """`room` is the first page's. Only a section that is longer than that is divided."""
    page: list[tuple[str, Sequence[Sequence[str]]]] = []
    most = max(int(room) - 2, 1)
    for heading, rows in sections.items():
        for part in (rows[start : start + most] for start in range(0, len(rows), most)):
            # A heading and its rule.
            height = len(part) + 1.5
            if page and height > room:
                yield page
                page, room = [], _PAGE_LINES
            page.append((heading, part))
            room -= height
    yield page


def _latex_numbers(text: str) -> str:
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", latex_text(text))


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_float(environment: str, columns: int, body: Sequence[str], caption: str, label: str) -> str:
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        rf"\begin{{{environment}}}",
        r"\centering",
        rf"\caption{{{latex_text(caption)}}}",
        rf"\label{{tab:{label}}}",
        # Shrinks a table that is wider than the page.
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}",
        *(r"\toprule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def latex_text(text: str) -> str:
    """pdfLaTeX stops at most characters beyond ASCII, so those are transliterated."""
    from anyascii import anyascii

    plain = "".join(one if one in _LATEX else anyascii(one) if one.isprintable() else " " for one in text)
    return re.sub(r"-(?=-)", "-{}", plain.translate(str.maketrans(_LATEX)))


def csv_table(rows: Sequence[Sequence[object]]) -> str:
    content = io.StringIO()
    csv.writer(content).writerows([map(_inert, row) for row in rows])
    return content.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    is_formula = (
        type(cell) is str and re.match(r"\s*[=+@-]|[\t\r]", cell) and not re.fullmatch(r"-[\d.]+(e-?\d+)?", cell)
    )
    return f"'{cell}" if is_formula else cell


def _cells(row: Sequence[str | Cell]) -> list[Cell]:
    return [cell if isinstance(cell, Cell) else Cell(cell) for cell in row]
