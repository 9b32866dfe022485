"""JSON Lines. Arrow parses a block if it fits the types so far, and Python's `json` looks at the rest.

Left to itself, Arrow would turn some text into times, and round large whole numbers.
"""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recordkit.account import left_out
from recordkit.errors import InputError, SourceChangedError
from recordkit.sources.arrow.json_types import EXACT, Misfit, Types
from recordkit.sources.arrow.parts import BATCH_CELLS, MAX_DEPTH, BadFileError, Part, Wanted
from recordkit.sources.csv.lines import encoding_of, open_text
from recordkit.sources.files import SplitFiles
from recordkit.sources.stream import Faults
from recordkit.storage.input_file import InputFile
from recordkit.threads import ordered_map, usable_cores

_FIRST_BLOCK, _BLOCK = 1 << 14, 1 << 21  # In characters.


def json_parts(
    files: SplitFiles, encoding: str | None, wanted: Wanted, faults: Faults
) -> list[Part]:
    read = partial(_batches, Types(wanted), encoding, faults)
    return [
        Part(file.path, split, partial(read, file), once=True, sparse=True)
        for file, split in zip(files.files, files.splits, strict=True)
    ]


def _blocks(
    file: InputFile, encoding: str | None, faults: Faults
) -> Iterator[tuple[int, int, bytes]]:
    """Yield whole lines, with the number of the first, and their count."""
    line, size = 1, _FIRST_BLOCK
    try:
        with open_text(file, encoding_of(file, encoding, faults.warnings)) as text:
            while block := text.read(size):
                data = block.removesuffix("\n").encode()
                count = data.count(b"\n") + 1
                yield line, count, data
                line, size = line + count, min(4 * size, _BLOCK)
    except SourceChangedError:
        raise
    except InputError as error:
        raise BadFileError(str(error), "Put that right") from None


def _batches(types: Types, encoding: str | None, faults: Faults, file: InputFile) -> Iterator[Any]:
    def attempt(block: tuple[int, int, bytes]) -> tuple[Any, ...]:
        return block, (schema := types.schema), _quickly(block[2], block[1], schema, types.count)

    for (line, count, data), schema, table in ordered_map(
        attempt, _blocks(file, encoding, faults), usable_cores()
    ):
        if table is None and schema is not types.schema:
            table = _quickly(data, count, types.schema, types.count)
        if table is not None:
            types.saw(table)
        yield from (
            _carefully(file, line, data, types, faults) if table is None else table.to_batches()
        )


def _quickly(data: bytes, count: int, schema: Any, columns: int) -> Any:
    """Return the table, or None where some line needs a look."""
    objects = data.startswith(b"{") + data.count(b"\n{")
    if not len(schema) or objects != count or count * columns > BATCH_CELLS:
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    except pa.ArrowException:
        return None
    rounded = any(_may_be_rounded(chunk) for column in table.columns for chunk in column.chunks)
    return None if rounded or len(table) != count else table


def _may_be_rounded(array: Any) -> bool:
    if pa.types.is_struct(array.type):
        return any(map(_may_be_rounded, array.flatten()))
    if pa.types.is_list(array.type):
        return _may_be_rounded(array.values)
    return pa.types.is_floating(array.type) and (pc.max(pc.abs(array)).as_py() or 0) >= EXACT


def _carefully(
    file: InputFile, first: int, data: bytes, types: Types, faults: Faults
) -> Iterator[Any]:
    rows, lines = dict[int, Any](), data.split(b"\n")
    faults.account += left_out(
        "blank line", "between the rows", sum(not line.strip() for line in lines)
    )
    for number, line in enumerate(lines, first):
        try:
            rows |= {number: json.loads(line.decode())} if line.strip() else {}
        except (ValueError, RecursionError) as error:
            reason = str(error).replace("line 1 column", "at column").partition(" (char")[0]
            if isinstance(error, RecursionError):
                reason = f"it is nested over {MAX_DEPTH} deep, the limit"
            if number == 1 and (line.startswith(b"[") or line.strip() == b"{"):
                raise _not_lines(file) from None
            faults.add(f"{file.path}, line {number}: it is not valid JSON ({reason}).")
    if isinstance(rows.get(1), list):
        raise _not_lines(file)
    for _ in range(2):  # A later line may change a type, and an earlier one must fit that too.
        before = types.schema
        for number, row in list(rows.items()):
            try:
                types.admit(row)
            except Misfit as error:
                del rows[number]
                faults.add(f"{file.path}, line {number}: {error}.", error.remedy)
        if types.settle() == before:
            break
    good, step = list(rows.values()), BATCH_CELLS // max(1, types.count)
    for start in range(0, len(good), step):
        yield pa.RecordBatch.from_struct_array(
            pa.array(good[start : start + step], pa.struct(types.schema))
        )


def _not_lines(file: InputFile) -> BadFileError:
    return BadFileError(
        f"{file.path}, line 1: this is one JSON document, and JSON Lines has an object on each line.",
        "Save it so, as `jq -c '.[]'` does",
    )
