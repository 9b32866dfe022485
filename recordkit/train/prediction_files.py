"""Predictions as CSV or as .npz, in flat memory. The file has its name only once it is whole."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from types import SimpleNamespace
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch
from recordkit.storage.output import Output
from recordkit.storage.spool import writing_temporary

_FORMULA = re.compile(r"(?!-?[0-9.]+$)\s*[=+\-@]|[\t\r]")


def write_csv(output: Output, batches: Iterable[Batch], classes: Sequence[str]) -> int:
    """Return the number of rows. A column of arrays becomes a column for each value."""
    count = 0
    for batch in batches:
        cells: dict[str, list[str]] = {}
        for name, column in batch.items():
            flat = column.reshape(len(column), -1)
            names = [f"{name}_{n}" for n in range(flat.shape[1])] if column.ndim > 1 else [name]
            names = [f"score_{each}" for each in classes] if name == "scores" else names
            cells |= dict(zip(names, map(_cells, flat.T), strict=True))
        writer = csv.writer(text := io.StringIO())
        writer.writerows([*[cells] * (not count), *zip(*cells.values(), strict=True)])
        output.write(text.getvalue().encode())
        count += len(batch["row"])
    return count


def _cells(column: Array) -> list[str]:
    if column.dtype.hasobject:  # A spreadsheet would run text that starts like a formula.
        return [f"'{text}" if _FORMULA.match(text) else text for text in column]
    return ["" if text == "nan" else text for text in column.astype(str).tolist()]


def write_npz(output: Output, batches: Iterable[Batch], classes: Sequence[str]) -> int:
    """Return the number of rows. Each array waits in a temporary file, since a zip holds one at a time."""
    count, chunks, files, kinds = 0, 0, dict[str, Any](), dict[str, Array]()
    with ExitStack() as stack:
        for batch in batches:
            for name, column in batch.items():
                column = column.astype(str) if column.dtype.hasobject else column
                with writing_temporary():
                    files[name] = files.get(name) or stack.enter_context(TemporaryFile())
                    np.save(files[name], column)
                kinds[name] = np.concatenate([kinds.get(name, column[:0]), column[:0]])
            count, chunks = count + len(batch["row"]), chunks + 1

        def write(data: bytes) -> int:
            output.write(data)
            return len(data)

        sink: Any = SimpleNamespace(write=write, flush=lambda: None)
        with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, like in kinds.items():
                header = np.lib.format.header_data_from_array_1_0(like)
                files[name].seek(0)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(
                        member, {**header, "shape": (count, *like.shape[1:])}
                    )
                    for _ in range(chunks):
                        member.write(np.load(files[name]).astype(like.dtype).tobytes())
            if classes:
                with archive.open("classes.npy", "w") as member:
                    np.save(member, np.array(classes))
    return count
