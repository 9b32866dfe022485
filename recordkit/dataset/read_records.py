"""Take records of a view through a transform, and name the one on which it fails."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from recordkit.columns import Batch, Ints, presence
from recordkit.dataset.view import View
from recordkit.errors import BadRecordError
from recordkit.parallel.forks import unforked
from recordkit.transforms.records_to_columns import Forms
from recordkit.transforms.transformer import Transformer
from recordkit.transforms.whole_images import WholeImages


@dataclass(frozen=True, eq=False)
class ReadRecords:
    """The columns of some records, and where they were read."""

    view: View
    split_name: str
    records: Ints
    batch: Batch

    def transformed(
        self,
        transformer: Transformer,
        key: tuple[int, int],
        positions: Ints,
        threads: int | None,
        ask_more: Callable[[], Forms] = dict,
    ) -> Batch:
        """Return the transformed columns. A bad image is reported as damage to its shard."""
        with self._naming_damage():
            return transformer.apply(self.batch, key, positions, threads, self._described, ask_more)

    def decoded(self) -> Batch:
        """Return the columns with image files as pixels: in an object array, if sizes may differ."""
        schema = self.view.store.layout.schema
        step = WholeImages.decoding({name: schema[name] for name in self.batch if name in schema})
        if not step.work:
            return self.batch
        with self._naming_damage():
            return step.apply(self.batch, None)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            with unforked():
                yield
        except BadRecordError as error:
            raise self.view.store.damage(self._stored_row(error.index), error.reason) from None

    def _stored_row(self, row: int) -> int:
        return int(self.view.stored_rows(self.records)[row])

    def _described(self, row: int) -> str:
        if self.view.span is None:
            return self.view.store.place(self._stored_row(row)) + self._own_name(row)
        return f"record {self.records[row]} of {self.split_name!r}{self._own_name(row)}"

    def _own_name(self, row: int) -> str:
        has = self.batch.get(presence("name"))
        if "name" not in self.batch or (has is not None and not has[row]):
            return ""
        field, value = self.view.store.layout.schema["name"], self.batch["name"][row]
        if field.classes and not field.shape:
            value = field.classes[value]
        return f" ({value.tolist() if hasattr(value, 'tolist') else value!r})"
