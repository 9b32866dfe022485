"""Tables in memory: pandas, Polars, Arrow and Hugging Face's datasets."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from recordkit.account import Account, left_out
from recordkit.errors import InputError
from recordkit.sources.arrow.arrow_types import from_arrays
from recordkit.sources.arrow.parquet import hugging_face_features
from recordkit.sources.arrow.parts import BATCH_BYTES, Part
from recordkit.sources.stream import Faults

_ROWS_OF_A_DATASET = 256  # They may be photos, and the size of a row is not known.


def frame_part(split: str, frame: Any, faults: Faults) -> Part:
    name = f"The table for {split}" if split else "The table"
    if hasattr(type(frame), "with_format"):
        return _dataset_part(name, split, frame)
    if hasattr(type(frame), "itertuples"):
        faults.account += _index_left_out(frame)
        frame = _from_pandas(frame)
    elif hasattr(type(frame), "collect_schema"):  # Polars, lazy or not.
        frame = frame.lazy().collect()
        for column, dtype in frame.schema.items():
            if re.search("Int128|Object", str(dtype)):
                raise InputError(
                    f"The column {column!r} is {dtype}. Give it another type, or drop it."
                )
        frame = frame.to_arrow()
    if isinstance(frame, pa.Table):
        rows = max(1, BATCH_BYTES * len(frame) // max(1, frame.nbytes))
        features = hugging_face_features(frame.schema)
        return Part(name, split, lambda: iter(frame.to_batches(rows)), features=features)
    try:
        stream = pa.RecordBatchReader.from_stream(frame)
    except (pa.ArrowException, TypeError):
        raise InputError(f"A {type(frame).__name__} is one column. Pass a whole table.") from None
    return Part(
        name, split, lambda: iter(stream), True, features=hugging_face_features(stream.schema)
    )


def _dataset_part(name: str, split: str, dataset: Any) -> Part:
    form = getattr(dataset, "format", {})
    if form.get("type") == "custom":
        raise InputError(
            f"{name} has a transform from with_transform or set_transform, which its stored rows "
            "lack. Apply it with .map(transform, batched=True), or leave it out with .with_format(None)."
        )
    features = dataset.features.to_dict() if dataset.features else {}
    shown = None if form.get("output_all_columns") else form.get("columns")
    return Part(
        name, split, lambda: _dataset_batches(dataset), True, features=features, shown=shown
    )


def _dataset_batches(dataset: Any) -> Iterator[Any]:
    rows = _ROWS_OF_A_DATASET
    if size := getattr(getattr(dataset, "data", None), "nbytes", 0):
        rows = max(1, BATCH_BYTES * len(dataset.data) // size)
        rows = min(rows, _ROWS_OF_A_DATASET) if "Image" in repr(dataset.features) else rows
    for table in dataset.with_format("arrow").iter(rows):
        yield from table.combine_chunks().to_batches()


def _index_left_out(frame: Any) -> Account:
    """An index that only counts the rows from 0 says nothing."""
    index = frame.index
    lost = [
        "the index" if n is None else f"the index {n}"
        for n in index.names
        if n is None or n in frame.columns
    ]
    counts = index.nlevels == 1 and index.equals(frame.iloc[:, :0].reset_index(drop=True).index)
    return left_out("column", "without a name of its own", [] if counts else lost)


def _from_pandas(frame: Any) -> Any:
    """An index becomes columns if it has names. pandas takes NaN for a missing value."""
    levels = [n for n in frame.index.names if n is not None and n not in frame.columns]
    frame, arrays = frame.reset_index(levels) if levels else frame, []
    for name, column in frame.items():
        # Arrow would give a period as its ordinal, and the classes of `pandas.cut` as two numbers.
        if str(column.dtype).startswith("period"):
            column = column.astype("string")
        elif re.match(
            "period|interval", str(getattr(getattr(column.dtype, "categories", 0), "dtype", ""))
        ):
            column = column.cat.rename_categories(str)
        try:
            try:
                arrays.append(pa.array(column))
            except OverflowError:
                arrays.append(pa.array(column, pa.uint64()))
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            if (arrays_of_arrays := _nested(column)) is None:
                raise InputError(
                    f"The column {name!r} cannot be stored ({error}). Give it one type, such as "
                    "numbers, text, bytes or arrays, or drop it."
                ) from None
            arrays.append(arrays_of_arrays)
    return pa.table(arrays, [*map(str, frame.columns)])


def _nested(column: Any) -> Any:
    """Arrow takes cells that are arrays of one dimension. Take those of more as well."""
    cells = column.tolist()
    kinds = {(cell.dtype, cell.ndim) for cell in cells if hasattr(cell, "ndim")}
    arrays = all(cell is None or hasattr(cell, "ndim") for cell in cells)
    return (
        from_arrays(cells) if arrays and len(kinds) == 1 and kinds.pop()[0].kind in "biuf" else None
    )
