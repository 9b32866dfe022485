"""Turn raw datasets into sharded TFRecords, and read them back fast."""

import warnings as _warnings
from typing import TYPE_CHECKING

from recordkit import sources
from recordkit.lazy import import_on_use

if TYPE_CHECKING:
    from recordkit.columns import Ragged
    from recordkit.dataset.combine import concat, mix
    from recordkit.dataset.dataset import Dataset
    from recordkit.dataset.opening import open_dataset as open
    from recordkit.dataset.split import Split
    from recordkit.errors import DamagedDatasetError, InputError, RecordkitError
    from recordkit.loader.loader import Loader
    from recordkit.profiling.verdict import profile
    from recordkit.repair import repair
    from recordkit.schema import Field, Schema
    from recordkit.transforms.pairs import unpair
    from recordkit.verify import verify
    from recordkit.write.convert import convert

import_on_use(
    __name__,
    {
        "Ragged": "columns",
        "concat": "dataset.combine",
        "mix": "dataset.combine",
        "Dataset": "dataset.dataset",
        "open": "dataset.opening:open_dataset",
        "Split": "dataset.split",
        "DamagedDatasetError": "errors",
        "InputError": "errors",
        "RecordkitError": "errors",
        "Loader": "loader.loader",
        "profile": "profiling.verdict",
        "repair": "repair",
        "Field": "schema",
        "Schema": "schema",
        "unpair": "transforms.pairs",
        "verify": "verify",
        "convert": "write.convert",
    },
)

__version__ = "0.5.0"

# TensorFlow imports requests, which before 2.33 warns of the chardet that we bring, and works with it.
_warnings.filterwarnings(
    "ignore",
    r"urllib3 \(.*\) or chardet \(7\..*doesn't match a supported version",
    module="requests$",
)

__all__ = [
    "DamagedDatasetError",
    "Dataset",
    "Field",
    "InputError",
    "Loader",
    "Ragged",
    "RecordkitError",
    "Schema",
    "Split",
    "concat",
    "convert",
    "mix",
    "open",
    "profile",
    "repair",
    "sources",
    "unpair",
    "verify",
]
