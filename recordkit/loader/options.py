"""The options of a loader, spelled once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from recordkit.dataset.split import BLOCK_BYTES
from recordkit.errors import OptionError, one_of, whole_number
from recordkit.images.resize import parse_image_size

_LEAST = {"batch_size": 1, "seed": 0, "rank": 0, "world_size": 1, "epochs": 1, "lanes": 1}
LANES, MOST_LANES = 96, 65_536


@dataclass(frozen=True)
class LoaderOptions:
    """`Loader` says what they mean. Build one with `of`, which checks them."""

    batch_size: int
    shuffle: bool | str = False
    seed: int = 0
    epochs: int | None = 1
    fields: Sequence[str] | None = None
    unpack: bool = True
    rank: int = 0
    world_size: int = 1
    remainder: str = "keep"
    image_size: tuple[int, int] | None = None
    check_crc: bool = True
    lanes: int = LANES
    as_float: Sequence[str] = ()
    block_bytes: int = BLOCK_BYTES

    @classmethod
    def of(cls, arguments: Mapping[str, Any], **changes: Any) -> "LoaderOptions":
        """Take the options from among a public function's arguments, or refuse them."""
        given = {f.name: arguments[f.name] for f in fields(cls) if f.name in arguments} | changes
        for name, least in _LEAST.items():
            if name in given and (name, given[name]) != ("epochs", None):
                given[name] = whole_number(name, given[name], least)
        given["image_size"] = parse_image_size("image_size", given.get("image_size"))
        options = cls(**given)
        one_of("remainder", options.remainder, ("keep", "drop", "pad"))
        if options.lanes > MOST_LANES:
            raise OptionError(f"lanes can be {MOST_LANES:,} at most, not {options.lanes:,}.")
        if options.rank >= options.world_size:
            raise OptionError(
                f"rank must be under world_size {options.world_size}, not {options.rank}."
            )
        return options
