"""The options for pixels: reading headers with them, and choosing how to store the images."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recordkit.columns import Array
from recordkit.errors import InputError, OptionError, one_of, whole_number
from recordkit.images import formats, orientation, png, tiles
from recordkit.images.background import Background, Colour
from recordkit.images.header import Header, ImageError
from recordkit.images.resize import Size, parse_image_size, with_shorter_side
from recordkit.schema import IMAGE_OPTIONS, Field
from recordkit.storage.input_file import InputFile
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import PathLike
from recordkit.text import plural

JPEG_QUALITY = 90
_AS_PNG = " and stored as PNG, which is exact but larger than JPEG (see --jpeg-quality)"
_HEADER_BYTES = (512, 1 << 17, 1 << 31)


@dataclass(frozen=True)
class Found:
    """An image file whose header has been read."""

    file: InputFile
    header: Header


class Treatment:
    """The options for pixels, checked."""

    def __init__(
        self,
        crop: Size | None,
        resize: Size | None,
        channels: int | None,
        store: str | None,
        shorter_side: int | None = None,
        jpeg_quality: int | None = None,
        upright: bool | None = None,
        background: Colour | None = None,
    ) -> None:
        one_of("channels", channels, (None, 1, 2, 3, 4))
        one_of("store", store, (None, "pixels", "encoded", "tiled"))
        if store == "tiled" and not tiles.can_tile():
            raise OptionError(
                f"--store tiled needs {tiles.NO_EXTENSION}. Or pass --store encoded, which gives "
                "the same pixels."
            )
        self.crop, self.resize = parse_image_size("crop", crop), parse_image_size("resize", resize)
        one_of("upright", upright, (None, False, True))
        self.channels, self.store, self.upright = channels, store, bool(upright)
        self._background = None if background is None else Background.of(background)
        self.shorter_side = (
            None if shorter_side is None else whole_number("shorter_side", shorter_side, 1)
        )
        self.jpeg_quality = (
            None if jpeg_quality is None else whole_number("jpeg_quality", jpeg_quality, 1)
        )
        if (self.jpeg_quality or 0) > 100:
            raise OptionError(f"--jpeg-quality goes from 1 to 100, and cannot be {jpeg_quality}.")
        if shorter_side and resize:
            raise OptionError("Give --resize for one size, or --shorter-side to keep proportions.")
        if jpeg_quality and (store == "pixels" or channels in (2, 4)):
            raise OptionError(
                "--jpeg-quality stores JPEG files, which hold no raw pixels and no alpha."
            )

    @property
    def wants_jpeg(self) -> bool:
        small = self.shorter_side and self.store != "pixels" and self.channels not in (2, 4)
        return bool(self.jpeg_quality or small)

    def size_of(self, size: tuple[int, int]) -> tuple[int, int]:
        """Return the size at which an image is stored."""
        size, side = self.resize or self.crop or size, self.shorter_side
        return with_shorter_side(size, side) if side and min(size) > side else size

    def note(self) -> dict[str, Any]:
        """Return what the dataset keeps of these options, for an append to take over."""
        note = {key: value for key in IMAGE_OPTIONS if (value := getattr(self, key))}
        return note | ({"store": self.store} if self.store == "tiled" else {})

    @property
    def background(self) -> str | None:
        """Return the colour as `#rrggbb`, however it was given."""
        return str(self._background) if self._background else None

    def fingerprint(self) -> object:
        # Unset, these must not stop an older run resuming.
        later = "shorter_side", "jpeg_quality", "upright", "_background"
        return {name: value for name, value in vars(self).items() if value or name not in later}

    def read_headers(self, paths: Sequence[PathLike]) -> list[Found | str]:
        """Read each file's header; or say, with the file's name, why it cannot be used."""

        def attempt(path: PathLike) -> Found | str:
            try:
                return self._read_header(path)
            except InputError as error:
                return str(error)

        return medium_of(*paths).each(attempt, paths)

    def _read_header(self, path: PathLike) -> Found:
        file = InputFile.of(path)
        for size in _HEADER_BYTES:
            data = file.start(size)
            kind, whole = formats.kind_of(data), size >= file.size or size == _HEADER_BYTES[-1]
            # Pillow takes a cut file of the other formats for a different image, or warns.
            early = kind in ("pnm", None) or (kind == "png" and not self.upright)
            if whole or early or (kind == "jpeg" and size > 512):
                try:
                    header = self.probe(data)
                    break
                except ImageError as error:
                    if whole or not kind or "limit" in str(error):
                        raise InputError(f"{path}: {error}.") from None
        if misfit := self.misfit(header):
            raise InputError(f"{path}: {misfit}.")
        return Found(file, header)

    def probe(self, data: bytes) -> Header:
        return _with_turn(formats.probe(data), data)

    def _turns(self, header: Header) -> bool:
        return self.upright and header.turn != 1

    def as_shown(self, header: Header) -> Header:
        """Return the header of the image once it is turned and blended."""
        if self._turns(header):
            height, width = header.shape[:2][:: -1 if orientation.swaps_sides(header.turn) else 1]
            header = replace(header, height=height, width=width, portable=False, turn=1)
        if self._background and header.has_alpha:
            channels = self._background.channels_after(header.channels)
            header = replace(header, channels=channels, portable=False)
        return header

    def decode(self, data: bytes) -> tuple[Header, Array]:
        """Return a file's pixels, turned and blended, and a header that describes them."""
        header, pixels = formats.decode(data, strict=True)
        header = _with_turn(header, data) if self.upright else header
        if self._turns(header):
            pixels = orientation.upright(pixels, header.turn)
        if self._background and header.has_alpha:
            pixels = self._background.under(pixels)
        return self.as_shown(header), pixels

    def misfit(self, header: Header) -> str | None:
        header = self.as_shown(header)
        small = self.crop and (header.height < self.crop[0] or header.width < self.crop[1])
        return f"it is {header.height}x{header.width}, smaller than the crop" if small else None

    def settle(
        self, kinds: Counter[Header], names_options: bool = True
    ) -> tuple[Field, list[str], list[str]]:
        """Return the field that holds all these images without loss, with notes and warnings.

        A source that has no --upright and no --background must not name them.
        """
        given, kinds = kinds, Counter[Header]()
        for header, count in given.items():
            kinds[self.as_shown(header)] += count
        sizes = {self.size_of(header.shape[:2]) for header in kinds}
        counts = {header.channels for header in kinds}
        alpha, bands = any(header.has_alpha for header in kinds), self._bands(kinds)
        dtype = np.result_type(*sorted({header.dtype for header in kinds})).name
        if self.jpeg_quality and dtype != "uint8":
            raise InputError(f"JPEG cannot hold {dtype} values. Leave out --jpeg-quality.")
        as_jpeg = self.wants_jpeg and dtype == "uint8" and bands in (0, 3)
        channels = (
            bands or self.channels or (3 if max(counts) >= 3 else 1) + (alpha and not as_jpeg)
        )
        untouched = not (self.crop or self.resize) and channels >= max(counts)
        jpeg = untouched and any(header.kind == "jpeg" for header in kinds)
        store = self.store or ("encoded" if jpeg or as_jpeg or len(sizes) > 1 else "pixels")
        _check_store(store, len(sizes), channels, dtype)
        size = sizes.pop() if len(sizes) == 1 else (None, None)
        field = Field(dtype, (*size, channels), encoding="pixels" if store == "pixels" else "image")
        remarks = Counter(header.remark for header in kinds.elements() if header.remark)
        notes = [f"{plural(count, 'image')}: {remark}." for remark, count in remarks.items()]
        notes += self._changes(given, as_jpeg, store != "pixels")
        notes += [
            f"{fact} {remedy}" if names_options else fact
            for fact, remedy in _unlike_a_viewer(kinds, channels)
        ]
        if None in size:
            notes.append(
                "The images differ in size. To batch them, read with a crop or image_size."
            )
        if names_options and not self.store and (jpeg or as_jpeg) and self._are_photos(kinds):
            notes.append(tiles.SUGGESTION)
        return field, notes, self._warnings(kinds, field)

    def _are_photos(self, kinds: Counter[Header]) -> bool:
        """Say whether most will be JPEG files that are worth tiling."""
        photos = sum(
            count
            for header, count in kinds.items()
            if (self.wants_jpeg or (header.kind == "jpeg" and header.portable))
            and tiles.is_worth_tiling(self.size_of(header.shape[:2]))
        )
        return 2 * photos > kinds.total()

    def _warnings(self, kinds: Counter[Header], field: Field) -> list[str]:
        counts = {header.channels for header in kinds}
        dtypes = sorted({header.dtype for header in kinds})
        warnings = []
        if len(counts) > 1 and not self.channels:
            warnings.append(
                f"The images have {' or '.join(map(str, sorted(counts)))} channels, and all are "
                f"stored with {field.shape[2]}. Pass --channels to choose."
            )
        if len(dtypes) > 1:
            warnings.append(
                f"The images are {' or '.join(dtypes)}, and all are stored as {field.dtype} with their "
                "values unchanged, so their ranges differ."
            )
        if paged := sum(count for header, count in kinds.items() if header.has_more_pages):
            warnings.append(
                f"{plural(paged, 'TIFF file')} with several pages: only the first page is stored. "
                "To keep the others, save each as a file, or all as the bands of one page."
            )
        return warnings

    def _bands(self, kinds: Counter[Header]) -> int:
        """Return how many bands are stored, or 0 for pictures. Refuse what bands cannot take."""
        banded = [header for header in kinds if header.extra_bands]
        # Where the first three are known to be RGB, they may be asked for.
        coloured = all(header.channels - header.extra_bands == 3 for header in banded)
        if not banded or (coloured and self.channels in (1, 3)):
            return 0
        bands, *others = sorted({header.channels for header in kinds}, reverse=True)
        if others:
            raise InputError(
                f"The images have {' or '.join(map(str, [bands, *others]))} bands, and a field has "
                "one number of them. Convert each kind by itself."
                + " To keep only red, green and blue, pass --channels 3."
                * coloured
            )
        unfit = {
            "--channels": self.channels not in (None, bands),
            "--background": self._background,
            "--jpeg-quality": self.jpeg_quality and bands != 3,
        }
        if flag := next((flag for flag, given in unfit.items() if given), None):
            raise OptionError(
                f"The images have {bands} bands, which are not colours and alpha, so {flag} cannot "
                "apply. Leave it out."
            )
        return bands

    def _changes(self, kinds: Counter[Header], as_jpeg: bool, as_files: bool) -> list[str]:
        """Say which pixels are stored with other values than they had."""
        changes: Counter[str] = Counter()
        for given, count in kinds.items():
            header = self.as_shown(given)
            if self._turns(given):
                grows = given.kind == "jpeg" and as_files and not as_jpeg
                changes["turned upright" + _AS_PNG * grows] += count
            if self._background and given.has_alpha:
                changes[f"blended onto {self.background}"] += count
            if given.extra_bands and self.channels not in (None, given.channels):
                changes["stored without the bands after red, green and blue"] += count
            size = self.size_of(header.shape[:2])
            if size != (self.crop or header.shape[:2]):
                changes["resized"] += count
            if as_jpeg and not self.keeps_file(header):
                changes[f"compressed as JPEG of quality {self.jpeg_quality or JPEG_QUALITY}"] += (
                    count
                )
        told = "; ".join(f"{plural(count, 'image')} {how}" for how, count in changes.items())
        return [f"Pixels were changed: {told}."] if told else []

    def keeps_file(self, header: Header) -> bool:
        """Say whether, of images that are to be JPEG, this one can stay as it is."""
        same = self.size_of(header.shape[:2]) == header.shape[:2] and header.channels <= (
            self.channels or 3
        )
        return header.kind == "jpeg" and header.portable and same and not self.jpeg_quality


