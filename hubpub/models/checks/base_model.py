"""Name the model that a checkpoint was trained from. An adapter is of no use without it."""

import re
from collections.abc import Callable
from pathlib import Path

from hubpub.privacy import hyperparameters
from hubpub.privacy.hub_ids import is_folder_near, is_hub_id
from hubpub.privacy.local_paths import last_part
from hubpub.run import Row
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.raw.lora import logged_shapes
from hubpub.sources.checkpoints.weight_files import ADAPTER_CONFIG, CONFIG
from hubpub.sources.folders import json_object

ADAPTER_KEY = "base_model_name_or_path"
# A subfolder of a snapshot is not the model that the repo's id loads.
_IN_HUB_CACHE = re.compile(r"(?:.*/)?models--([\w.-]+?)--([\w.-]+)(?:/snapshots/[^/]+)?/?")


def check_given(given: str, near: Path, findings: Findings) -> None:
    if is_folder_near(given, near):
        # A download is often stored under its Hub id, as in ./Qwen/Qwen3-4B, so that case is only a warning.
        # A name that cannot be a Hub id, such as `outputs/x`, is a fault.
        advice = "Give the id that the model has on the Hub, if that is another."
        findings.add(f"--base-model {given} is a local folder. {advice}", certain=not is_hub_id(given))


def hub_id_in(recorded: object, near: Path) -> str | None:
    """The Hub id that a recorded name is, or whose download it is the path of."""
    if not isinstance(recorded, str):
        return None
    if cached := _IN_HUB_CACHE.fullmatch(recorded):
        return name if is_hub_id(name := "/".join(cached.groups())) else None
    return recorded if is_hub_id(recorded, near) else None


def recorded(folder: Path, settings: Row) -> list[str]:
    """The ids or paths that a checkpoint's own files and its run's settings give its base."""
    names = [
        json_object(folder / ADAPTER_CONFIG).get(ADAPTER_KEY),
        hyperparameters.base_model(settings),
        json_object(folder / CONFIG).get("_name_or_path"),
    ]
    return [name for name in names if isinstance(name, str) and name]


def of_adapter(config: Row, path: Path, near: Path, run_settings: Callable[[], Row], findings: Findings) -> str | None:
    """The base that the adapter's config names, or else its run's settings. `path` is the config's, for messages."""
    own = config.get(ADAPTER_KEY)
    if base := hub_id_in(own, near):
        return base
    settings = run_settings()
    shapes = logged_shapes(settings)
    is_of_this_run = not shapes or (config.get("r"), config.get("lora_alpha")) in shapes
    logged = hyperparameters.base_model(settings) if is_of_this_run else None
    base = hub_id_in(logged, near)
    # A script may log one model and load another, such as a local fine-tune of it.
    if base and (not own or last_part(str(own)) == last_part(base)):
        findings.notes.append(f"The adapter's base model is {base}, as its run's settings say.")
        return base
    name = own or logged
    why = f"the base model is {name!r}, which is no Hub id" if name else "no record of its run names the base model"
    findings.faults.append(f"{path}: {why}, so nobody else could load this adapter. Name it with --base-model NS/NAME.")
    return None
