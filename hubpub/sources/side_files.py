"""A run's lineage, summary, reward state and configs, which are read the same way for every trainer."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from hubpub.errors import InputError
from hubpub.formats.config_files import read_settings
from hubpub.formats.text import read_json
from hubpub.privacy.hub_ids import logged_model
from hubpub.run import Lineage, Reading, Row, Run
from hubpub.runtime.ordering import natural_order
from hubpub.sources.checkpoints.model_files import REWARD_STATE
from hubpub.sources.run_names import LINEAGE

_SUMMARY = "run_summary.json"
# Tinker and most scripts; AReaL; EasyR1; verl, through Hydra.
_CONFIGS = ("config.json", "config.yaml", "experiment_config.json", ".hydra/config.yaml")


def find(folder: Path) -> list[Path]:
    in_checkpoints = sorted(folder.glob(f"checkpoint-*/{REWARD_STATE}"), key=natural_order, reverse=True)
    reward_states = [path for path in (folder / REWARD_STATE, *in_checkpoints) if path.is_file()]
    return [folder / name for name in (LINEAGE, _SUMMARY) if (folder / name).is_file()] + reward_states[:1]


def read_object(path: Path) -> Row:
    """Read a JSON object. Return {} if the file is missing or empty, as when it is rotated away or not yet written."""
    if not path.is_file() or not path.stat().st_size:
        return {}
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f"{path}: it is not a JSON object. Mend or remove the file.", path)
    return content


def add_to(run: Run, side_files: list[Path], read: Callable[[Path], Row] = read_object) -> Run:
    """Add the side files' content to the run. Their values override the values that the reader inferred."""
    paths = {path.name: path for path in side_files}
    content = {name: read(path) for name, path in paths.items()}
    lineage, summary = content.get(LINEAGE, {}), content.get(_SUMMARY, {})
    facts = {**summary, **lineage}
    models = (facts[key] for key in ("source_model", "base_model") if type(facts.get(key)) is str)
    return replace(
        run,
        lineage=_lineage(lineage, paths[LINEAGE], run.lineage) if lineage else run.lineage,
        source_model=next(filter(None, map(logged_model, models)), run.source_model),
        summary={**run.summary, **summary},
        reward_state=content.get(REWARD_STATE) or None,
    )


def _lineage(facts: Row, path: Path, worked_out: Lineage) -> Lineage:
    checkpoint = facts.get("resume_from_checkpoint") or facts.get("resume_checkpoint") or ""
    step_in_name = re.search(r"(?:checkpoint-|step_?)(\d+)/?$", str(checkpoint))
    steps = (facts.get(key) for key in ("resume_step", "resumed_from_step", "resume_global_step", "parent_step"))
    step = next((step for step in steps if step is not None), step_in_name and step_in_name[1])
    try:
        declared = Lineage.from_logged({**facts, "resume_step": step})
    except ValueError as error:
        raise InputError(f"{path}: {error}. Mend the file.", path) from None
    said = {name: value for name, value in structs.asdict(declared).items() if value is not None}
    return structs.replace(worked_out, **said)


def configs_in(folder: Path) -> list[Path]:
    return [folder / name for name in _CONFIGS if (folder / name).is_file()]


def settings_in(paths: list[Path], reading: Reading) -> Row:
    found: Row = {}
    for path in paths:
        try:
            config = read_settings(path)
        except InputError as error:
            reading.note(f"{error} Its hyperparameters are not published.")
            continue
        # A saved model's config describes its architecture, and not its training.
        found |= {} if config.keys() & {"architectures", "transformers_version"} else config
    return found
