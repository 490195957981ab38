"""Name the model that a training starts from. A model keeps the name that it was loaded by, whatever is done to it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants
from safetensors import safe_open

from hubpub.privacy.hub_ids import model_name
from hubpub.privacy.local_paths import last_part

# No Hub id has a space, so nothing links the run to that repo or takes its scores for the baseline.
_CHANGED = "{} (changed)"
_COMPARED_VALUES = 64


def base_model(model: Any, step: int) -> str | None:
    """A Hub id or an absolute path."""
    name = model.config.name_or_path
    # A script that resumes may load its model from the checkpoint.
    if not name or (step and Path(name).name == f"checkpoint-{step}"):
        return None
    name = str(Path(name).resolve()) if Path(name).is_dir() else name
    # A check that fails must not cost the whole recording.
    with suppress(Exception):
        folder = Path(name) if Path(name).is_dir() else _download_of(name)
        if not folder or _is_only_above_models(folder) or (not step and _has_other_weights(model, folder)):
            return _CHANGED.format(last_part(str(model_name(name))))
    return name


def _download_of(repo_id: str) -> Path | None:
    """Its main branch, or else the last commit that was fetched. None if only other branches were."""
    cache = Path(constants.HF_HUB_CACHE, f"models--{repo_id.replace('/', '--')}")
    if (main := cache / "refs/main").exists():
        return cache / "snapshots" / main.read_text().strip()
    commits = sorted(cache.glob("snapshots/*"), key=lambda path: path.stat().st_mtime)
    return None if any(cache.glob("refs/*")) else commits[-1] if commits else cache


def _is_only_above_models(folder: Path) -> bool:
    return not (folder / "config.json").exists() and any(folder.glob("*/**/config.json"))


def _has_other_weights(model: Any, folder: Path) -> bool:
    """As after an adapter was merged. Tensors that are sharded, quantised or renamed cannot be compared."""
    files, start = sorted(folder.glob("model*.safetensors")), getattr(model, "active_peft_config", None)
    # PiSSA and the like change the base, and do so again when the adapter is loaded.
    if not files or getattr(start, "init_lora_weights", True) not in (True, False, "gaussian"):
        return False
    own = {
        key.removeprefix("base_model.model.").replace(".base_layer", ""): one for key, one in model.named_parameters()
    }
    for file in files:
        with safe_open(file, "pt") as stored:
            for key in own.keys() & set(stored.keys()):
                loaded, saved = own[key].detach(), stored.get_slice(key)
                if _is_plain_matrix(loaded) and list(loaded.shape) == saved.get_shape():
                    # It may have been loaded in a narrower type, and widened since.
                    first = saved[:1, :_COMPARED_VALUES], loaded[:1, :_COMPARED_VALUES].cpu()
                    if not any(first[0].to(kind).to(loaded.dtype).equal(first[1]) for kind in _types(loaded)):
                        return True
    return False


def _is_plain_matrix(tensor: Any) -> bool:
    is_local = type(tensor).__name__ == "Tensor" and not tensor.is_meta
    return is_local and tensor.ndim == 2 and tensor.is_floating_point() and tensor.element_size() > 1


def _types(loaded: Any) -> list[Any]:
    empty = loaded.new_empty(0)
    return [loaded.dtype, empty.bfloat16().dtype, empty.half().dtype]
