"""Read the configs that the card declares. Illegal config and split names are reported and given legal ones."""

import json
import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import yaml
from datasets import DatasetInfo, Features, Version

from hubpub.commands.doctor.datasets_internals import (
    INVALID_WINDOWS_CHARACTERS_IN_PATH,
    features_from_yaml,
    info_from_yaml,
    info_to_yaml,
    is_split_name,
)
from hubpub.commands.doctor.files.listing import TABULAR, format_of, leaves_repo
from hubpub.commands.doctor.findings import LOADING, ROWS, Finding, finding, first_line
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.render.card import PATH, BadMetadata, Card
from hubpub.wording import some

Splits = dict[str, list[str]]
DEFAULT = "default"
MAX_SPLITS, MAX_CONFIGS = 30, 4000
_STANDALONE, _LEGACY_INFOS = ".huggingface.yaml", "dataset_infos.json"
_BAD_FEATURES = (ValueError, TypeError, LookupError, AttributeError, StopIteration)


class BadCard(Exception):
    """The card's metadata is invalid, so no config can be resolved until the owner corrects it."""


@dataclass
class Config:
    name: str
    # The config's entries under `configs` and `dataset_info`, as written. `entry` is None if the card has no configs.
    entry: dict[str, Any] | None
    info: dict[str, Any]
    patterns: dict[str, list[str]] = field(default_factory=dict)
    features: Features | None = None
    # The `splits` entries of `info`, keyed by legal split name. `datasets` checks an entry even if it is incomplete.
    counted_splits: dict[str, dict[str, Any]] | None = None
    # The files that the patterns match.
    matched: Splits = field(default_factory=dict)
    # `matched` without summaries and other non-data files. A split that has no file left is dropped.
    data: Splits = field(default_factory=dict)

    @property
    def files(self) -> list[str]:
        return flat(self.data)

    @property
    def is_tabular(self) -> bool:
        return bool(self.files) and all(format_of(path) in TABULAR for path in self.files)

    @property
    def row_counts(self) -> dict[str, Any] | None:
        splits = self.counted_splits
        return None if splits is None else {name: split.get("num_examples", 0) for name, split in splits.items()}

    @property
    def options(self) -> dict[str, Any]:
        """The options that the card passes to the loader, such as `sep` for CSV."""
        not_options = ("config_name", "data_files", "data_dir", "default", "features", "description", "version")
        return {key: value for key, value in (self.entry or {}).items() if key not in not_options}

    @property
    def infers_files(self) -> bool:
        return "data_files" not in (self.entry or {})

    @property
    def folder(self) -> str:
        return str((self.entry or {}).get("data_dir") or "")


def flat(splits: Splits) -> list[str]:
    return list(dict.fromkeys(path for files in splits.values() for path in files))


def narrowed(splits: Splits, wanted: Container[str]) -> Splits:
    """The splits with only the wanted files. A split that has none of them is dropped."""
    return {split: kept for split, files in splits.items() if (kept := [path for path in files if path in wanted])}


def read_metadata(repo: ExaminedRepo) -> dict[str, Any]:
    content = repo.snapshot.read(PATH) if PATH in repo.snapshot.files else b""
    try:
        content.decode()
        metadata = dict(Card.parse(content).metadata)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadCard(f"{PATH}, line {line}: the text is not UTF-8.") from error
    except BadMetadata as error:
        raise BadCard(f"{error.place}: {error.cause}.") from error
    if _STANDALONE in repo.snapshot.files:
        try:
            metadata.update(yaml.safe_load(repo.snapshot.read(_STANDALONE)) or {})
        except (yaml.YAMLError, ValueError, TypeError) as error:
            raise BadCard(f"{_STANDALONE} is not a valid YAML mapping.") from error
    return metadata


def info_entries(metadata: dict[str, Any]) -> list[dict[str, Any]]:
    infos = metadata.get("dataset_info")
    entries = [infos] if isinstance(infos, dict) else infos if isinstance(infos, list) else []
    if not all(isinstance(entry, dict) for entry in entries):
        raise BadCard(f"{PATH}: an entry of dataset_info is no mapping.")
    return entries


def declared_configs(repo: ExaminedRepo, metadata: dict[str, Any], found: list[Finding]) -> list[Config]:
    infos = _legacy_infos(repo) | {str(info.get("config_name", DEFAULT)): info for info in info_entries(metadata)}
    configs = []
    for entry in _config_entries(metadata):
        written = _implicit_name(infos, found) if entry is None else entry["config_name"]
        config = Config(_config_name(written, found), entry, infos.get(str(written), {}))
        _read_patterns(config, repo, found)
        _read_features(config, found)
        _read_info(config)
        _check_version(config)
        configs.append(config)
    _check_together(configs, found)
    return configs


def split_name(written: object) -> str:
    if written == "all":
        return "all_rows"
    is_legal = isinstance(written, str) and is_split_name(written)
    return str(written) if is_legal else re.sub(r"\W", "_", str(written)) or "train"


def _config_entries(metadata: dict[str, Any]) -> list[Any]:
    entries = metadata.get("configs")
    if not entries:
        return [None]
    if not isinstance(entries, list) or not all(isinstance(item, dict) and "config_name" in item for item in entries):
        raise BadCard(f"{PATH}: configs must be a list whose entries each have a config_name.")
    return entries


