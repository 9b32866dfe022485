"""Take the records of a block through the steps, on threads, and gather them into columns."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Batch, Ints, Ragged, object_array, offsets_of, presence
from recordkit.dataset.decode_images import decode_image
from recordkit.dataset.pairs import pair_fields
from recordkit.dataset.split import records_of, unpacked
from recordkit.errors import BadRecordError, OptionError, RecordkitError
from recordkit.images.header import ImageError
from recordkit.images.jpeg_window import Jpeg
from recordkit.parallel.threads import parallel_map
from recordkit.permutation import uniform
from recordkit.schema import Field, Schema, array_dtype, fixed_shape, is_list
from recordkit.transforms.fitting import Fitting, Function
from recordkit.transforms.picture import Picture
from recordkit.transforms.steps import Form, Normalize, OneStego, Step


class Transformer:
    """`fields` describe the columns that it is given. An image file among them is still encoded."""

    def __init__(
        self,
        steps: Sequence[Step | Function],
        schema: Schema,
        fields: Mapping[str, Field],
        unpack: bool,
    ) -> None:
        self.fitting, self._fields, self._unpack = (
            Fitting(steps, schema, fields),
            Schema(fields),
            unpack,
        )
        self._steps = [
            (step, self.fitting.targets(step) if isinstance(step, Step) else []) for step in steps
        ]
        self._draws = sum(step.draws for step in steps if isinstance(step, Step))

    def apply(
        self,
        batch: Batch,
        key: tuple[int, int],
        positions: Ints,
        threads: int | None,
        name_of: Callable[[int], str],
    ) -> Batch:
        """Return the transformed columns. A row's draws depend only on `key` and its position."""
        fitting, places = self.fitting, positions.tolist()
        if fitting.has_function:
            records = records_of(
                self._fields, unpacked(self._fields, batch) if self._unpack else batch
            )
        else:  # The other columns pass by untouched.
            touched = dict.fromkeys((*fitting.images, *fitting.forms))
            keys = (key for name in touched for key in (name, presence(name)) if key in batch)
            records = records_of(self._fields, {key: batch[key] for key in keys})
        planned = {} if fitting.has_function else fitting.forms
        columns = {
            name: buffers.empty((len(places), *(n or 0 for n in form.shape)), form.dtype)
            for name, form in planned.items()
            if form.size
        }

        draws = uniform(positions, self._draws, "transform", *key).tolist()

        def one(row: int) -> Batch:
            rng = np.random.default_rng((places[row], *key)) if fitting.has_function else None
            try:
                record = self._through(records[row], draws[row], rng)
                return {
                    n: _finished(v, columns[n][row] if n in columns else None)
                    for n, v in record.items()
                }
            except ImageError as error:
                raise BadRecordError(row, f"it has a bad image: {error}") from None
            except _FunctionError as error:
                raise RecordkitError(
                    f"The transform failed on {name_of(row)}: {error}"
                ) from error.__cause__

        results = parallel_map(one, range(len(places)), threads)
        if fitting.has_function:
            return self._gathered(results, name_of)
        for name, form in planned.items():
            if name not in columns:  # Sizes vary, so the batch is of one record.
                value = results[0][name] if results else None
                blank = np.zeros([n or 1 for n in form.shape], form.dtype)
                columns[name] = (blank if value is None else value)[None][: len(places)]
        dropped = set(fitting.images) - set(planned)
        return {name: columns.get(name, c) for name, c in batch.items() if name not in dropped}

    def _through(self, record: Batch, numbers: list[float], rng: Any) -> Batch:
        channels_first: set[str] = set()
        for name in self.fitting.images:
            if isinstance(record[name], bytes):
                record[name] = self._from_file(name, record[name])
        for step, names in self._steps:
            count = step.draws if isinstance(step, Step) else 0
            draws, numbers = numbers[:count], numbers[count:]
            if isinstance(step, OneStego):
                versions = [record.pop(name) for name in pair_fields(record)[1:]]
                record["stego"] = versions[int(draws[0] * len(versions))]
            elif isinstance(step, Step):
                for name in (name for name in names if record.get(name) is not None):
                    if not isinstance(record[name], Picture):
                        record[name] = self._from_array(
                            step, name, record[name], name in channels_first
                        )
                    step._apply(record[name], draws)
                self._check_named(step, record)
            else:
                channels_first |= {
                    n for n, v in record.items() if isinstance(v, Picture) and v.channels_first
                }
                record = _called(
                    step, {name: _finished(v, None) for name, v in record.items()}, rng
                )
        return record

    def _from_file(self, name: str, data: bytes) -> Picture:
        field, jpeg = self._fields[name], Jpeg.of(data)
        whole = partial(decode_image, field, data)
        fits = jpeg and field.dtype == "uint8" and jpeg.shape[2] <= (field.shape[2] or 0)
        sized = jpeg and field.shape[:2] in ((None, None), jpeg.shape[:2])
        picture = (
            Picture(jpeg, field.shape[2], whole) if jpeg and fits and sized else Picture(whole())
        )
        picture.is_mask = name in self.fitting.masks
        return picture

    def _from_array(self, step: Step, name: str, value: Any, channels_first: bool) -> Picture:
        pixels = np.asarray(value)
        if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "biuf" or not pixels.size:
            raise _FunctionError(
                f"{step!r} needs an image, and {name!r} is {pixels.dtype}{list(pixels.shape)}."
            )
        channels_first &= pixels.ndim == 3
        picture = Picture(pixels.transpose(1, 2, 0) if channels_first else pixels)
        picture.is_mask, picture.channels_first = name in self.fitting.masks, channels_first
        stored = self._fields[name].dtype if name in self._fields else ""
        if stored in ("uint8", "uint16") and pixels.itemsize > 2 and not picture.is_mask:
            self._check_scale(step, name, pixels, stored)
        return picture

    def _check_scale(self, step: Step, name: str, pixels: Array, stored: str) -> None:
        """NumPy widens pixels unasked, and `Normalize` scales by their type."""
        steps = [each for each, _ in self._steps]
        for later in takewhile(lambda s: isinstance(s, Step), steps[steps.index(step) :]):
            if isinstance(later, Normalize) and name in self.fitting.targets(later):
                most = pixels.max() if pixels.dtype.kind == "f" else np.inf
                if most > 16 * max(1, *later._std):
                    raise _FunctionError(
                        f"a function made {name!r} {pixels.dtype}, which Normalize would scale "
                        f"wrongly. End it with .astype('{stored}'), or give floats from 0 to 1."
                    )

    def _check_named(self, step: Step, record: Batch) -> None:
        """After a function, only the record itself shows whether a step fits."""
        if not self.fitting.has_function:
            return
        if unknown := [
            n
            for n in (*(step.fields or ()), *step.masks)
            if n not in record and n not in self._fields
        ]:
            raise _FunctionError(
                f"{step!r} names {unknown[0]!r}, and the record has {', '.join(record)}."
            )
        for name in self.fitting.targets(step):
            if isinstance(picture := record.get(name), Picture):
                try:
                    step._form(Form(None, picture.channels, "", picture.is_mask))
                except ValueError as error:
                    raise _FunctionError(f"{step!r} does not fit {name!r}: {error}.") from None

    def _gathered(self, records: list[Batch], name_of: Callable[[int], str]) -> Batch:
        batch: Batch = {}
        for row, record in enumerate(records):
            if record.keys() != records[0].keys():
                raise OptionError(
                    f"The transform gave {name_of(row)} the fields {', '.join(record)}, and another "
                    f"{', '.join(records[0])}. Give every record the same."
                )
        for name in records[0]:
            field, values = self._fields.get(name), [record[name] for record in records]
            has = np.array([value is not None for value in values])
            if not has.all() and not (field and field.optional):
                raise OptionError(
                    f"The transform gave {name_of(int(has.argmin()))} None for {name!r}."
                )
            batch[name] = _column(name, field, values, name_of)
            batch |= {presence(name): has} if field and field.optional else {}
        return batch


