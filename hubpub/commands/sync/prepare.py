"""A table's `prepare` command, which makes publishable weights from a raw checkpoint."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.models.incoming import Skipped
from hubpub.privacy import secret_scan
from hubpub.runtime import progress
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.converters import filled
from hubpub.sources.checkpoints.discovery import WEIGHTS_DEPTH, raw_weights_in
from hubpub.sources.checkpoints.model_files import REWARD_STATE
from hubpub.sources.checkpoints.weight_files import holds_weights

# Prepared weights wait in scratch space for their commit. Once the next checkpoint would take them past this size, or
# past half the free space, the remaining checkpoints are deferred to another commit.
MOST_HELD_BYTES = 50 * 10**9
TAIL_LINES = 20
_TAIL_BYTES = 2**16
_LONGEST_LINE = 300
GRACE_SECONDS = 2
# The guard process leads the command's process group, and kills the group when its stdin closes. That happens when
# hubpub dies, even by SIGKILL.
_GUARD = "import os, sys; sys.stdin.read(); os.killpg(0, 9)"


def as_raw(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint marked as raw and pointed at the folder that `prepare` reads.

    A checkpoint that needs no preparing is returned unchanged.
    """
    if checkpoint.is_raw:
        return checkpoint
    # A trainer may keep loadable weights inside the folder that its merger reads, as verl does in actor/huggingface.
    raw = raw_weights_in(checkpoint.home, WEIGHTS_DEPTH)
    if raw and raw[0].prepare:
        return replace(checkpoint, is_raw=True, converter=raw[0], folder=raw[1])
    if holds_weights(checkpoint.folder) or not checkpoint.save or not checkpoint.save.has_end_sign:
        return checkpoint
    # Either the format is the user's own, or it is a known format whose shards are missing at the moment.
    policy = checkpoint.save.policy_folder
    return replace(checkpoint, is_raw=True, folder=checkpoint.folder if policy == checkpoint.home else policy)


class Preparer:
    """Prepares checkpoints for one commit, and defers any that would not fit in the scratch space."""

    def __init__(self, scratch: Scratch, *, dry_run: bool) -> None:
        self.deferred: set[Checkpoint] = set()
        self._scratch, self._dry_run = scratch, dry_run
        self._sizes: list[int] = []

    def prepare(self, template: tuple[str, ...], config_folder: Path, checkpoint: Checkpoint) -> Path:
        if self._dry_run:
            raise Skipped("a dry run does not run `prepare`; a real pass would, and would publish the result")
        if self._is_full():
            self.deferred.add(checkpoint)
            raise Skipped("it waits for the next commit")
        target = self._scratch.path("-prepared")
        target.mkdir()
        try:
            with progress.task(f"Preparing {checkpoint.source}"):
                self._run(
                    filled(map(_with_home, template), checkpoint.folder, target), config_folder, checkpoint, target
                )
        except InputError:
            shutil.rmtree(target, ignore_errors=True)
            raise
        self._sizes.append(sum(path.lstat().st_size for path in target.rglob("*")))
        return target

    def _is_full(self) -> bool:
        held, free = sum(self._sizes), shutil.disk_usage(self._scratch.root).free
        return bool(self._sizes) and held + max(self._sizes) > min(MOST_HELD_BYTES, (held + free) // 2)

    def _run(self, command: list[str], folder: Path, checkpoint: Checkpoint, target: Path) -> None:
        log = self._scratch.path(".log")
        with log.open("wb") as output:
            try:
                code = _run_guarded(command, folder, output)
            except OSError as error:
                raise InputError(
                    f"{checkpoint.source}: `prepare` cannot start {command[0]} ({error.strerror}). "
                    "Check the name, and the PATH of the scheduled job."
                ) from error
        if code or not holds_weights(target):
            ending = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
            cause = ending if code else "wrote no safetensors weights into {target}"
            quoted = textwrap.indent("\n".join([f"$ {shlex.join(command)}", *_tail(log)]), "    ")
            raise InputError(f"{checkpoint.source}: `prepare` {cause}. Mend it; the next pass tries again.\n{quoted}")
        _bring_reward_state(checkpoint, target)


def _run_guarded(command: list[str], folder: Path, output: BinaryIO) -> int:
    """Run the command so that it ends, with all its descendants, when hubpub does.

    Returns its exit code, or minus the signal that ended it. Raises `OSError` if it cannot start.
    """
    quiet = subprocess.DEVNULL
    guard_command = [sys.executable, "-I", "-S", "-c", _GUARD]
    with subprocess.Popen(guard_command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0) as guard:
        child = subprocess.Popen(
            command, cwd=folder, stdin=quiet, stdout=output, stderr=output, process_group=guard.pid
        )
        try:
            return child.wait()
        finally:
            _stop(child, guard.pid)


def _stop(child: "subprocess.Popen[bytes]", group: int) -> None:
    if child.poll() is None:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    child.wait()


def _with_home(word: str) -> str:
    return os.path.expanduser(word) if word.startswith("~/") else word  # noqa: PTH111 (never raises)


def _tail(log: Path) -> list[str]:
    with log.open("rb") as file:
        start = file.seek(max(log.stat().st_size - _TAIL_BYTES, 0))
        text = file.read().decode(errors="replace")
    # The mask would miss half a secret. So drop a first word that the seek may have cut, and shorten lines only after
    # masking.
    lines = secret_scan.mask(re.sub(r"^\S*", "", text) if start else text).splitlines()
    return [line[:_LONGEST_LINE] for line in lines if line.strip()][-TAIL_LINES:]


def _bring_reward_state(checkpoint: Checkpoint, target: Path) -> None:
    """Copy the reward state next to the prepared weights. A release includes it, but no converter copies it."""
    state = checkpoint.home / REWARD_STATE
    if state.is_file() and not (target / REWARD_STATE).exists():
        with readable(state):
            content = state.read_bytes()
        (target / REWARD_STATE).write_bytes(content)