def _implicit_name(infos: dict[str, Any], found: list[Finding]) -> str:
    """The config name to use when the card has no `configs`.

    If `dataset_info` has a single entry, `datasets` uses that entry's name as the default config. Loading then fails
    unless the name is `default`, because the card declares no such config.
    """
    name = next(iter(infos)) if len(infos) == 1 else DEFAULT
    if name != DEFAULT:
        detail = f"dataset_info describes the config {name!r}, which the card does not declare."
        found.append(_card_fault("name", detail, "--fix declares it.", name))
    return name


def _config_name(written: object, found: list[Finding]) -> str:
    name = re.sub(f"[{re.escape(INVALID_WINDOWS_CHARACTERS_IN_PATH)}]", "_", str(written))
    if name != written:
        detail = f"The config name {written!r} is illegal: it must be text with none of < > : / \\ | ? *."
        found.append(_card_fault("name", detail, f"--fix renames it to {name!r}.", name))
    return name


def _read_patterns(config: Config, repo: ExaminedRepo, found: list[Finding]) -> None:
    written = (config.entry or {}).get("data_files")
    splits = repo.listing.default_patterns(config.folder).items() if written is None else _splits(config, written)
    seen: dict[str, object] = {}
    for split, patterns in splits:
        name = split_name(split)
        if name in seen:
            raise BadCard(f"{PATH}: in config {config.name}, the splits {seen[name]!r} and {split!r} need two names.")
        if outside := [pattern for pattern in (*patterns, config.folder) if leaves_repo(pattern)]:
            raise BadCard(f"{PATH}: config {config.name} names {some(outside)}, which is not a path inside the repo.")
        if name != split:
            detail = f"The split name {split!r} is illegal: it must be text of letters, digits and _, and not 'all'."
            found.append(_card_fault("name", detail, f"--fix renames it to {name!r}.", config.name))
        seen[name], config.patterns[name] = split, patterns


def _splits(config: Config, written: object) -> list[tuple[object, list[str]]]:
    if (patterns := _texts(written)) is not None:
        return [("train", patterns)]
    splits = []
    for item in written if isinstance(written, list) else [None]:
        paths = _texts(item["path"]) if isinstance(item, dict) and item.keys() == {"split", "path"} else None
        if paths is None or item is None:
            raise BadCard(
                f"{PATH}: the data_files of config {config.name} must be a pattern, a list of patterns, "
                "or a list of entries with a split and a path."
            )
        splits.append((item["split"], paths))
    return splits


def _texts(value: object) -> list[str] | None:
    listed: list[Any] = value if isinstance(value, list) else [value]
    return listed if all(isinstance(item, str) for item in listed) else None


def _read_features(config: Config, found: list[Finding]) -> None:
    for entry in (config.entry or {}, config.info):
        if entry.get("features") is not None:
            try:
                config.features = features_from_yaml(entry["features"])
            except _BAD_FEATURES as error:
                detail = f"The card's features cannot be read ({first_line(error)})."
                found.append(_card_fault("features", detail, "--fix declares those of the files.", config.name))


def _read_info(config: Config) -> None:
    try:
        info_from_yaml({key: value for key, value in config.info.items() if key != "features"})
        if (splits := config.info.get("splits")) is not None:
            entries = splits.values() if isinstance(splits, dict) else splits
            config.counted_splits = {split_name(split.get("name")): split for split in entries}
    except _BAD_FEATURES as error:
        raise BadCard(f"{PATH}: the dataset_info of {config.name} cannot be read ({first_line(error)}).") from error


def _check_version(config: Config) -> None:
    version = (config.entry or {}).get("version", "0.0.0")
    try:
        Version.from_dict(version if isinstance(version, dict) else {"version_str": version})
    except _BAD_FEATURES as error:
        raise BadCard(f"{PATH}: the version of config {config.name} must have the form 1.0.0.") from error


def _check_together(configs: list[Config], found: list[Finding]) -> None:
    if repeated := [name for name, times in Counter(config.name for config in configs).items() if times > 1]:
        raise BadCard(f"{PATH}: several configs are named {some(repeated)}, and only the last would load.")
    defaults = [config.name for config in configs if config.name == DEFAULT or (config.entry or {}).get("default")]
    if len(defaults) > 1:
        detail = f"Several configs are the default: {some(defaults)}."
        remedy = "Choose one; a config named default counts as one."
        found.append(finding("card", detail, remedy, breaks=[LOADING], files=[PATH]))
    if len(configs) > MAX_CONFIGS:
        detail = f"The viewer takes at most {MAX_CONFIGS:,} configs."
        found.append(finding("limit", detail, "Merge some configs.", breaks=[ROWS], files=[PATH]))
    for config in configs:
        if len(config.patterns) > MAX_SPLITS:
            detail, remedy = f"The viewer takes at most {MAX_SPLITS} splits.", "Merge some, or make configs of them."
            found.append(finding("limit", detail, remedy, breaks=[ROWS], config=config.name, files=[PATH]))


def _legacy_infos(repo: ExaminedRepo) -> dict[str, dict[str, Any]]:
    if _LEGACY_INFOS not in repo.snapshot.files:
        return {}
    try:
        written = json.loads(repo.snapshot.read(_LEGACY_INFOS))
        infos = {name: info_to_yaml(DatasetInfo.from_dict(info)) for name, info in written.items()}
    except _BAD_FEATURES as error:
        raise BadCard(f"{_LEGACY_INFOS} cannot be read ({first_line(error)}).") from error
    return {DEFAULT: {**infos.popitem()[1], "config_name": DEFAULT}} if len(infos) == 1 else infos


def _card_fault(kind: str, detail: str, remedy: str, config: str) -> Finding:
    return finding(kind, detail, remedy, breaks=[LOADING], config=config, files=[PATH])
