"""Home folders, whose names are their owners'."""

import getpass
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

# Images and clouds give these to everyone, so they name nobody, and agents' rollouts are full of them.
_GENERIC = re.compile(
    r"(root|admin|(app|azure|ec2-|sagemaker-|studio-lab-|my|test|dev|docker)?user(name)?|ubuntu|debian|centos|fedora"
    r"|runner|jovyan|vscode|codespace|gitpod|coder|docker|node|ray|app|agent|sandbox|dev|test|guest|nobody|nonexistent"
    r"|home|tmp|data|work|workspace|content|this_studio|zeus|)\d*",
    re.IGNORECASE,
)
_SLASH = r"[/\\]+"
# Windows allows spaces in names, as in `Ada Lovelace` or `OneDrive - Lab`. A flag, a colon's space or words after a
# file's name end a path.
_WORDS_AFTER_FILE = r"(?:(?<=\.[a-z]{2})|(?<=\.[a-z]{3})|(?<=\.[a-z]{4})) [a-z]+ "
_PART = rf"[^\s/\\\"`]+(?:(?<!:)(?!{_WORDS_AFTER_FILE}) (?!--?\w)[^\s/\\\"`]+){{0,5}}"
_HOMES = r"(?:home\d*|homes|Users|(?<=:[/\\])users)"
_DRIVE = r"(?:(?i:file)://[\w.-]*)?(?:/?[A-Za-z]:)?"
# Below the root, as in /nfs/home/ada/runs, a home folder must hold something: /api/home/feed is no path in one.
_HOME = (
    rf"{_DRIVE}(?:\.\.{_SLASH})*(?:\.\.)?{_SLASH}(?:root|(?:mnt/[a-z]/)?{_HOMES}{_SLASH}{_PART}"
    r"|users/(?!me/)[a-z][\w.-]*(?=/[^/])"
    rf"|(?:[\w$.-]+{_SLASH}){{1,4}}{_HOMES}{_SLASH}{_PART}(?={_SLASH}[^/\\]))|~(?:[a-z][\w.-]*)?(?=/[\w.])"
)
_BELOW = rf"(?P<below>(?:{_SLASH}{_PART})*+)[/\\]*"
# A metric may be named after its data, as in `val-core//home/ada/data/gsm8k/acc`.
_HOME_IN_NAME = rf"(?<![A-Za-z0-9.]){_DRIVE}(?:(?:/[\w.-]+){{0,4}}/|\\){_HOMES}[/\\]{_PART}"


def own_homes() -> tuple[str, ...]:
    """The home folder of the user who runs this, as it may be spelt. None of them has a generic name."""
    return _own_homes(os.environ.get("HOME"), own_login())


@cache
def _own_homes(_home_variable: str | None, login: str) -> tuple[str, ...]:
    homes = {os.path.expanduser(home).rstrip("/\\") for home in ("~", f"~{login}")}  # noqa: PTH111 (never raises)
    spellings = {one for home in homes if Path(home).is_absolute() for one in (home, os.path.realpath(home))}
    return tuple(sorted(home for home in spellings if not _GENERIC.fullmatch(Path(home).name) and home.isprintable()))


def own_login() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return ""


def own_names() -> set[str]:
    return {name for name in (own_login(), *(Path(home).name for home in own_homes())) if not _GENERIC.fullmatch(name)}


def names_a_person(folder: Path) -> bool:
    return folder.name in own_names() or folder.resolve().parent.name in ("home", "Users")


class HomePaths:
    """Takes the owner's name out of paths in anyone's home folder."""

    def __init__(self, *, with_own: bool = True) -> None:
        own = own_homes() if with_own else ()
        # Every text that is changed holds one of these.
        self.clues = ["/home", "\\home", "/Users", "\\Users", "/users", "\\users", "/root", "~", *own]
        own_home = "".join(rf"{re.escape(home)}(?![^/\\])|" for home in own)
        self._path, self._in_name = re.compile(f"(?:{own_home}{_HOME}){_BELOW}"), re.compile(own_home + _HOME_IN_NAME)

    def cut(self, text: str) -> str:
        """The last part, if all of the text is such a path. The folder itself gives `~`."""
        return text if (below := self.below(text)) is None else re.split(_SLASH, below)[-1] or "~"

    def below(self, text: str) -> str | None:
        """What follows the home folder, if all of the text is such a path."""
        return found["below"] if len(text) <= 4096 and (found := self._path.fullmatch(text)) else None

    def in_name(self, name: str) -> str:
        """A field's name with `~` for a home folder. The rest stays, as it tells the field from others."""
        return self._in_name.sub("~", name) if "/" in name or "\\" in name else name
