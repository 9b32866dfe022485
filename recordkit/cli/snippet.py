"""`info --snippet`: tf.data code that reads a dataset where recordkit is not installed."""

from recordkit.columns import presence
from recordkit.dataset.dataset import Dataset, contents_of, main_split
from recordkit.dataset.split import view_of
from recordkit.format.layout import in_one_value
from recordkit.kinds import kind_of
from recordkit.schema import Field, fixed_shape, is_list, value_bytes, value_count

_TEMPLATE = '''import os

import tensorflow as tf

FILES = {{
{files}
}}
FEATURES = {{
{features}
}}
{functions}

def parse(records):
    {parse}
    return {{
{columns}
    }}


def load(split={split!r}, batch_size=32, shuffle=False, folder={folder!r}):
    """Return batches of a split, as dicts of tensors."""
    count, names = FILES[split]
    files = tf.data.Dataset.from_tensor_slices([os.fsencode(os.path.join(folder, n)) for n in names])
    records = tf.data.TFRecordDataset(files.shuffle(len(names)) if shuffle else files, {compression!r})
    # TensorFlow takes a file that is cut between two records for a whole one, so count them.
    records = records.apply(tf.data.experimental.assert_cardinality(count))
    records = records.shuffle({buffer}) if shuffle else records
    return records.batch(batch_size).map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)'''

# Those that the columns call are added to the snippet.
_FUNCTIONS = {
    "unpack_bits": """
def unpack_bits(values, count):
    packed = tf.io.decode_raw(values, tf.uint8)[..., None]
    bits = tf.bitwise.bitwise_and(packed, tf.constant([128, 64, 32, 16, 8, 4, 2, 1], tf.uint8)) > 0
    return tf.reshape(bits, [tf.size(values), (count + 7) // 8 * 8])[:, :count]
""",
    "decode_images": """
def decode_images(files, channels, dtype, size=None):
    def decode(file):
        pixels = tf.cond(
            tf.io.is_jpeg(file),
            lambda: tf.cast(tf.io.decode_jpeg(file, dct_method="INTEGER_ACCURATE"), dtype),
            lambda: tf.io.decode_png(file, 0 if channels == 2 else channels, dtype),
        )
        pixels = tf.repeat(pixels, (3 if channels > 2 else 1) if tf.shape(pixels)[2] == 1 else 1, 2)
        missing = channels - tf.shape(pixels)[2]
        pixels = tf.pad(pixels, [[0, 0], [0, 0], [0, missing]], constant_values=dtype.max)
        return tf.ensure_shape(pixels, [*(size or (None, None)), channels])

    # Images of mixed size need a batch size of 1, or a resize in decode.
    return tf.map_fn(decode, files, fn_output_signature=dtype)
""",
    "zeros_where_missing": """
def zeros_where_missing(values, rows):
    has = tf.cast(rows.row_lengths() > 0, tf.int32)
    zero = tf.zeros(tf.concat([[1], tf.shape(values)[1:]], 0), values.dtype)
    return tf.gather(tf.concat([zero, values], 0), tf.cumsum(has) * has)
""",
}


def snippet(dataset: Dataset) -> str:
    """Return a Python module with a function `load`. Names from the data appear only as literals."""
    features, columns = [], []
    for name, field in dataset.schema.items():
        if field.encoding != "record":
            features.append(f"    {name!r}: {_feature(field)},")
        columns += [f"        {key!r}: {code}," for key, code in _columns(name, field).items()]
    functions = [code for name, code in _FUNCTIONS.items() if any(f"{name}(" in c for c in columns)]
    shards = view_of(main_split(dataset)).store
    return _TEMPLATE.format(
        files="\n".join(
            f"    {name!r}: ({len(dataset[name])}, {[info.name for info in infos]!r}),"
            for name, infos in contents_of(dataset).manifest.splits.items()
        ),
        features="\n".join(features),
        functions="".join(f"\n{code}" for code in functions),
        parse="parsed = tf.io.parse_example(records, FEATURES)"
        if features
        else "# Opaque records.",
        columns="\n".join(columns),
        split=main_split(dataset).name,
        folder=str(dataset.path),
        compression=(shards.shards[0].info.compression or "").upper(),
        buffer=max(2, min(10_000, 128_000_000 // shards.mean_record_bytes)),
    )


def _feature(field: Field) -> str:
    dtype = {"float_list": "tf.float32", "int64_list": "tf.int64"}.get(field.encoding, "tf.string")
    if is_list(field) or field.optional:
        return f"tf.io.RaggedFeature({dtype}, row_splits_dtype=tf.int64)"
    shape = list(field.shape) if field.encoding.endswith("_list") else []
    return f"tf.io.FixedLenFeature({shape}, {dtype})"


def _columns(name: str, field: Field) -> dict[str, str]:
    parsed = f"parsed[{name!r}]"
    if field.encoding == "record":
        return {name: "records"}
    if is_list(field):
        if field.encoding == "raw":
            items = _items(field, f"tf.strings.reduce_join({parsed}.values)", "-1")
            sizes = f"tf.reduce_sum(tf.strings.length({parsed}), 1) // {value_bytes(field)}"
        else:
            items = _items(field, f"{parsed}.values", "-1")
            sizes = f"{parsed}.row_lengths() // {value_count(field)}"
        return {name: f"tf.RaggedTensor.from_row_lengths({items}, {sizes})"}
    if field.optional:
        return {
            name: f"zeros_where_missing({_items(field, f'{parsed}.values', '-1')}, {parsed})",
            presence(name): f"{parsed}.row_lengths() > 0",
        }
    if field.encoding.endswith("_list"):
        plain = field.encoding != "int64_list" or field.dtype == "int64"
        return {name: parsed if plain else f"tf.cast({parsed}, tf.{field.dtype})"}
    return {name: _items(field, parsed, "tf.size(records)")}


def _items(field: Field, values: str, count: str) -> str:
    kind = kind_of(field)
    values = f'tf.io.decode_compressed({values}, "ZLIB")' if field.compressed else values
    if kind.holds_files:
        size = None if None in field.shape else field.shape[:2]
        return f"decode_images({values}, {field.shape[2]}, tf.{field.dtype}, {size})"
    if field.encoding == "packed":
        values = f"unpack_bits({values}, {value_count(field)})"
        values = f"tf.cast({values}, tf.float32)" if kind.stays_packed else values
    elif field.encoding == "int64_list":
        values = f"tf.cast({values}, tf.{field.dtype})"
    elif field.dtype in ("uint32", "uint64"):
        values = f"tf.bitcast(tf.io.decode_raw({values}, tf.{field.dtype[1:]}), tf.{field.dtype})"
    elif in_one_value(field):
        values = f"tf.io.decode_raw({values}, tf.{field.dtype})"
    return f"tf.reshape({values}, [{', '.join([count, *map(str, fixed_shape(field))])}])"
