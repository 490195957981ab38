"""The files that make a scheduler run `hubpub sync`, with paths quoted by that scheduler's rules."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hubpub.errors import InputError
from hubpub.privacy import secret_scan
from hubpub.render.templates import render
from hubpub.wording import nearest

_LOG_IN = "For a Hub target, run `hf auth login` as the job's user: these files hold no token."
# These variables locate the token and the Hub. They go into the job, which does not inherit the shell's variables.
_CARRIED_PATHS = ("HF_HOME", "HF_TOKEN_PATH", "XDG_CACHE_HOME")
_CARRIED = (*_CARRIED_PATHS, "HF_ENDPOINT")


@dataclass(frozen=True)
class Setup:
    files: dict[Path, str]
    install: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Schedule:
    config: Path
    outputs: Path
    seconds: float

    @property
    def name(self) -> str:
        """A job name that is valid for a systemd unit, a Slurm job and a Kubernetes CronJob."""
        words = re.findall(r"[a-z0-9]+", self.config.stem.lower())
        return "-".join(["hubpub", *(word for word in words if word != "hubpub")])[:40].rstrip("-")

    def file(self, suffix: str) -> Path:
        return self.config.with_name(f"{self.name}.{suffix}")

    @property
    def command(self) -> list[str]:
        # Put this Python's folder first on the PATH, so that a `prepare` command that runs `python` gets the same one.
        variables = {"PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin", **_carried()}
        settings = [f"{name}={value}" for name, value in variables.items()]
        return ["/usr/bin/env", *settings, sys.executable, "-P", "-m", "hubpub", "sync", str(self.config)]

    @property
    def cron_times(self) -> str:
        minutes, hours = self.seconds / 60, self.seconds / 3600
        if minutes.is_integer() and minutes < 60 and 60 % minutes == 0:
            return f"*/{minutes:.0f} * * * *"
        if hours.is_integer() and 24 % hours == 0:
            return "0 0 * * *" if hours == 24 else f"0 */{hours:.0f} * * *"
        raise InputError("--every: a cron schedule needs minutes that divide an hour, or hours that divide a day.")


def set_up(scheduler: str, config: Path, outputs: Path, seconds: float) -> Setup:
    """The scheduler's files and the commands that install them. `config` and `outputs` must be absolute."""
    if scheduler not in _SCHEDULERS:
        raise InputError(f"--scheduler {scheduler}: unknown. {nearest(scheduler, _SCHEDULERS)}")
    schedule = _Schedule(config, outputs, seconds)
    if unfit := next((word for word in (*schedule.command, str(outputs)) if not word.isprintable()), None):
        raise InputError(f"{unfit!r} has a character that a scheduler's file cannot hold. Rename it.")
    return _SCHEDULERS[scheduler](schedule)


def _carried() -> dict[str, str]:
    values = {name: os.environ[name] for name in _CARRIED if os.environ.get(name)}
    for name, value in values.items():
        if (name == "HF_ENDPOINT" and re.search(r"//[^/]*@", value)) or secret_scan.holds_secret(value):
            raise InputError(f"{name} holds a secret, which would be written to a file. Take it out.")
    return {name: _absolute(value) if name in _CARRIED_PATHS else value for name, value in values.items()}


def _absolute(path: str) -> str:
    """The path as `huggingface_hub` reads it here. The job has another working directory, and other variables."""
    return str(Path(os.path.expandvars(os.path.expanduser(path))).absolute())  # noqa: PTH111 (never raises)


def _cron(schedule: _Schedule) -> Setup:
    file, log = schedule.file("cron"), schedule.file("log")
    command = " ".join(map(_cron_word, schedule.command))
    text = render("schedulers/crontab.jinja", times=schedule.cron_times, command=command, log=_cron_word(str(log)))
    install = f"(crontab -l 2>/dev/null; cat {shlex.quote(str(file))}) | crontab -"
    return Setup({file: text}, (install,), (_LOG_IN,))


def _cron_word(word: str) -> str:
    """Quote a word for a crontab, where an unescaped % ends the command.

    Cron versions disagree on two backslashes in a row, so an empty '' follows each backslash in the word.
    """
    return shlex.quote(word).replace("\\", "\\''").replace("%", "\\%")


def _systemd(schedule: _Schedule) -> Setup:
    files = {
        schedule.file("service"): render(
            "schedulers/systemd.service.jinja", command=" ".join(map(_systemd_word, schedule.command))
        ),
        schedule.file("timer"): render("schedulers/systemd.timer.jinja", seconds=max(round(schedule.seconds), 1)),
    }
    install = (
        "mkdir -p ~/.config/systemd/user",
        f"cp {shlex.join(map(str, files))} ~/.config/systemd/user/",
        "systemctl --user daemon-reload",
        f"systemctl --user enable --now {schedule.name}.timer",
        "loginctl enable-linger",
    )
    return Setup(files, install, (_LOG_IN,))


def _systemd_word(word: str) -> str:
    if re.fullmatch(r"[\w/.:=-]+", word):
        return word
    return json.dumps(word, ensure_ascii=False).replace("%", "%%").replace("$", "$$")


def _slurm(schedule: _Schedule) -> Setup:
    file = schedule.file("sbatch")
    text = render("schedulers/slurm.sbatch.jinja", name=schedule.name, command=shlex.join(schedule.command))
    install = f'sbatch --dependency=afterany:"$TRAINING_JOB_ID" {shlex.quote(str(file))}'
    return Setup({file: text}, (install,), (_LOG_IN, f"Add your cluster's account and partition to {file.name}."))


def _kubernetes(schedule: _Schedule) -> Setup:
    file, mount = schedule.file("cronjob.yaml"), os.path.commonpath([schedule.config.parent, schedule.outputs])
    if mount == "/":
        raise InputError(f"The job mounts one volume, which must hold the config and {schedule.outputs}. Use --config.")
    endpoint = _carried().get("HF_ENDPOINT")
    text = render(
        "schedulers/cronjob.yaml.jinja",
        name=schedule.name,
        times=schedule.cron_times,
        config=_container_word(str(schedule.config)),
        endpoint=endpoint and _container_word(endpoint),
        mount=json.dumps(mount, ensure_ascii=False),
    )
    install = (
        'printf %s "$HF_TOKEN" | kubectl create secret generic hubpub --from-file=token=/dev/stdin',
        f"kubectl apply -f {shlex.quote(str(file))}",
    )
    note = f"In {file.name}, set `image` to one that has hubpub, and `claimName` to the volume that holds {mount}."
    return Setup({file: text}, install, (note,))


def _container_word(word: str) -> str:
    """Quote a word for a container's arguments or variables, where Kubernetes would expand $(NAME)."""
    return json.dumps(word.replace("$", "$$"), ensure_ascii=False)


_SCHEDULERS: dict[str, Callable[[_Schedule], Setup]] = {
    "cron": _cron,
    "systemd": _systemd,
    "slurm": _slurm,
    "kubernetes": _kubernetes,
}
