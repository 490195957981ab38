"""The configs that trainers and scripts leave in a run's folder."""

from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.config_files import read_settings
from hubpub.run import Reading, Row

# Tinker and most scripts; AReaL; EasyR1; verl, through Hydra.
_NAMES = ("config.json", "config.yaml", "experiment_config.json", ".hydra/config.yaml")


def find(folder: Path) -> list[Path]:
    return [folder / name for name in _NAMES if (folder / name).is_file()]


def settings(paths: list[Path], reading: Reading) -> Row:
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
