"""Parse bare NaN and Infinity, which Python's `json` writes and Arrow's reader refuses.

`disguise` swaps each for a stand-in number before parsing, and `reveal` swaps it back. A match outside a float column,
such as inside a string, is not swapped back. The two counts then differ, and the caller uses the exact path.
"""

import math
import re

import pyarrow as pa
import pyarrow.compute as pc

_NAN, _INFINITY = 7.318264950174926e-291, 4.061937258409163e-292
_STAND_INS = {_NAN: math.nan, _INFINITY: math.inf, -_INFINITY: -math.inf}
# Each pattern starts with the literal word and then looks behind, so that the regex engine can skip ahead quickly.
_BARE = {
    re.compile(rb"NaN(?=[,}])(?:(?<=: NaN)|(?<=:NaN))"): repr(_NAN).encode(),
    re.compile(rb"Infinity(?=[,}])(?:(?<=[:-]Infinity)|(?<=: Infinity))"): repr(_INFINITY).encode(),
}


def disguise(lines: bytes) -> tuple[bytes, int]:
    swapped = 0
    for pattern, stand_in in _BARE.items():
        lines, found = pattern.subn(stand_in, lines)
        swapped += found
    return lines, swapped


def reveal(column: pa.Array) -> tuple[pa.Array, int]:
    if not pa.types.is_floating(column.type):
        return column, 0
    swapped = 0
    for stand_in, value in _STAND_INS.items():
        is_stand_in = pc.equal(column, stand_in)
        if is_stand_in.true_count:
            column, swapped = pc.if_else(is_stand_in, value, column), swapped + is_stand_in.true_count
    return column, swapped
