"""Every use of the undocumented parts of `datasets`, so that supporting another version touches one file.

`doctor` must predict what `datasets` will do with a repo, and only the library's own code gives the exact answer.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from datasets import DatasetInfo, Features, StreamingDownloadManager
from datasets.data_files import DataFilesDict, DataFilesList, EmptyDatasetError, get_data_patterns, resolve_pattern
from datasets.features.features import generate_from_arrow_type, require_storage_cast
from datasets.load import infer_module_for_data_files_list
from datasets.naming import INVALID_WINDOWS_CHARACTERS_IN_PATH, _split_re
from datasets.packaged_modules import _ALL_ALLOWED_EXTENSIONS
from datasets.packaged_modules.csv.csv import Csv
from datasets.packaged_modules.json.json import Json
from datasets.table import cast_array_to_feature, table_cast
from datasets.utils.json import get_json_field_paths_from_feature

__all__ = [
    "INVALID_WINDOWS_CHARACTERS_IN_PATH",
    "EmptyDatasetError",
    "cast_array_to_feature",
    "generate_from_arrow_type",
    "get_data_patterns",
    "get_json_field_paths_from_feature",
    "infer_module_for_data_files_list",
    "require_storage_cast",
    "table_cast",
]

VERSION = tuple(map(int, re.findall(r"\d+", datasets.__version__)[:3]))
# Consecutive one-row tables are concatenated before they are cast, so their schemas have to agree.
JOINS_LONE_ROWS = VERSION >= (4, 8, 5)
# Earlier versions raise IndexError when a JSON or Parquet file with no rows is followed by one with rows.
SKIPS_EMPTY_FILES = VERSION >= (5, 1)

features_to_yaml, features_from_yaml = Features._to_yaml_list, Features._from_yaml_list
info_to_yaml, info_from_yaml = DatasetInfo._to_yaml_dict, DatasetInfo._from_yaml_dict


def data_files_matching(pattern: str, folder: Path) -> list[str]:
    return resolve_pattern(pattern, str(folder), _ALL_ALLOWED_EXTENSIONS)


def is_split_name(name: str) -> bool:
    return bool(re.match(_split_re, name))


def loaded_tables(
    file: Path, cache: Path, features: Features | None, options: dict[str, Any], *, is_csv: bool
) -> Iterator[pa.Table]:
    """The tables that the CSV or JSON loader reads from one file, before they are cast to the features."""
    loader = Csv if is_csv else Json
    builder = loader(
        cache_dir=str(cache),
        data_files=DataFilesDict(train=DataFilesList([str(file)], [()])),
        info=DatasetInfo(features=features),
        **{key: value for key, value in options.items() if hasattr(loader.BUILDER_CONFIG_CLASS, key)},
    )
    (split,) = builder._split_generators(StreamingDownloadManager())
    for _, table in builder._generate_tables(**split.gen_kwargs):
        yield table
