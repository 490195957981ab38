"""Fit users' names into the characters of the figures' font, and into the space available."""

import unicodedata
from functools import cache
from typing import Any

_JOINERS = "\u200c\u200d"
_LONGEST_LABEL = 400


def shortened(text: str, size: float, inches: float) -> str:
    """The text, shortened to fit `inches` at `size` points. The middle is cut, as names often differ at one end."""
    if len(text) > _LONGEST_LABEL:
        text = text[: _LONGEST_LABEL // 2] + "…" + text[-_LONGEST_LABEL // 2 :]
    pieces = [_shown(character) for character in unicodedata.normalize("NFC", text)]
    kept = len(pieces)
    shown = "".join(pieces)
    while kept and width(shown, size) > inches:
        kept -= 1
        shown = "".join([*pieces[: (kept + 1) // 2], "…", *pieces[len(pieces) - kept // 2 :]])
    return shown


def wrapped(text: str, size: float, inches: float) -> str:
    """The text on one line if it fits, or else on two, broken between words where possible."""
    # Allow a little less than two full lines, because the break can fall only between characters.
    shown = shortened(text, size, 2 * inches - size / 36)
    if width(shown, size) <= inches:
        return shown
    fitting = [cut for cut in range(len(shown)) if max(width(shown[:cut], size), width(shown[cut:], size)) <= inches]
    cut = max(fitting, key=lambda cut: (shown[cut - 1] == " ", shown[cut - 1] in "_-/…]", cut), default=len(shown) // 2)
    return f"{shown[:cut]}\n{shown[cut:]}"


def width(text: str, size: float) -> float:
    """The text's width in inches. Kerning and joining are ignored, since they only make text narrower."""
    return sum(map(_advance, text)) * size / 72


@cache
def _shown(character: str) -> str:
    """The character if the font has it, or else its Latin spelling, or else a code such as [U+0007]."""
    code = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}.get(character, f"[U+{ord(character):04X}]")
    if not character.isprintable() and character not in _JOINERS:
        return code
    if _font().get_char_index(ord(character)):
        return character
    from anyascii import anyascii

    return anyascii(character) or ("" if unicodedata.category(character).startswith("M") else code)


@cache
def _advance(character: str) -> float:
    from matplotlib.ft2font import LoadFlags

    return float(_font().load_char(ord(character), LoadFlags.NO_SCALE).horiAdvance / _font().units_per_EM)


def _font() -> Any:
    """Under `house_style` this is the font that ships with matplotlib, so the machine's fonts never change a plot."""
    from matplotlib.font_manager import findfont, get_font

    return get_font(findfont("DejaVu Sans"))
