"""Take the records of a block through the steps, on threads, and gather them into columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Batch, Ints, presence
from recordkit.errors import BadRecordError, OptionError, RecordkitError
from recordkit.format.batches import records_of, unpacked
from recordkit.images.dct import Blocks, NotJpegError, Unrounded
from recordkit.images.header import ImageError
from recordkit.images.jpeg_window import Jpeg
from recordkit.kinds import kind_of
from recordkit.permutation import uniform
from recordkit.schema import Field, Schema
from recordkit.threads import parallel_map
from recordkit.transforms.check_steps import JPEG_DTYPES, Fitting, Function, not_jpeg
from recordkit.transforms.coefficients import Coefficients, InexactError
from recordkit.transforms.pairs import pair_fields, tables_of
from recordkit.transforms.picture import Picture
from recordkit.transforms.records_to_columns import gathered
from recordkit.transforms.steps import Form, Normalize, OneStego, Step
from recordkit.transforms.whole_images import WholeImages


class Transformer:
    """Takes stored columns to those that a loader delivers.

    `fields` describe the columns that it is given. `self.fields` are those after `image_size`.
    """

    def __init__(
        self,
        steps: Sequence[Step | Function],
        schema: Schema,
        fields: Mapping[str, Field],
        unpack: bool,
        decode: bool | str,
        image_size: tuple[int, int] | None = None,
    ) -> None:
        self.has_steps = bool(steps) or decode in JPEG_DTYPES
        if image_size:
            built_in = [step for step in steps if isinstance(step, Step)]
            self._first = WholeImages.resizing(fields, image_size, built_in)
        else:  # Steps decode for themselves, and only the part of a file that they need.
            self._first = WholeImages.decoding({} if self.has_steps else fields)
        self.fields, self._unpack = Schema(self._first.fields_after(fields)), unpack
        self.is_idle = not (self.has_steps or self._first.work)
        self.fitting = Fitting(steps, schema, self.fields if self.has_steps else {}, decode)
        if self.has_steps:
            self.varying = [name for name, form in self.fitting.forms.items() if not form.size]
        else:
            self.varying = [name for name, f in self.fields.items() if kind_of(f).varies_in_size]
        self._steps = [
            (step, self.fitting.targets(step) if isinstance(step, Step) else []) for step in steps
        ]
        self._kinds = {name: kind_of(self.fields[name]) for name in self.fitting.images}
        self._draws = sum(step.draws for step in steps if isinstance(step, Step))

    def apply(
        self,
        batch: Batch,
        key: tuple[int, int],
        positions: Ints,
        threads: int | None,
        name_of: Callable[[int], str],
    ) -> Batch:
        """Return the transformed columns. A row's draws depend only on `key` and its position.

        Images that differ in size come one record at a time.
        """
        batch = self._first.apply(batch, threads)
        if not self.has_steps:
            return batch | {name: batch[name][0][None] for name in self.varying}
        return self._by_record(batch, key, positions, threads, name_of)

    def _by_record(
        self,
        batch: Batch,
        key: tuple[int, int],
        positions: Ints,
        threads: int | None,
        name_of: Callable[[int], str],
    ) -> Batch:
        fitting, places = self.fitting, positions.tolist()
        if fitting.has_function:
            records = records_of(
                self.fields, unpacked(self.fields, batch) if self._unpack else batch
            )
        else:  # The other columns pass by untouched.
            touched = dict.fromkeys((*fitting.images, *fitting.forms))
            keys = (key for name in touched for key in (name, presence(name)) if key in batch)
            records = records_of(self.fields, {key: batch[key] for key in keys})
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
                return _finished_record(record, {name: out[row] for name, out in columns.items()})
            except ImageError as error:
                raise BadRecordError(row, f"it has a bad image: {error}") from None
            except InexactError as error:
                raise OptionError(
                    f"The transform cannot be exact on {name_of(row)}, since {error}."
                ) from None
            except _FunctionError as error:
                raise RecordkitError(
                    f"The transform failed on {name_of(row)}: {error}"
                ) from error.__cause__

        results = parallel_map(one, range(len(places)), threads)
        if fitting.has_function:
            return gathered(self.fields, results, name_of)
        for name, form in planned.items():
            if name not in columns:  # Sizes vary, so the batch is of one record.
                value = results[0][name] if results else None
                blank = np.zeros([n or 1 for n in form.shape], form.dtype)
                columns[name] = (blank if value is None else value)[None][: len(places)]
        dropped = set(fitting.images) - set(planned)
        batch = {name: columns.get(name, c) for name, c in batch.items() if name not in dropped}
        return batch | self._tables(results, planned)

    def _tables(self, records: list[Batch], forms: Mapping[str, Form]) -> Batch:
        """Return the columns of quantization tables. A missing image has zeros."""
        batch = {}
        for name, form in forms.items() if self.fitting.decode == "dct" else ():
            zeros = np.zeros([n or 0 for n in replace(form, size=(8, 8)).shape], np.int32)
            batch[tables_of(name)] = np.stack([r.get(tables_of(name), zeros) for r in records])
        return batch

    def _through(self, record: Batch, numbers: list[float], rng: Any) -> Batch:
        channels_first: set[str] = set()
        for name in self.fitting.images:
            if isinstance(record[name], bytes):
                record[name] = self._from_file(name, record[name])
        for step, names in self._steps:
            count = step.draws if isinstance(step, Step) else 0
            draws, numbers = numbers[:count], numbers[count:]
            if isinstance(step, OneStego):
                versions = pair_fields(record)[1:]
                for key in str, tables_of:
                    if found := [record.pop(key(name)) for name in versions if key(name) in record]:
                        record[key("stego")] = found[int(draws[0] * len(found))]
            elif isinstance(step, Step):
                for name in (name for name in names if record.get(name) is not None):
                    if not isinstance(record[name], Picture | Coefficients):
                        record[name] = self._from_array(
                            step, name, record[name], name in channels_first
                        )
                    step._apply(record[name], draws)
                self._check_named(step, record)
            else:
                channels_first |= {
                    n for n, v in record.items() if isinstance(v, Picture) and v.channels_first
                }
                record = _called(step, self._with_tables(_finished_record(record, {})), rng)
        return record

    def _with_tables(self, record: Batch) -> Batch:
        names = (
            name for name in self.fitting.forms if name in record and tables_of(name) not in record
        )
        missing = self._tables([{}], {name: self.fitting.forms[name] for name in names})
        return record | {key: column[0] for key, column in missing.items()}

    def _from_blocks(self, name: str, data: bytes) -> Picture | Coefficients:
        field = self.fields[name]
        try:
            blocks, channels = Blocks(data), field.shape[2] or 0
        except NotJpegError as error:
            raise not_jpeg(name, f"has an image that {error}", self.fitting.decode) from None
        if field.shape[:2] not in ((None, None), blocks.shape[:2]) or blocks.shape[2] > channels:
            raise ImageError(f"it is {list(blocks.shape)}, not {field}")
        if self.fitting.decode == "dct":
            return Coefficients(blocks, channels)
        picture = Picture(Unrounded(blocks, channels))
        picture.is_mask = name in self.fitting.masks
        return picture

    def _from_file(self, name: str, data: bytes) -> Picture | Coefficients:
        if self.fitting.decode in JPEG_DTYPES:
            return self._from_blocks(name, data)
        field, jpeg = self.fields[name], Jpeg.of(data)
        whole = partial(self._kinds[name].decoded_value, data)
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
        stored = self.fields[name].dtype if name in self.fields else ""
        if self.fitting.decode == "ycbcr" and name in self.fitting.images:
            steps = [each for each, _ in self._steps]
            is_scaled = any(isinstance(each, Normalize) for each in steps[: steps.index(step)])
            picture.full_scale = 1 if is_scaled or pixels.dtype.kind != "f" else 255
        elif stored in ("uint8", "uint16") and pixels.itemsize > 2 and not picture.is_mask:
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
            if n not in record and n not in self.fields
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


def _finished_record(record: Batch, outs: Mapping[str, Array]) -> Batch:
    tables = {tables_of(n): v.tables() for n, v in record.items() if isinstance(v, Coefficients)}
    return {name: _finished(value, outs.get(name)) for name, value in record.items()} | tables


def _finished(value: Any, out: Array | None) -> Any:
    if isinstance(value, Picture | Coefficients):
        return value.array(out)
    if out is not None:
        out[...] = 0 if value is None else value
    return value
