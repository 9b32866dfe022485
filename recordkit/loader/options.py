"""The options of a loader, spelled once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from recordkit.dataset.split import BLOCK_BYTES
from recordkit.errors import OptionError, one_of, whole_number
from recordkit.images.resize import parse_image_size
from recordkit.loader.padding import Widths, parse_pad
from recordkit.transforms.check_steps import JPEG_DTYPES, Function, listed_steps
from recordkit.transforms.steps import Step

_LEAST = {
    "batch_size": 1,
    "seed": 0,
    "rank": 0,
    "world_size": 1,
    "epochs": 1,
    "lanes": 1,
    "threads": 0,
}
_MOST_THREADS = 1024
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
    transform: tuple[Step | Function, ...] = ()
    decode: bool | str = True
    threads: int | None = None
    pad: Widths = False
    pad_value: Any = 0
    bucket_by: str | None = None
    # An epoch that is resumed in buckets, with the batch size and the ranks that it began with.
    resumed_epoch: tuple[int, int, int] | None = None
    as_float: Sequence[str] = ()
    block_bytes: int = BLOCK_BYTES

    @classmethod
    def of(cls, arguments: Mapping[str, Any], **changes: Any) -> "LoaderOptions":
        """Take the options from among a public function's arguments, or refuse them."""
        given = {f.name: arguments[f.name] for f in fields(cls) if f.name in arguments} | changes
        for name, least in _LEAST.items():
            if name in given and not (name in ("epochs", "threads") and given[name] is None):
                given[name] = whole_number(name, given[name], least)
        given["image_size"] = parse_image_size("image_size", given.get("image_size"))
        given["transform"] = listed_steps(given.get("transform"))
        given["pad"] = parse_pad(given.get("pad"))
        options = cls(**given)
        one_of("decode", options.decode, (True, False, *JPEG_DTYPES))
        if options.image_size and options.decode in (False, *JPEG_DTYPES):
            raise OptionError("image_size needs plain pixels. Leave it out, or pass decode=True.")
        if (options.threads or 0) > _MOST_THREADS:
            raise OptionError(f"threads can be {_MOST_THREADS:,} at most, not {options.threads:,}.")
        one_of("remainder", options.remainder, ("keep", "drop", "pad"))
        if options.lanes > MOST_LANES:
            raise OptionError(f"lanes can be {MOST_LANES:,} at most, not {options.lanes:,}.")
        if options.rank >= options.world_size:
            raise OptionError(
                f"rank must be under world_size {options.world_size}, not {options.rank}."
            )
        return options