def _check_store(store: str, sizes: int, channels: int, dtype: str) -> None:
    """Refuse images that cannot be stored this way."""
    if channels > 4 and sizes > 1:
        raise OptionError(
            f"The images come in {sizes:,} sizes, and {channels} bands can only be stored as "
            "pixels of one size. Pass --crop or --resize."
        )
    if channels > 4 and store != "pixels":
        raise OptionError(f"PNG cannot hold {channels} bands. Leave out --store {store}.")
    if store == "pixels" and sizes > 1:
        raise OptionError(
            f"The images come in {sizes:,} sizes, and pixels are stored at one. "
            "Pass --crop or --resize, or --store encoded."
        )
    if store != "pixels" and dtype not in ("uint8", "uint16"):
        raise InputError(
            f"PNG cannot hold {dtype} values, so these images can only be stored as pixels "
            "of one size. Pass --store pixels, with --crop or --resize if they differ."
        )


def _with_turn(header: Header, data: bytes) -> Header:
    """Add a PNG's turn. Readers have no use for it, so decoding does not look for it."""
    turn = png.turn(data) if header.kind == "png" else 1
    return header if turn == 1 else replace(header, turn=turn)


def _unlike_a_viewer(kinds: Counter[Header], channels: int) -> Iterator[tuple[str, str]]:
    """Say which images are stored otherwise than a viewer shows them, and what changes that."""
    if turned := sum(count for header, count in kinds.items() if header.turn != 1):
        yield (
            f"{plural(turned, 'image')}: the EXIF orientation is not applied.",
            "To apply it, pass --upright.",
        )
    if channels % 2 and (clear := sum(n for header, n in kinds.items() if header.has_alpha)):
        yield (
            f"{plural(clear, 'image')} stored without alpha: clear parts show the colour that they "
            "hide, often black.",
            "To blend them onto a colour, pass --background white.",
        )
