"""What the entries `raw` and `packed_convert` need."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from recordkit.schema import NUMBERS
from recordkit.sources.as_source import as_source

LENGTH = 4


def raw(source):
    schema = as_source(source()).schema
    names = [name for name, field in schema.items() if field.shape and field.dtype in NUMBERS]
    assert names, "The source has no numbers to store raw."
    return {"raw": names}


def _spelled(record):
    key = record.get("id", record.get("name"))
    text = str(key).encode() if key is not None else record["image"].tobytes()[:9]
    return {"letters": np.frombuffer(text, np.uint8)}


def packing(schema, options):
    """Return the options that pack a list, and what gives a record's. If there is none, map makes one."""
    name = next((each for each in ("tokens", "features", "tags") if each in schema), "letters")
    options = {key: value for key, value in options.items() if key != "raw"}
    options |= {"pack": {name: LENGTH}} | ({"compress": [name]} if "compress" in options else {})
    if name in schema:
        return options, name, lambda record: record[name]
    mapping = {"map": f"{__file__}:_spelled", "executor": ThreadPoolExecutor(1)}
    return options | mapping, name, lambda record: _spelled(record)[name]


def segments_of(lists):
    cuts = (each[at : at + LENGTH] for each in lists for at in range(0, len(each), LENGTH))
    return Counter(tuple(cut.tolist()) for cut in cuts)


def segments_in(split, name):
    rows = zip(split[name], split[f"{name}_segment_ids"], strict=True)
    return segments_of(values[ids == n] for values, ids in rows for n in range(1, ids.max() + 1))
