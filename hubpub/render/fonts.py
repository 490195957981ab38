"""Users' names as text that the plot's font can show, in the room that there is."""

import unicodedata
from functools import cache
from pathlib import Path

from matplotlib import get_data_path
from matplotlib.font_manager import FontProperties, get_font
from matplotlib.ft2font import LoadFlags

# matplotlib's own copy, so that the machine's fonts never change a plot.
_FONT_FILE = Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
_JOINERS = "\u200c\u200d"
_LONGEST_LABEL = 400


def font(size: float) -> FontProperties:
    return FontProperties(fname=_FONT_FILE, size=size)


def label(text: str, size: float, inches: float) -> str:
    """One line of `size` points that fits in `inches`. Names often differ only at one end, so the middle is cut."""
    if len(text) > _LONGEST_LABEL:
        text = text[: _LONGEST_LABEL // 2] + "…" + text[-_LONGEST_LABEL // 2 :]
    pieces = [_shown(character) for character in unicodedata.normalize("NFC", text)]
    kept = len(pieces)
    shown = "".join(pieces)
    while kept and width(shown, size) > inches:
        kept -= 1
        shown = "".join([*pieces[: (kept + 1) // 2], "…", *pieces[len(pieces) - kept // 2 :]])
    return shown


def two_lines(text: str, size: float, inches: float) -> list[str]:
    """One line if that is enough, else two, broken between words where possible."""
    # Less than two full lines, because the break falls between characters.
    shown = label(text, size, 2 * inches - size / 36)
    if width(shown, size) <= inches:
        return [shown]
    fitting = [cut for cut in range(len(shown)) if max(width(shown[:cut], size), width(shown[cut:], size)) <= inches]
    cut = max(fitting, key=lambda cut: (shown[cut - 1] in " _-/…]", cut), default=len(shown) // 2)
    return [shown[:cut], shown[cut:]]


def width(text: str, size: float) -> float:
    """In inches, without kerning or joining, both of which only narrow a text."""
    return sum(map(_advance, text)) * size / 72


@cache
def _shown(character: str) -> str:
    """The character; else its Latin spelling, where the font lacks it; else its code."""
    code = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}.get(character, f"[U+{ord(character):04X}]")
    if not character.isprintable() and character not in _JOINERS:
        return code
    if get_font(_FONT_FILE).get_char_index(ord(character)):
        return character
    from anyascii import anyascii

    return anyascii(character) or ("" if unicodedata.category(character).startswith("M") else code)


@cache
def _advance(character: str) -> float:
    face = get_font(_FONT_FILE)
    return face.load_char(ord(character), LoadFlags.NO_SCALE).horiAdvance / face.units_per_EM
