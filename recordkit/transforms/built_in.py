"""Built-in steps that follow each other, done to whole columns. No Python runs for a single record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Batch, Ints, presence
from recordkit.transforms import opening
from recordkit.transforms.check_steps import JPEG_DTYPES, Fitting
from recordkit.transforms.coefficients import Coefficients
from recordkit.transforms.pairs import pair_fields, tables_of
from recordkit.transforms.pictures import Pictures
from recordkit.transforms.riders import Riders
from recordkit.transforms.steps import ChannelsFirst, Form, Normalize, OneStego, Step

Planned = tuple[Step, slice]  # A step, and which of a record's draws are its own.


@dataclass(frozen=True)
class Route:
    """Some rows of the column `origin`, and the steps that they go through."""

    origin: str
    rows: Ints
    steps: Sequence[Planned]


class BuiltInSteps:
    """`earlier` are the steps before these, from which a function of the user's parts them."""

    def __init__(self, fitting: Fitting, steps: Sequence[Planned], earlier: Sequence[Step]) -> None:
        self._fitting, self.steps, self._earlier = fitting, steps, earlier
        self._targets = {step: fitting.targets(step) for step in (*earlier, *(s for s, _ in steps))}
        choices = (n for n, (step, _) in enumerate(steps) if isinstance(step, OneStego))
        self._choice = next(choices, None)

    @property
    def chooses(self) -> bool:
        return self._choice is not None

    def _acting_on(self, name: str, steps: Sequence[Planned]) -> list[Planned]:
        moving = (each for each in steps if not isinstance(each[0], OneStego))
        return [each for each in moving if name in self._targets[each[0]]]

    def has_had(self, name: str, kind: type[Step]) -> bool:
        return any(isinstance(step, kind) and name in self._targets[step] for step in self._earlier)

    def routes(self, names: Sequence[str], draws: Array) -> dict[str, list[Route]]:
        """Return where each result comes from. Only `stego` can come from other columns."""
        every = np.arange(len(draws))
        found = {name: [Route(name, every, self._acting_on(name, self.steps))] for name in names}
        if self._choice is None:
            return found
        versions, before = pair_fields(names)[1:], self.steps[: self._choice]
        chosen = (draws[:, self.steps[self._choice][1].start] * len(versions)).astype(int)
        after = self._acting_on("stego", self.steps[self._choice :])
        found = {name: routes for name, routes in found.items() if name not in versions[1:]}
        found["stego"] = [
            Route(name, every[chosen == number], self._acting_on(name, before) + after)
            for number, name in enumerate(versions)
        ]
        return found

    def on_columns(self, batch: Batch, draws: Array, threads: int | None) -> Batch:
        """Return a stored batch with its images as the steps leave them. A missing one is zeros."""
        fitting, count = self._fitting, len(draws)
        names = [*dict.fromkeys((*fitting.images, *fitting.forms))]
        result = {key: c for key, c in batch.items() if key in fitting.forms or key not in names}
        riders = Riders(fitting, batch, count)
        for name, routes in self.routes(names, draws).items():
            form, has = fitting.forms[name], np.ones(count, bool)
            shape = (count, *(n or 1 for n in form.shape))
            column = buffers.empty(shape, form.dtype) if form.size else np.empty(count, object)
            tables = self.blank_tables(form, count)
            for route in routes:
                if (given := batch.get(presence(route.origin))) is not None:
                    has[route.rows] = given[route.rows]
                    route = replace(route, rows=route.rows[has[route.rows]])
                self.follow(route, batch[route.origin], draws, column, tables, threads, riders)
            if not form.size:  # Sizes vary, so the batch is of one record.
                column = column[0][None] if has.any() else np.zeros(shape, form.dtype)
            elif not has.all():
                column[~has] = 0
            result[name] = column
            result |= {presence(name): has} if presence(name) in batch else {}
            result |= {} if tables is None else {tables_of(name): tables}
        return result | riders.result()

    def blank_tables(self, form: Form, count: int) -> Array | None:
        """Return zeros for quantization tables, if the loader delivers those."""
        shape = [n or 0 for n in replace(form, size=(8, 8)).shape]
        return np.zeros((count, *shape), np.int32) if self._fitting.decode == "dct" else None

    def follow(
        self,
        route: Route,
        source: Array,
        draws: Array,
        column: Array,
        tables: Array | None,
        threads: int | None,
        riders: Riders,
    ) -> None:
        """Take a route's images from `source` through its steps, into `column` and `tables`."""
        for pictures in self._opened(route.origin, source, route.rows) if len(route.rows) else ():
            pictures.is_mask, pictures.threads = route.origin in self._fitting.masks, threads
            own = draws if len(pictures.rows) == len(draws) else draws[pictures.rows]
            riders.take_along(route.origin, pictures, route.steps, own)
            for step, numbers in route.steps:
                riders.note_size(route.origin, pictures, step, numbers)
                step._apply(pictures, own[:, numbers])  # type: ignore[arg-type]
            pictures.write(column)
            if tables is not None and isinstance(pictures, Coefficients):
                pictures.write_tables(tables)

    def _opened(self, name: str, source: Array, rows: Ints) -> Iterator[Pictures | Coefficients]:
        fitting = self._fitting
        if source.dtype != object:
            yield opening.of_column(source, rows)
        elif not isinstance(source[rows[0]], bytes):
            for pictures in opening.of_arrays(source, rows, self.has_had(name, ChannelsFirst)):
                is_unrounded = fitting.decode == "ycbcr" and name in fitting.images
                if is_unrounded and pictures.has_floats and not self.has_had(name, Normalize):
                    pictures.full_scale = 255
                yield pictures
        elif fitting.decode in JPEG_DTYPES:
            yield opening.of_blocks(name, fitting.fields[name], source, rows, fitting.decode)
        else:
            yield opening.of_files(fitting.fields[name], source, rows)


def planned(steps: Sequence[Any]) -> Mapping[int, Planned]:
    """Return the built-in steps by their places in the list, each with its draws."""
    found, at = {}, 0
    for place, step in enumerate(steps):
        if isinstance(step, Step):
            found[place] = step, slice(at, at := at + step.draws)
    return found
