"""Several sources as the splits of one, with one schema and one class map."""

from collections.abc import Mapping
from dataclasses import replace

from recordkit.dataset.agreement.agree import SchemaMap, agree
from recordkit.dataset.agreement.side import Disagreement, Side
from recordkit.dataset.agreement.widen import shared_by
from recordkit.dataset.split_names import is_test
from recordkit.errors import InputError, OptionError
from recordkit.format.manifest import check_split_name
from recordkit.schema import Field, Schema, described
from recordkit.sources.source import Source, digest, side_of
from recordkit.sources.traits import end_to_end, split_ranges
from recordkit.sources.wrapper import Wrapper


class Joined(Wrapper):
    """`origins` say where each split is, if the splits were found in files that they share."""

    def __init__(
        self, parts: Mapping[str, Source], origins: Mapping[str, str] | None = None
    ) -> None:
        self._splits = [check_split_name(name) for name in parts]
        _check_apart(parts, share_files=bool(origins))
        maps = _maps(parts)
        schema, traits = maps[0].schema, end_to_end([part._traits for part in parts.values()])
        lacking = {split: _lacking(how) for split, how in zip(parts, maps, strict=True)}
        _check_lacking(parts, lacking)
        notes = [
            f"{split} has no {', '.join(names)}, which is stored as missing."
            for split, names in lacking.items()
            if names
        ]
        warnings = [
            f"{split} gets all of its source: {', '.join(part._traits.splits)}."
            for split, part in parts.items()
            if len(part._traits.splits) > 1
        ]
        self._wrap(
            [*parts.values()],
            maps,
            inputs=list(dict.fromkeys(traits.inputs)),
            splits=split_ranges({split: len(part) for split, part in parts.items()}),
            origins=origins or {split: f"the source given for {split}" for split in parts},
            doubt="",
            named_for="",
            default_split=None,
            default_stratify=None,
            record_bytes=None,
            longest={n: size for n, size in traits.longest.items() if schema[n] == Field("string")},
            notes=[*traits.notes, *notes],
            warnings=[*traits.warnings, *warnings],
        )

    def fingerprint(self) -> str:
        parts = zip(self._splits, self._parts, strict=True)
        return digest({split: part.fingerprint() for split, part in parts})


def _maps(parts: Mapping[str, Source]) -> list[SchemaMap]:
    # The splits are peers, so any of them may widen the type of a number.
    sides = [replace(side_of(part), infers_types=True) for part in parts.values()]
    try:
        schema: Schema = shared_by(sides)
        return [agree(schema, side) for side in sides]
    except Disagreement as error:
        raise _refusal(error, dict(zip(parts, sides, strict=True))) from None


def _refusal(error: Disagreement, sides: Mapping[str, Side]) -> InputError:
    schemas = {split: side.schema for split, side in sides.items() if error.name in side.schema}
    is_plain = len({str(schema[error.name]) for schema in schemas.values()}) > 1
    kinds: dict[str, str] = {}
    for split, schema in schemas.items():
        kinds.setdefault(
            str(schema[error.name]) if is_plain else described(schema, error.name), split
        )
    found = ", and ".join(f"{kind} in {split}" for kind, split in kinds.items())
    what = f"{error.name!r}: {error.reason}" if error.reason else f"{error.name!r} is {found}"
    return InputError(
        f"{what}. The splits share one schema, so give it one type and shape in all of them."
    )


def _lacking(how: SchemaMap) -> list[str]:
    return [n for n, each in how.fields.items() if not each.origin and how.schema[n].optional]


def _check_lacking(parts: Mapping[str, Source], lacking: Mapping[str, list[str]]) -> None:
    for split, names in sorted(lacking.items(), key=lambda item: is_test(item[0])):
        for name in (name for name in names if name not in parts[split].schema):
            having = [other for other, part in parts.items() if name in part.schema]
            if not is_test(split) or all(map(is_test, having)):
                raise InputError(
                    f"{having[0]} has the field {name!r}, and {split} does not. Only a "
                    "test split may lack a field. Leave it out with --drop, or use --rename."
                )


def _check_apart(parts: Mapping[str, Source], share_files: bool) -> None:
    owners: dict[str, str] = {}
    for split, part in parts.items():
        for file in () if share_files or part._traits.shares_inputs else part._traits.inputs:
            if owners.setdefault(file, split) != split:
                raise OptionError(f"{file} is given for {owners[file]} and {split}. Choose one.")
    distinct = {p.fingerprint() if p._traits.shares_inputs else id(p) for p in parts.values()}
    if len(distinct) < len(parts):
        raise OptionError("One source is given for two splits. Give each its own.")
