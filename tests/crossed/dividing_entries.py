"""The axes `dividing` and `compression`: how records come to their splits, and how they are stored."""

from dataclasses import dataclass, field

import pyarrow as pa

from recordkit.schema import Field, can_compress
from recordkit.sources.as_source import as_source
from tests.crossed.mapping_entries import mapped
from tests.crossed.packing_entries import raw
from tests.crossed.schema_entries import Column

WHOLE = "rows"  # The name of a part that is no split.
_SHARES = {"train": 0.6, "eval": 0.2, "test": 0.2}
_USAGE = Column(
    Field("string"), pa.string(), lambda rng, n: ["train", "eval", "train", "test", "train"][n % 5]
)


@dataclass(frozen=True)
class Dividing:
    """`parts` are the first rows' names and sizes, as files or as a dict of sources."""

    options: dict = field(default_factory=dict)
    parts: dict = field(default_factory=lambda: {WHOLE: 40})
    in_dict: bool = False
    columns: dict = field(default_factory=dict)  # Those that it needs beside the common ones.


DIVIDINGS = {
    "plain": Dividing({"split": _SHARES}),
    "stratify": Dividing({"split": _SHARES, "stratify": "label"}),
    "group_by": Dividing({"split": _SHARES, "group_by": "group"}),
    "given": Dividing({}, {"train": 24, "eval": 8, "test": 8}, in_dict=True),
    "named_files": Dividing({"split": {"train": 0.75, "eval": 0.25}}, {"train": 32, "test": 8}),
    "hash": Dividing({"split": _SHARES, "split_by": "hash:id"}),
    "time": Dividing({"split": _SHARES, "split_by": "time:group"}),
    "value": Dividing({"split_by": "value:usage"}, columns={"usage": _USAGE}),
}


def _every_array(source):
    names = [name for name, each in as_source(source()).schema.items() if can_compress(each)]
    assert names, "The source has no array to compress."
    return {"compress": names}


# Each gives the options for the first source, which it can make.
COMPRESSIONS = {
    "none": lambda source: {},
    "gzip": lambda source: {"compression": "gzip"},
    "fields": _every_array,
    "map": mapped,
    "raw": raw,
}
