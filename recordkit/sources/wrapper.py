"""The base of every source that is made of others. It forwards all that they can tell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from recordkit.columns import Batch, Ints, Ragged, concatenate, offsets_of
from recordkit.dataset.agreement.agree import SchemaMap, agree
from recordkit.errors import BadRecordError
from recordkit.format import spans
from recordkit.format.layout import Layout
from recordkit.permutation import inverse
from recordkit.sources.source import Source, side_of
from recordkit.sources.traits import Review, end_to_end
from recordkit.sources.untiled import tiling_review

_PART = "part"  # Among the observations, the part that made each.


class Wrapper(Source):
    """Its parts end to end, each brought into one schema."""

    def _wrap(
        self,
        parts: Sequence[Source],
        maps: Sequence[SchemaMap] = (),
        rows: Ints | None = None,
        **facts: Any,
    ) -> None:
        """Only `rows` are taken, if they are given. `facts` replace those of the parts."""
        self._parts, self._rows = tuple(parts), rows
        self._maps = tuple(maps) or (agree(parts[0].schema, side_of(parts[0])),)
        self._starts = offsets_of(np.array([*map(len, parts)]))
        self.schema = self._maps[0].schema
        reviews = [part._traits.review for part in parts if part._traits.review]
        self._forwards = len(reviews) == len(parts) and all(m.changes_nothing for m in self._maps)
        own = tiling_review(self.schema) if reviews else None  # It needs only the new records.
        review = partial(_review, reviews) if self._forwards else own
        traits = end_to_end([part._traits for part in parts])
        self._traits = replace(traits, **{"layout": None, "review": review, **facts})

    def __len__(self) -> int:
        return int(self._starts[-1]) if self._rows is None else len(self._rows)

    def fingerprint(self) -> str:
        return self._parts[0].fingerprint()

    def take(self, rows: Ints) -> Batch:
        def read(number: int, own: Ints) -> Batch:
            batch, how = self._parts[number].take(own), self._maps[number]
            return batch if how.changes_nothing else how.apply(batch, len(own))

        return self._gathered(rows, read)

    def _values(self, name: str, rows: Ints) -> Batch:
        def read(number: int, own: Ints) -> Batch:
            part, how = self._parts[number], self._maps[number]
            if name not in self.schema:
                return {name: part._values(name, own)[name]}
            origin = how.fields[name].origin
            return how.apply(part._values(origin, own) if origin else {}, len(own), [name])

        marks_a_struct = any(name == how.ours.rules[s] for how in self._maps for s in how.structs)
        return self.take(rows) if marks_a_struct else self._gathered(rows, read)

    def _frames(self, layout: Layout, rows: Ints) -> tuple[Ragged, Batch]:
        if not (self._forwards and self._traits.review):
            return super()._frames(layout, rows)

        def read(number: int, own: Ints) -> Batch:
            frames, observed = self._parts[number]._frames(layout, own)
            if len(self._parts) > 1:
                observed |= {_PART: np.full(len(own), number)}
            return observed | {"": frames}

        observed = self._gathered(rows, read)
        return observed.pop(""), observed

    def _gathered(self, rows: Ints, read: Callable[[int, Ints], Batch]) -> Batch:
        rows = rows if self._rows is None else self._rows[rows]
        if len(self._parts) == 1:
            return read(0, rows)
        owners, batches, order = self._starts.searchsorted(rows, "right") - 1, [], []
        for number in np.unique(owners).tolist() or [0]:
            order.append(places := np.flatnonzero(owners == number))
            try:
                batches.append(read(number, rows[places] - self._starts[number]))
            except BadRecordError as error:
                raise BadRecordError(int(places[error.index]), error.reason) from None
        if len(batches) == 1:
            return batches[0]
        back, keys = inverse(np.concatenate(order)), set.intersection(*map(set, batches))
        joined = {key: concatenate([b[key] for b in batches]) for key in batches[0] if key in keys}
        return {key: c[back] if key else spans.take(c, back) for key, c in joined.items()}


def _review(
    reviews: Sequence[Review], observed: Mapping[str, Batch]
) -> tuple[list[str], list[str]]:
    """Let each part review its own observations."""
    if len(reviews) == 1:
        return reviews[0](observed)
    notes, warnings = list[str](), list[str]()
    for number, review in enumerate(reviews):
        own = {
            split: {key: column[mine] for key, column in batch.items()}
            for split, batch in observed.items()
            if (mine := batch[_PART] == number).any()
        }
        told, warned = review(own) if own else ([], [])
        notes, warnings = [*notes, *told], [*warnings, *warned]
    return notes, warnings
