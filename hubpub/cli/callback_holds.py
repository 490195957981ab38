"""Which of a training's checkpoints the callback holds on to, and for how long."""

import threading
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from hubpub.commands.sync.tables import CHECKPOINTS, SyncCheckpointOptions
from hubpub.sources.checkpoints.held import Hold, left_in
from hubpub.sources.run_names import checkpoint_step
from hubpub.targets.removal import REMOVED

# The bound on disk: this many checkpoints, without optimizer state, beyond those that the trainer keeps.
MOST_KEPT = 3


class Holds:
    """Called from the training's thread and from that of the passes."""

    def __init__(self, output: Path, options: SyncCheckpointOptions, target_url: str) -> None:
        self._output, self._wanted = output, options.wanted_steps
        # A pass deletes what it has published to this target.
        self._target_url = "" if self._wanted == "best" else target_url
        self._included = {name.removeprefix("./") for name in options.include}
        self._lock = threading.Lock()
        self._waiting: list[Hold] = []
        # Why each could not be kept. A pass that was under way may still publish it.
        self._let_go: dict[Hold, str] = {}
        # The steps that no pass published, by that reason.
        self.lost: dict[str, list[int | None]] = {}
        self._published: set[Hold] = set()
        self._newest: Hold | None = None
        for hold in left_in(output):
            # Between two trainings, only the user deletes a checkpoint.
            if hold.is_deleted and not hold.is_kept:
                hold.unlink()
            else:
                self._waiting.append(hold)

    def add(self, step: int) -> None:
        """Hold the checkpoint that was just saved. The trainer has already deleted those that it replaces."""
        new = Hold(self._output / f"checkpoint-{step}")
        with self._lock:
            self._release([old for old in self._waiting if old.original == new.original or self._wanted == "last"])
            self._keep_deleted(MOST_KEPT)
            if not new.is_deleted and (isinstance(self._wanted, str) or step in self._wanted):
                new.link(self._target_url, self._included)
                self._waiting.append(new)
                self._newest = new

    def add_late_files(self) -> bool:
        """Hold what later callbacks wrote into the newest checkpoint, and return whether there was anything."""
        if not self._newest:
            return False
        with self._lock:
            hold, self._newest = self._newest, None
            return hold in self._waiting and hold.link(self._target_url, self._included)

    def end(self) -> None:
        """Nothing is deleted from now on. What the trainer deleted as it ended was on the disk anyway."""
        with self._lock:
            self._keep_deleted(len(self._waiting))
            for hold in self._waiting:
                hold.unlink()

    def before_pass(self) -> dict[Hold, Path]:
        """Where a pass that starts now finds each checkpoint. Its result says nothing of those saved later."""
        with self._lock:
            return {hold: hold.kept if hold.is_kept else hold.original for hold in self._waiting}

    def after_pass(self, places: Mapping[Hold, Path], result: Mapping[str, Any]) -> None:
        """Release what is published or not wanted."""
        items = [item for item in result.get("items", ()) if item["table"] == CHECKPOINTS]
        done = [Path(item["source"]) for item in items if item["path"] or item["reason"] == REMOVED]
        with self._lock:
            self._published |= {hold for hold in (*places, *self._let_go) if any(map(hold.is_at, done))}
            if self._wanted != "best":
                self._release(self._published)
            elif not result["exit_code"]:
                # The best stays until it is beaten. Without it, the next pass would publish a worse one.
                found = [Path(item["source"]) for item in items]
                self._release([hold for hold in places if places[hold].exists() and not any(map(hold.is_at, found))])
            for hold, why in self._let_go.items():
                if hold not in self._published:
                    self.lost.setdefault(why, []).append(checkpoint_step(hold.original))
            self._let_go.clear()

    def close(self) -> None:
        with self._lock:
            self._release(self._published)

    @property
    def has_published_best(self) -> bool:
        return self._wanted == "best" and bool(self._published)

    def kept(self) -> list[Path]:
        return [hold.kept for hold in self._waiting if hold.is_kept]

    def _keep_deleted(self, most: int) -> None:
        """Those that are kept already stay, since one of them is probably being uploaded."""
        for hold in [hold for hold in self._waiting if hold.is_deleted and not hold.was_kept]:
            is_full = len(self.kept()) >= most
            if is_full or not hold.keep():
                self._let_go[hold] = f"{most} others were kept already" if is_full else "hard links could not be made"
                self._release([hold])

    def _release(self, holds: Collection[Hold]) -> None:
        for hold in [hold for hold in self._waiting if hold in holds]:
            hold.release()
            self._waiting.remove(hold)