class _FunctionError(Exception):
    """A step failed on a record that it cannot name."""


def _called(function: Function, record: Batch, rng: np.random.Generator) -> Batch:
    name = getattr(function, "__name__", type(function).__name__)
    try:
        result = function(record, rng)
    except Exception as error:
        raise _FunctionError(f"{name} raised {type(error).__name__}: {error}") from error
    if not isinstance(result, Mapping) or not result:
        raise _FunctionError(f"{name} returned {type(result).__name__}. It must return the record.")
    return dict(result)


def _finished(value: Any, out: Array | None) -> Any:
    if isinstance(value, Picture):
        return value.array(out)
    if out is not None:
        out[...] = 0 if value is None else value
    return value


def _column(
    name: str, field: Field | None, values: list[Any], name_of: Callable[[int], str]
) -> Any:
    """Return the values of one field as a column. A missing one is zero or empty."""
    first = next((value for value in values if value is not None), None)
    if isinstance(first, str | bytes) or (
        first is None and field and field.dtype in ("string", "bytes") and not field.shape
    ):
        empty = (
            ""
            if isinstance(first, str) or (first is None and field and field.dtype == "string")
            else b""
        )
        return object_array([empty if value is None else value for value in values])
    if first is None and field:
        shape = (0, *fixed_shape(field)) if is_list(field) else [n or 1 for n in field.shape]
        first = np.zeros(shape, array_dtype(field))
    like, ragged = np.asarray(first), bool(field and is_list(field))
    blank = like[:0] if ragged and like.ndim else np.zeros_like(like)
    arrays = [blank if value is None else np.asarray(value) for value in values]
    if ragged and like.ndim:
        return Ragged(np.concatenate(arrays), offsets_of(np.array([*map(len, arrays)])))
    for row, array in enumerate(arrays):
        if array.shape != like.shape:
            raise OptionError(
                f"The transform gave {name_of(row)} a {name!r} of shape {array.shape}, and another "
                f"record {like.shape}. End it with a crop to one size, or use a batch size of 1."
            )
    dtype = np.result_type(*{array.dtype for array in arrays})
    return np.stack(
        arrays,
        out=buffers.empty((len(arrays), *like.shape), object if dtype.kind in "US" else dtype),
    )
