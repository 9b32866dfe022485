"""Steps among which are functions of the user's. A few records at a time go through all of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recordkit import stages
from recordkit.columns import Array, Batch, Ints, Ragged, object_array, offsets_of
from recordkit.errors import BadRecordError
from recordkit.schema import array_dtype, fixed_shape
from recordkit.threads import parallel_map, usable_cores
from recordkit.transforms.built_in import BuiltInSteps, Planned, Route, planned
from recordkit.transforms.check_steps import Fitting, Function, seems_channels_first
from recordkit.transforms.pairs import pair_fields, tables_of
from recordkit.transforms.riders import Riders
from recordkit.transforms.steps import ChannelsFirst, Form, Normalize, Step

_MOST_TOGETHER = 16
_FILE_BYTES_TOGETHER = 1_000_000  # Decoded whole, they take tens of times as much.


class StepError(BadRecordError):
    """A step failed on a record."""


class WithFunctions:
    """The built-in steps between two functions still act on several records at once."""

    def __init__(self, fitting: Fitting, steps: Sequence[Step | Function]) -> None:
        self._fitting, built_in = fitting, planned(steps)
        self._stages: list[BuiltInSteps | Function] = []
        run, earlier = list[Planned](), list[Step]()
        for place, step in enumerate([*steps, None]):
            if isinstance(step, Step):
                run.append(built_in[place])
                continue
            if run or not self._stages:  # The first also decodes the images that no step names.
                self._stages.append(BuiltInSteps(fitting, run, earlier))
            self._stages += [step] if step is not None else []
            run, earlier = [], [*earlier, *(each for each, _ in run)]

    def apply(
        self,
        records: list[Batch],
        draws: Array,
        generator: Callable[[int], np.random.Generator],
        threads: int | None,
    ) -> list[Batch]:
        """Return the transformed records. `generator` gives the random numbers of a row."""
        files = sum(len(v) for v in records[0].values() if isinstance(v, bytes)) if records else 0
        shared = len(records) // (2 * (threads or usable_cores()))
        step = max(1, min(shared, _MOST_TOGETHER, _FILE_BYTES_TOGETHER // max(1, files)))

        def some(start: int) -> list[Batch]:
            own = records[start : start + step]
            generators = [generator(start + row) for row in range(len(own))]
            try:
                for stage in self._stages:
                    if isinstance(stage, BuiltInSteps):
                        self._built_in(stage, own, draws[start : start + step])
                    else:
                        with stages.stage("function"):
                            own = [_called(stage, n, r, generators[n]) for n, r in enumerate(own)]
            except BadRecordError as error:
                error.index += start
                raise
            return own

        parts = parallel_map(some, range(0, len(records), step), threads)
        return [record for part in parts for record in part]

    def _built_in(self, stage: BuiltInSteps, records: list[Batch], draws: Array) -> None:
        fitting, is_first = self._fitting, stage is self._stages[0]
        names = [name for step, _ in stage.steps for name in fitting.targets(step)]
        names += (fitting.images if is_first else []) + (
            pair_fields(records[0]) if stage.chooses else []
        )
        given = {name: object_array([each.get(name) for each in records]) for name in names}
        self._check_named(stage, records)
        routes = stage.routes([*given], draws)
        moves = any(step._moves for step, _ in stage.steps)
        riders = Riders(fitting, _lists_of(fitting, records) if moves else {}, len(records))
        for name, own in routes.items():
            column, form = np.empty(len(records), object), fitting.forms.get(name)
            tables = stage.blank_tables(form, len(records)) if form and is_first else None
            for route in own:
                source = given[route.origin]
                column[route.rows] = source[route.rows]
                rows = self._checked(stage, route, source)
                stage.follow(replace(route, rows=rows), source, draws, column, tables, 0, riders)
                for row in route.rows.tolist() if tables is None and route.origin != name else ():
                    if tables_of(route.origin) in records[row]:
                        records[row][tables_of(name)] = records[row][tables_of(route.origin)]
            for row, record in enumerate(records):
                record |= {name: column[row]} if name in record else {}
                record |= {} if tables is None else {tables_of(name): tables[row]}
        for name, lists in riders.result().items():
            for record, own_list in zip(records, lists, strict=True):
                record |= {} if record.get(name) is None else {name: own_list}
        for record in records:
            for name in given.keys() - routes.keys():
                record.pop(name, None)
                record.pop(tables_of(name), None)

    def _check_named(self, stage: BuiltInSteps, records: list[Batch]) -> None:
        """After a function, only the record itself shows whether a step fits."""
        for step, _ in stage.steps:
            for name in {*(step.fields or ()), *step.masks} - {*self._fitting.fields}:
                for row in (row for row, record in enumerate(records) if name not in record):
                    has = ", ".join(records[row])
                    raise StepError(row, f"{step!r} names {name!r}, and the record has {has}.")

    def _checked(self, stage: BuiltInSteps, route: Route, source: Array) -> Ints:
        """Return the rows that have work to be done, or refuse one that is no image."""
        rows, name = [], route.origin
        is_file = name in self._fitting.images
        for row, value in zip(route.rows.tolist(), source[route.rows], strict=True):
            if value is None or not (route.steps or (is_file and isinstance(value, bytes))):
                continue
            if not (is_file and isinstance(value, bytes)):
                self._check_array(stage, route, row, np.asarray(value))
            rows.append(row)
        return np.array(rows, np.int64)

    def _check_array(self, stage: BuiltInSteps, route: Route, row: int, pixels: Array) -> None:
        name, fitting, steps = route.origin, self._fitting, [step for step, _ in route.steps]
        if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "biuf" or not pixels.size:
            found = f"{pixels.dtype}{list(pixels.shape)}"
            raise StepError(row, f"{steps[0]!r} needs an image, and {name!r} is {found}.")
        depth = (
            pixels.shape[0 if stage.has_had(name, ChannelsFirst) else 2] if pixels.ndim == 3 else 1
        )
        stored_shape = fitting.fields[name].shape if name in fitting.fields else ()
        if (
            depth > 4
            and seems_channels_first(pixels.shape)
            and stored_shape[2:] == pixels.shape[:1]
        ):
            raise StepError(
                row,
                f"a function gave {name!r} the shape {pixels.shape}, and {steps[0]!r} takes (height, "
                "width, channels). Put the channels last again, and end with ChannelsFirst().",
            )
        form = Form(
            None, depth, "", name in fitting.masks, is_normalized=stage.has_had(name, Normalize)
        )
        for step in steps:
            try:
                form = step._form(form)
            except ValueError as error:
                raise StepError(row, f"{step!r} does not fit {name!r}: {error}.") from None
        stored = fitting.fields[name].dtype if name in fitting.fields else ""
        is_widened = stored in ("uint8", "uint16") and pixels.itemsize > 2 and not form.is_mask
        if is_widened and not (fitting.decode == "ycbcr" and name in fitting.images):
            # NumPy widens pixels unasked, and these steps scale by their type.
            for step in (step for step in steps if step._brightest):
                if (pixels.max() if pixels.dtype.kind == "f" else np.inf) > 16 * step._brightest:
                    raise StepError(
                        row,
                        f"a function made {name!r} {pixels.dtype}, which {type(step).__name__} would "
                        f"scale wrongly. End it with .astype('{stored}'), or give floats from 0 to 1.",
                    )


def _lists_of(fitting: Fitting, records: list[Batch]) -> dict[str, Ragged]:
    """Return the boxes and what follows them as columns, however a function has left them."""
    lists = {}
    for name in (name for boxes, others in fitting.boxes.items() for name in (boxes, *others)):
        field, is_boxes = fitting.fields[name], name in fitting.boxes
        given = [record.get(name) for record in records]
        rows = [np.asarray(() if value is None else value) for value in given]
        for row, own in enumerate(rows):
            if not own.ndim or (is_boxes and own.size and own.shape[1:] != (4,)):
                raise StepError(
                    row, f"a function gave {name!r} the shape {own.shape}, not {field}."
                )
        none = np.zeros((0, *fixed_shape(field)), array_dtype(field))
        full = [own.astype(none.dtype) if is_boxes else own for own in rows if len(own)]
        lengths = np.array([*map(len, rows)])
        lists[name] = Ragged(np.concatenate(full or [none]), offsets_of(lengths))
    return lists


def _called(function: Function, row: int, record: Batch, rng: Any) -> Batch:
    name = getattr(function, "__name__", type(function).__name__)
    try:
        result = function(record, rng)
    except Exception as error:
        is_unbegun = isinstance(error, TypeError) and not getattr(error.__traceback__, "tb_next", 1)
        hint = ". A transform is called as fn(record, rng)." * is_unbegun
        raise StepError(row, f"{name} raised {type(error).__name__}: {error}{hint}") from error
    if not isinstance(result, Mapping) or not result:
        raise StepError(row, f"{name} returned {type(result).__name__}. It must return the record.")
    return dict(result)
