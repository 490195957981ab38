"""Draw several figures while the caller goes on."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from hubpub.render.curves import load_drawing
from hubpub.runtime import forking


def started(drawings: Sequence[Callable[[], bytes]]) -> AbstractContextManager[Callable[[], list[bytes]]]:
    """Start the drawings, which can be pickled, and yield a function that waits for their pictures."""
    if len(drawings) > 1:
        # Otherwise each child would import it for itself.
        load_drawing()
    return forking.started(drawings)
