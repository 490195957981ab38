"""Find data files whose paths the viewer cannot take."""

from collections.abc import Iterator

from hubpub.commands.doctor.checks.own_layout import LayoutDrift
from hubpub.commands.doctor.checks.resolution import Resolved
from hubpub.commands.doctor.findings import ROWS, SEARCH, STATISTICS, Finding, finding
from hubpub.dataset import layout

_DETAIL = "A data file has @ or % in its path, which fails the viewer for the whole config."
_MOVE = "--fix moves the files to folders with safe names, as the next push does. The ids stay in the rows."
_RENAME = "Rename the files or their folders without @ and %, and correct any pattern in the card that names them."


def path_findings(one: Resolved, drift: LayoutDrift | None) -> Iterator[Finding]:
    movable = {*drift.misnamed, *drift.mismatched} if drift else set()
    for path in one.files:
        if not layout.is_safe(path):
            remedy = _MOVE if path in movable and layout.is_data_file(path) else _RENAME
            breaks = [ROWS, SEARCH, STATISTICS]
            yield finding("path", _DETAIL, remedy, breaks=breaks, config=one.config.name, files=[path])
