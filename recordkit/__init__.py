"""Turn raw datasets into sharded TFRecords, and read them back fast."""

from recordkit import sources
from recordkit.audit.repair import repair
from recordkit.audit.verify import verify
from recordkit.columns import Ragged
from recordkit.errors import DamagedDatasetError, InputError, RecordkitError
from recordkit.read.dataset import Dataset
from recordkit.read.loader import Loader
from recordkit.read.opening import open_dataset as open
from recordkit.read.pairs import unpair
from recordkit.read.split import Split
from recordkit.schema import Field, Schema
from recordkit.write.convert import convert

__version__ = "0.3.0"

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
    "convert",
    "open",
    "repair",
    "sources",
    "unpair",
    "verify",
]
