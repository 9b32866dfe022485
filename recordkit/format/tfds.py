"""The files with which `tfds.builder_from_directory` reads a dataset."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from recordkit.format.manifest import ShardInfo, first_count
from recordkit.kinds import kind_of
from recordkit.schema import Field, Schema, label_classes

INFO, FEATURES = "dataset_info.json", "features.json"
NAME = "recordkit_dataset"  # Not the folder's name: the bytes must not depend on paths.

_PACKAGE = "tensorflow_datasets.core.features"
_NOT_RAW = ("uint32", "uint64", "complex64", "complex128")


def obstacle(schema: Schema, compressed: bool) -> str | None:
    """Say why TFDS cannot express a dataset, if it cannot."""
    if compressed:
        return "it cannot read gzip shards. Convert without --compression"
    for name, field in schema.items():
        if field.encoding == "record":
            return "the records are opaque, not Examples"
        if field.optional:
            return (
                f"{name!r} is optional, and its TensorFlow parser needs every field in every record"
            )
        if field.dtype in _NOT_RAW and field.encoding != "int64_list":
            return f"it cannot decode {name!r}, which is raw {field.dtype}"
        if not name or "/" in name:
            return f"it takes a name such as {name!r} for nested features"
    return None


def describe(schema: Schema, splits: Mapping[str, Sequence[ShardInfo]]) -> dict[str, bytes]:
    """Return the content of each file, by name. There are none where TFDS could not use them."""
    if obstacle(schema, any(s.compression for shards in splits.values() for s in shards)):
        return {}
    info = {
        "name": NAME,
        "version": "1.0.0",
        "fileFormat": "tfrecord",
        "splits": [
            {
                "name": name,
                "numBytes": str(sum(shard.bytes for shard in shards)),
                "shardLengths": [str(shard.records) for shard in shards],
                "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}.tfrecord"
                if first_count(shards) == len(shards)
                else f"{{SPLIT}}-{{SHARD_INDEX}}-of-{first_count(shards):05d}.tfrecord",
            }
            for name, shards in splits.items()
        ],
    }
    features = {
        "pythonClassName": f"{_PACKAGE}.features_dict.FeaturesDict",
        "featuresDict": {"features": {name: _feature(field) for name, field in schema.items()}},
    }
    files = {INFO: json.dumps(info, indent=1), FEATURES: json.dumps(features, indent=1)}
    for name, field in schema.items():
        classes = label_classes(field)
        # TFDS strips the lines of this file. Without it, classes still have their numbers.
        plain = classes and all(c and c == c.strip() and c.isprintable() for c in classes)
        if plain and re.fullmatch(r"\w[\w .-]{0,49}", name):
            files[f"{name}.labels.txt"] = "\n".join(classes)
    return {name: f"{text}\n".encode() for name, text in files.items()}


def _feature(field: Field) -> dict[str, Any]:
    name, described = kind_of(field).tfds_feature()
    return {"pythonClassName": f"{_PACKAGE}.{name}"} | described
