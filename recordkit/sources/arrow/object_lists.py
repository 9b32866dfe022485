"""Lists of objects, such as the messages of a chat. Each member becomes a list of its own."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit.columns import Ragged, offsets_of
from recordkit.sources.arrow.arrow_types import flattened, item_members, plain, presence_in
from recordkit.sources.arrow.parts import ColumnPath, Wanted


@dataclass(frozen=True)
class ObjectList:
    """One batch of a column. `members` and `structs` have a value for each item of each list."""

    lists: Any
    members: dict[ColumnPath, Any]  # None for those in a struct that is not wanted.
    structs: dict[ColumnPath, Any]  # The items themselves are under the column's own path.

    @classmethod
    def of(cls, path: ColumnPath, array: Any, enter: Callable[[ColumnPath], bool]) -> "ObjectList":
        """Take lists of objects, or a column that is empty but for its nulls."""
        if not item_members(array.type):
            is_list = pa.types.is_nested(array.type)
            lists = plain(array) if is_list else pa.nulls(len(array), pa.list_(pa.null()))
            return cls(lists, {}, {})
        lists = plain(array)
        return cls(
            lists, *flattened(pa.record_batch([lists.flatten()], path[-1:]), enter, path[:-1])
        )

    def offsets(self) -> Any:
        return offsets_of(pc.list_value_length(self.lists).fill_null(0).to_numpy())

    def member(self, path: ColumnPath) -> Any:
        """Return a member's lists. Where the objects lack it, they hold nulls."""
        offsets, values = self.offsets(), self.members.get(path)
        values = pa.nulls(int(offsets[-1])) if values is None else values
        return pa.LargeListArray.from_arrays(offsets, values, mask=self.lists.is_null())

    def marks(self, struct: ColumnPath) -> Ragged:
        """Return the items in which a struct is not null."""
        offsets = self.offsets()
        if struct in self.structs:
            return Ragged(presence_in(self.structs[struct]), offsets)
        return Ragged(np.zeros(offsets[-1], bool), offsets)


class ItemCounts:
    """Of one column, how many items there are, and in how many each struct is not null."""

    def __init__(self, path: ColumnPath) -> None:
        self._path, self._counts = path, Counter[ColumnPath]()

    def observe(self, batch: ObjectList) -> None:
        counts = {path: int(presence_in(each).sum()) for path, each in batch.structs.items()}
        # The items of a list are counted under the path around it.
        self._counts = self._counts + Counter(counts | {self._path[:-1]: int(batch.offsets()[-1])})

    def nullable(self, member: ColumnPath) -> Iterator[ColumnPath]:
        """Yield the structs around a member that are null somewhere, although their parent is not."""
        for depth in range(len(self._path), len(member)):
            if self._counts[member[:depth]] < self._counts[member[: depth - 1]]:
                yield member[:depth]


def object_lists_in(columns: dict[ColumnPath, Any], wanted: Wanted) -> dict[ColumnPath, ObjectList]:
    """Return the columns that hold lists of objects and are wanted, taken apart."""
    return {
        path: ObjectList.of(path, array, wanted.inside)
        for path, array in columns.items()
        if array is not None and item_members(array.type) and wanted.inside(path)
    }
