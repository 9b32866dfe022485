"""The options of a conversion that decide its bytes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import asdict, dataclass
from typing import Any

from recordkit.dataset.value_names import name_of
from recordkit.errors import OptionError, one_of, whole_number
from recordkit.permutation import ORDER_VERSION
from recordkit.schema import MAX_CLASSES
from recordkit.text import parse_size
from recordkit.write.splits import Shares, SplitSpec, parse_split

STORAGE = "compress", "raw", "pack"  # Those that decide how fields are stored.
_NEWER = *STORAGE, "split_by", "classes"  # A manifest has these only where they were given.


@dataclass(frozen=True)
class Options:
    split: Shares | None
    seed: int
    stratify: str | None
    group_by: str | None
    shuffle: bool
    shards: int | None
    shard_size: int | None
    compression: str | None
    text_index: bool
    on_error: str
    limit: int | None
    compress: tuple[str, ...] | None = None  # None leaves the fields as the source has them.
    split_by: str | None = None
    classes: Mapping[str, Sequence[Any]] | None = None
    raw: tuple[str, ...] | None = None
    pack: Mapping[str, int] | None = None

    @property
    def rule(self) -> tuple[str, str]:
        """The rule of `split_by` and its field, or two empty strings."""
        rule, _, name = (self.split_by or "").partition(":")
        return rule, name

    def to_json(self) -> dict[str, Any]:
        """Return the options as the manifest holds them."""
        split = self.split and [[name, str(share or "rest")] for name, share in self.split.items()]
        options = asdict(self) | {"split": split, "order_version": ORDER_VERSION}
        options["compress"] = None if self.compress is None else [*self.compress]
        options["raw"] = self.raw and [*self.raw]
        return {
            key: value for key, value in options.items() if value is not None or key not in _NEWER
        }


def check_options(
    *, split: SplitSpec | None, shard_size: str | int | None, compression: str | None, **rest: Any
) -> Options:
    """Return the options in one spelling, or refuse them."""
    compression = compression.lower() if isinstance(compression, str) else compression
    one_of("compression", compression, (None, "none", "gzip"))
    one_of("on_error", rest["on_error"], ("fail", "skip"))
    rest |= {n: whole_number(n, rest[n], 1) for n in ("shards", "limit") if rest[n] is not None}
    rest |= {"seed": whole_number("seed", rest["seed"]), "shuffle": bool(rest["shuffle"])}
    rest["text_index"] = bool(rest["text_index"])
    rest["compress"] = _checked_names("compress", rest["compress"])
    rest["raw"] = _checked_names("raw", rest.get("raw")) or None
    rest["pack"] = _checked_lengths(rest.get("pack"))
    if rest["shards"] is not None and shard_size is not None:
        raise OptionError("Give --shards or --shard-size, not both.")
    if rest["stratify"] is not None and rest["group_by"] is not None:
        raise OptionError("Give --stratify or --group-by, not both: whole groups cannot be evened.")
    if rest["text_index"] and compression == "gzip":
        raise OptionError("An index cannot point into gzip. Give --text-index or --compression.")
    rest["classes"] = _checked_classes(rest.get("classes"))
    options = Options(
        split=None if split is None else parse_split(split),
        shard_size=None if shard_size is None else parse_size(shard_size),
        compression=None if compression == "none" else compression,
        **rest,
    )
    if options.split_by is not None:
        _check_rule(options)
    return options


def _checked_names(option: str, names: object) -> tuple[str, ...] | None:
    if names is None:
        return None
    if not isinstance(names, Iterable):
        raise OptionError(f"{option} takes field names, such as ['label'], not {names!r}.")
    return tuple(sorted({names} if isinstance(names, str) else {*map(str, names)}))


def _checked_lengths(given: object) -> dict[str, int] | None:
    if given is None:
        return None
    if not isinstance(given, Mapping):
        raise OptionError(
            f"pack takes a length for each field, such as {{'tokens': 1024}}, not {given!r:.60}."
        )
    lengths = {
        str(n): whole_number(f"The length of --pack {n}", size, 1) for n, size in given.items()
    }
    if len({*lengths.values()}) > 1:
        found = " and ".join(f"{name}={size}" for name, size in lengths.items())
        raise OptionError(f"Fields are packed together, so --pack takes one length, not {found}.")
    return dict(sorted(lengths.items())) or None


def _check_rule(options: Options) -> None:
    rule, name = options.rule if isinstance(options.split_by, str) else ("", "")
    if rule not in ("hash", "time", "value") or not name:
        raise OptionError(
            f"Cannot read --split-by {options.split_by!r}. Write hash:FIELD, time:FIELD or value:FIELD."
        )
    if options.stratify or options.group_by:
        raise OptionError(
            f"Give --split-by or --{'stratify' if options.stratify else 'group-by'}, not both: the rule "
            f"alone decides each record's split. Records with equal {name!r} stay together anyway."
        )
    if rule == "value" and options.split:
        raise OptionError(
            f"With --split-by value:{name}, the field names the splits. Leave out --split."
        )
    if rule == "hash" and any(isinstance(share, int) for share in (options.split or {}).values()):
        raise OptionError(
            "With --split-by hash:, a count of records would move them as the table grows. Give "
            "--split as fractions, such as train=0.9,eval=0.1."
        )


def _checked_classes(given: object) -> dict[str, list[str]] | None:
    if given is None:
        return None
    example = "classes takes a list for each field, such as {'label': ['cat', 'dog']}"
    if not isinstance(given, Mapping):
        raise OptionError(f"{example}, not {given!r:.60}.")
    checked = {}
    for name, values in given.items():
        if isinstance(values, str | bytes | Set | Mapping) or not isinstance(values, Iterable):
            raise OptionError(f"{example}, not {values!r:.60}.")
        checked[str(name)] = classes = [*map(name_of, values)]
        if not 0 < len(classes) <= MAX_CLASSES or "" in classes:
            raise OptionError(
                f"--classes {name} takes 1 to {MAX_CLASSES:,} names, none of them empty."
            )
        if len({*classes}) < len(classes):
            raise OptionError(
                f"--classes {name} has {Counter(classes).most_common(1)[0][0]!r} twice."
            )
    return dict(sorted(checked.items())) or None
