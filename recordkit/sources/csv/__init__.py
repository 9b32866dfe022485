"""The CSV source and its options."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from recordkit.columns import Batch
from recordkit.errors import OptionError, one_of, whole_number
from recordkit.format.layout import Layout
from recordkit.schema import NUMBERS, Schema
from recordkit.sources.csv.dialect import Reading
from recordkit.sources.files import SplitFiles, SplitPaths
from recordkit.sources.selection import Names, Selection, listed_names
from recordkit.sources.source import Arguments, Traits
from recordkit.sources.stream import Faults, StreamSource

_TYPES = (*(dtype for dtype in NUMBERS if "complex" not in dtype), "bool", "string")
_ALIASES = {"int": "int64", "float": "float64", "str": "string", "text": "string"}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class Csv(StreamSource):
    """A field for each column of CSV files, plain or compressed, with types inferred from all rows.

    `columns` maps names to types, and `defaults` to what fills their missing cells. `label` makes
    a class field, and `features` packs columns into the float32 vector `features`. `missing` lists
    further cells that mean no value. `fields`, `drop` and `features` take names or patterns, and
    `rename` maps old names to new ones. `quoting="none"` reads quotes as text. The other options are
    found from the files unless given. The files are read when the source is first used.
    """

    _infers_types = True

    def __init__(
        self,
        files: SplitPaths,
        *,
        columns: Mapping[str, str] | None = None,
        defaults: Mapping[str, object] | None = None,
        label: str | None = None,
        features: str | Sequence[str] | None = None,
        drop: str | Sequence[str] | None = None,
        missing: str | Sequence[str] = (),
        header: bool | None = None,
        names: str | Sequence[str] | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        skip_rows: int | None = None,
        footer_rows: int | None = None,
        quoting: str | None = None,
        fields: Names = None,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        self._arguments = Arguments.of(locals(), "files")
        from recordkit.sources.csv.reader import Choices  # Arrow takes a while to import.

        types = {name: _ALIASES.get(dtype, dtype) for name, dtype in (columns or {}).items()}
        for name, dtype in types.items():
            one_of(f"The type of {name!r}", dtype, _TYPES)
        one_of("quoting", quoting, (None, "standard", "none"))
        one_of("decimal", decimal, (None, ".", ","))
        delimiter = _DELIMITER_NAMES.get(delimiter or "", delimiter)
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n\0'):
            raise OptionError(
                f"The delimiter must be one character, tab or space, not {delimiter!r}."
            )
        given_names, packed = listed_names(names), listed_names(features)
        if len(set(given_names)) < len(given_names) or label in packed:
            raise OptionError("--names cannot repeat a name, and --features cannot hold the label.")
        skip = None if skip_rows is None else whole_number("skip_rows", skip_rows)
        footer = None if footer_rows is None else whole_number("footer_rows", footer_rows)
        self._files, selection = SplitFiles(files), Selection(fields, drop, rename)
        self._reading = Reading(header, given_names, delimiter, encoding, skip, footer, quoting)
        fills = {name: str(value) for name, value in (defaults or {}).items()}
        gaps = [missing] if isinstance(missing, str) else list(missing)
        self._choices = Choices(types, fills, label, packed, selection, gaps, decimal)

    def _with(self, **changes: Any) -> "Csv":
        assert self._arguments
        return Csv(*self._arguments.paths, **{**self._arguments.options, **changes})

    def _expecting(self, schema: Schema) -> "Csv":
        # A few rows of codes may all look like numbers, and a few gaps like nothing at all.
        types = {
            name: field.dtype
            for name, field in schema.items()
            if not (field.shape or field.classes) and (field.dtype == "string" or field.optional)
        }
        other = Csv.__new__(Csv)
        vars(other).update(
            vars(self), _loaded=None, _choices=replace(self._choices, expected=types)
        )
        return other

    def _read(self, faults: Faults, limit: int | None) -> tuple[Layout, Iterable[Batch]]:
        from recordkit.sources.csv.reader import Reader

        self._reader = Reader(self._files, self._reading, self._choices, faults)
        return self._reader.layout, self._reader.batches()

    def _describe(self) -> Traits:
        unread = [
            f"The folders give a column, as in {name}=..., and it is not read for CSV files. "
            "To keep it, save the table as Parquet."
            for name in self._files.partitions
            if name not in self._reader.layout.schema
        ]
        traits = Traits(notes=self._reader.notes, warnings=[*self._reader.warnings, *unread])
        return self._files.describe(traits, self._reader.counts)
