"""The pairs of entries that are refused by design, or that cannot be expressed."""

from dataclasses import dataclass
from itertools import product

from tests.crossed.schema_entries import CLASSES, SCHEMAS
from tests.crossed.source_entries import SOURCES
from tests.crossed.view_entries import VIEWS


@dataclass(frozen=True)
class Listed:
    """Each entry on the left with each on the right. A side is `axis: entry entry ...`.

    `text` is a pattern for the message of a refusal, or the reason why there can be no such case.
    """

    left: str
    right: str
    text: str

    def pairs(self):
        sides = (side.split(":") for side in (self.left, self.right))
        entries = (product(axes.split(), names.split()) for axes, names in sides)
        return map(frozenset, product(*entries))


def but(table, names):
    assert {*names.split()} <= {*table}, names
    return " ".join(name for name in table if name not in names.split())


_HDF5, _TAR = "Hdf5 hdf5_groups hdf5_two_files", "Tar tar_scattered"
_BOXED = "Coco Voc Yolo"
_TABLES = "Parquet arrow hugging_face saved split TFRecord two_tables"
_FRAMES = f"{_TABLES} Jsonl pandas polars"
_UNNAMED = f"Binary Mnist Source Stego {_TAR} dict {_BOXED}"
_ROWS = "Records batches"
_FILES = f"Binary Csv {_HDF5} Images image_list metadata Jsonl Mnist Parquet Stego {_TAR}"
_FILES += f" {_BOXED}"

# The sources that can hold each schema.
_HOLDERS = {
    "fixed": but(SOURCES, f"Images image_list metadata Stego {_BOXED}"),
    "text": but(SOURCES, f"Images image_list metadata Stego Mnist Binary {_BOXED}"),
    "lists": f"{_FRAMES} {_ROWS} {_HDF5} {_TAR}",
    "gaps": f"{_FRAMES} {_ROWS} Csv",
    "gaps_in_lists": _FRAMES,
    "structs": _FRAMES,
    "object_lists": _FRAMES,
    "class_lists": _TABLES,
    "png": f"{_TABLES} {_ROWS} Images image_list metadata Stego {_TAR}",
    "jpeg": f"{_TABLES} {_ROWS} Images image_list metadata Stego {_TAR}",
    "tiled": f"Images image_list metadata Parquet Stego {_TAR}",
    "shrunk": f"Images image_list metadata Parquet {_TAR}",
    "as_shown": f"Images image_list metadata Parquet {_TAR}",
    "bands": f"Images image_list metadata Parquet {_TAR}",
    "boxes": f"{_BOXED} Records",
    "mask": "Images Parquet Records Tar Voc",
    "bits": f"{_ROWS} Arrays Binary split TFRecord",
}

INEXPRESSIBLE = [
    *(
        Listed(f"schema: {name}", f"source: {but(SOURCES, holders)}", "It has no such column.")
        for name, holders in _HOLDERS.items()
    ),
    Listed(
        f"source: {_UNNAMED}",
        f"classes: {but(CLASSES, 'counted')}",
        "Its labels have no names.",
    ),
    Listed(f"source: {_UNNAMED}", "later: text_class", "Its labels have no names."),
    Listed("compression: fields", f"schema: {but(SCHEMAS, 'fixed bands bits')}", "No array."),
    Listed("compression: raw", f"schema: {but(SCHEMAS, 'fixed lists class_lists')}", "No numbers."),
    Listed(f"source: Mnist Stego {_BOXED}", "dividing: group_by", "It has no column of groups."),
    Listed(
        f"source: Mnist Stego {_BOXED}", "dividing: hash time value", "It has no column to go by."
    ),
    Listed("source: Binary", "dividing: value", "It has no text."),
    Listed(
        f"source: Mnist Stego {_BOXED}", "view outer: folds_by_group", "It has no column of groups."
    ),
    Listed(
        f"source: Mnist Stego {_BOXED}",
        "later: narrower_types out_of_range fraction",
        "Its types are set.",
    ),
    Listed(f"source: Stego {_BOXED}", "dividing: stratify", "It has no label."),
    Listed(f"source: Stego {_BOXED}", "view outer: balance", "It has no label."),
    Listed(f"source: Stego {_BOXED}", "later: few_classes new_class stratified", "No label."),
    Listed("source: Stego", "later: class_order", "No label."),
    Listed(f"source: {but(SOURCES, _FILES)}", "dividing: named_files", "It is no list of files."),
    Listed(f"source: {but(SOURCES, _FILES)}", "later: test_file", "It is no list of files."),
    Listed(f"schema: {but(SCHEMAS, 'structs')}", "later: null_struct", "It has no struct."),
    Listed(
        "framework: indexing",
        "order: shuffled stream resumed profiled buckets stream_buckets",
        "The caller chooses the order.",
    ),
    Listed("framework: indexing", "pad: longest fixed", "It gives one record."),
    Listed("source: Mnist", "order: buckets stream_buckets", "It has nothing like a length."),
    Listed("framework: indexing", "ranks: two three_padded", "The caller chooses the rows."),
]

REFUSED = [
    Listed("dividing: hash time value", "later: stratified", "which --stratify contradicts"),
    Listed("dividing: hash time value", "later: test_file", "--split-by .* given for test"),
    Listed(  # A source that states its types must have those of the dataset.
        f"source: {_ROWS} Arrays Binary {_HDF5} Parquet saved Source TFRecord {_TAR} dict split",
        "later: narrower_types",
        "'count' is uint16 .* in the dataset, and uint8 .* in the source",
    ),
    Listed(
        f"source: {but(SOURCES, 'Images image_list metadata Stego')}",
        "before after: update",
        "--update is for folders of images",
    ),
    Listed(
        "order: stream stream_buckets",
        "compression: gzip",
        "is compressed, and shuffle='stream' has to read parts",
    ),
    Listed("framework: tf_graph", "order: stream", "shuffle='stream' needs engine='indexed'"),
    Listed("framework: tf_graph", "order: buckets stream_buckets", "bucket_by needs engine="),
    Listed("framework: tf_graph", "order: resumed", "it cannot resume from a state"),
    Listed("framework: tf_graph", "place: url", "The graph engine reads local files only"),
    Listed(
        "framework: tf_graph",
        f"view outer: {but(VIEWS, 'whole slice_plain')}",
        "The graph engine cannot read a view",
    ),
]
