"""Values that vary in length, in a spool: text, bytes, or lists of numbers."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from recordkit.columns import Array, Ints, Ragged, object_array
from recordkit.errors import BadRecordError
from recordkit.format import spans
from recordkit.storage.spool import Spool
from recordkit.storage.tables import Table


class ItemTable(Table):
    """`items` is str or the dtype of a list. Strings come as bytes unless all of them are UTF-8."""

    def __init__(self, slabs: Iterable[Array], shape: tuple[int, ...], items: Any) -> None:
        self.shape, self.dtype, self._items = shape, np.dtype(object), items
        self._data, self._edges = Spool(), Spool([np.zeros(1, np.int64)])
        for slab in slabs:
            cells = slab.reshape(-1)
            strings = spans.from_objects(cells if items is str else [c.tobytes() for c in cells])
            self._edges.append(strings.offsets[1:] + self._data.size)
            self._data.append(strings.values)
            try:
                if self._items is str:
                    spans.to_objects(strings, text=True)
            except BadRecordError:
                self._items = bytes

    def take(self, rows: Ints) -> Array:
        each = math.prod(self.shape[1:])
        whole = Ragged(self._data.mapped(), self._edges.mapped().view(np.int64))
        picked = spans.take(whole, (rows[:, None] * each + np.arange(each)).reshape(-1))
        cells = spans.to_objects(picked, self._items is str)
        if isinstance(self._items, np.dtype):
            cells = object_array([np.frombuffer(cell, self._items) for cell in cells])
        return cells.reshape(len(rows), *self.shape[1:])
