"""The CSV source and its options."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from recordkit.columns import Batch
from recordkit.errors import OptionError, one_of, whole_number
from recordkit.format.layout import Layout
from recordkit.schema import NUMBERS, Schema
from recordkit.sources.csv.choices import Choices
from recordkit.sources.csv.dialect import Reading
from recordkit.sources.files import SplitFiles, SplitPaths
from recordkit.sources.path_source import Arguments, PathSource
from recordkit.sources.selection import Names, Selection, listed_names
from recordkit.sources.source import Request, Source
from recordkit.sources.stream import Faults, StreamSource
from recordkit.sources.traits import Traits

_TYPES = (*(dtype for dtype in NUMBERS if "complex" not in dtype), "bool", "string", "category")
_ALIASES = {"int": "int64", "float": "float64", "str": "string", "text": "string"}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class Csv(StreamSource, PathSource):
    """A field for each column of CSV files, plain or compressed, with types inferred from all rows.

    `columns` maps names to types, and `defaults` to what fills their missing cells. `label` and the
    type "category" make class fields, and `features` packs columns into the float32 vector
    `features`. `missing` lists further cells that mean no value. `fields`, `drop` and `features` take
    names or patterns, and `rename` maps old names to new ones. `quoting="none"` reads quotes as text.
    The other options are found from the files unless given. The files are read when the source is
    first used.
    """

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
        self._begin(Arguments.of(locals(), "files"))

    def _open(self, files: SplitPaths, **options: Any) -> None:
        self._loaded, self._reading, self._choices = None, _reading(**options), _choices(**options)
        self._files = SplitFiles(files)

    def _with(self, **changes: Any) -> "Csv":
        return self._reopened(self._arguments.with_options(**changes))

    def _expecting(self, target: Schema) -> "Csv":
        """Return a source that reads its text as a dataset's was, where it would otherwise guess."""
        other = self._with()
        other._choices = replace(self._choices, target=target)
        return other

    def _prepared(self, request: Request) -> Source:
        source = self._expecting(request.target) if request.target else self
        return StreamSource._prepared(source, request)

    def _doubt(self) -> str:
        return self._files.doubt

    def _read(self, faults: Faults, limit: int | None) -> tuple[Layout, Iterable[Batch]]:
        from recordkit.sources.csv.reader import Reader

        self._reader = Reader(self._files, self._reading, self._choices, faults)
        return self._reader.layout, self._reader.batches()

    def _describe(self) -> Traits:
        reader = self._reader
        traits = Traits(
            infers_types=True, account=reader.account, notes=reader.notes, warnings=reader.warnings
        )
        return self._files.describe(traits, reader.counts)


def _reading(
    header: bool | None,
    names: Names,
    delimiter: str | None,
    encoding: str | None,
    skip_rows: int | None,
    footer_rows: int | None,
    quoting: str | None,
    **_: Any,
) -> Reading:
    one_of("quoting", quoting, (None, "standard", "none"))
    delimiter = _DELIMITER_NAMES.get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n\0'):
        raise OptionError(f"The delimiter must be one character, tab or space, not {delimiter!r}.")
    given_names = listed_names(names)
    if len(set(given_names)) < len(given_names):
        raise OptionError("--names cannot repeat a name.")
    skip = None if skip_rows is None else whole_number("skip_rows", skip_rows)
    footer = None if footer_rows is None else whole_number("footer_rows", footer_rows)
    return Reading(header, given_names, delimiter, encoding, skip, footer, quoting)


def _choices(
    columns: Mapping[str, str] | None,
    defaults: Mapping[str, object] | None,
    label: str | None,
    features: Names,
    missing: str | Sequence[str],
    decimal: str | None,
    **others: Any,
) -> Choices:
    types = {name: _ALIASES.get(dtype, dtype) for name, dtype in (columns or {}).items()}
    for name, dtype in types.items():
        one_of(f"The type of {name!r}", dtype, _TYPES)
    one_of("decimal", decimal, (None, ".", ","))
    if label in (packed := listed_names(features)):
        raise OptionError("--features cannot hold the label.")
    fills = {name: str(value) for name, value in (defaults or {}).items()}
    gaps = [missing] if isinstance(missing, str) else list(missing)
    selection = Selection(others["fields"], others["drop"], others["rename"])
    return Choices(types, fills, label, packed, selection, gaps, decimal)
