"""The options of a conversion that decide its bytes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from recordkit.errors import OptionError, one_of, whole_number
from recordkit.permutation import ORDER_VERSION
from recordkit.text import parse_size
from recordkit.write.splits import Shares, SplitSpec, parse_split

_NEWER = "compress", "split_by", "classes"  # A manifest has these only where they were given.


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

    def to_json(self) -> dict[str, Any]:
        """Return the options as the manifest holds them."""
        split = self.split and [[name, str(share or "rest")] for name, share in self.split.items()]
        options = asdict(self) | {"split": split, "order_version": ORDER_VERSION}
        options["compress"] = None if self.compress is None else [*self.compress]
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
    if (names := rest["compress"]) is not None:
        if not isinstance(names, Iterable):
            raise OptionError(f"compress takes field names, such as ['label'], not {names!r}.")
        rest["compress"] = tuple(sorted({names} if isinstance(names, str) else {*map(str, names)}))
    if rest["shards"] is not None and shard_size is not None:
        raise OptionError("Give --shards or --shard-size, not both.")
    if rest["stratify"] is not None and rest["group_by"] is not None:
        raise OptionError("Give --stratify or --group-by, not both: whole groups cannot be evened.")
    if rest["text_index"] and compression == "gzip":
        raise OptionError("An index cannot point into gzip. Give --text-index or --compression.")
    return Options(
        split=None if split is None else parse_split(split),
        shard_size=None if shard_size is None else parse_size(shard_size),
        compression=None if compression == "none" else compression,
        **rest,
    )
