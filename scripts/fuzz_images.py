"""Feed mutated images to conversion and to each way of decoding. Only our errors may result.

Run it as: python -m scripts.fuzz_images [TRIALS [SEED]]
The trials run in a child process. A file that kills it, or that raises another error, is kept.
"""

import logging
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import product
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

import imagecodecs
import numpy as np

import recordkit as rk
from recordkit import native
from recordkit.columns import object_array
from recordkit.errors import BadRecordError
from recordkit.images import formats, header, tiles
from recordkit.images.jpeg_markers import Frame, segments
from recordkit.native import extensions
from recordkit.transforms import CenterCrop, Resize
from recordkit.transforms.transformer import Transformer
from scripts.fuzz import SECONDS, cap_memory, mutated
from tests.jpeg_kinds import jpeg_kinds
from tests.pictures import photo, saved, turned

MAX_PIXELS = 5_000_000  # An image at the real limit may rightly take more than the cap on memory.
EDGES = 0, 1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 0x22, 0x41, 0x7F, 0x80, 0xFF
OPTIONS = {}, {"upright": True, "background": "white"}, {"shorter_side": 8, "upright": True}
OPTIONS += ({"store": "tiled"},) * tiles.can_tile()
DECODES = {
    "whole": ([], True, None),
    "image_size": ([], True, (8, 8)),
    "window": ([CenterCrop(9)], True, None),
    "half": ([Resize(20)], True, None),
    "eighth": ([Resize(2)], True, None),
    "coefficients": ([], "dct", None),
    "ycbcr": ([CenterCrop(16)], "ycbcr", None),
}


def other_formats() -> dict[str, bytes]:
    picture, exif = photo(10, 12), turned(6)
    bands = np.arange(10 * 12 * 5, dtype="u2").reshape(10, 12, 5)
    tiff = partial(imagecodecs.tiff_encode, photometric="minisblack", planarconfig="contig")
    files = {kind: saved(picture, kind) for kind in ("ppm", "bmp", "gif")}
    files |= {kind: saved(picture, kind, exif=exif) for kind in ("png", "webp", "tiff")}
    for compression in "tiff_lzw", "jpeg", "packbits":
        files[f"tiff {compression}"] = saved(picture, "tiff", compression=compression)
    return files | {
        "pgm as text": b"P2 # a\n2 2\n300\n1 2 3 300\n",
        "png palette": saved(picture.convert("P"), "png", transparency=0),
        "png 16-bit": imagecodecs.png_encode(np.ascontiguousarray(bands[..., :4])),
        "webp alpha": saved(picture.convert("RGBA"), "webp", lossless=True),
        "tiff pages": saved(picture, "tiff", save_all=True, append_images=[picture]),
        "tiff bands": tiff(bands, compression="deflate", predictor=True),
        "tiff planes": tiff(np.moveaxis(bands, 2, 0).copy(), planarconfig="separate"),
        "tiff tiles": tiff(bands.astype("f4"), tile=(16, 16), compression="lzw"),
        "bigtiff": tiff(bands, bigtiff=True),
        "tiff jpeg alpha": saved(picture.convert("RGBA"), "tiff", compression="jpeg"),
    }


def with_segments_changed(data: bytes, chance: random.Random) -> bytes:
    """Change a JPEG where its decoders make their choices."""
    marker, start, end = chance.choice(list(segments(data))[:-1])
    whole, result = slice(start - 4, end), bytearray(data)
    match chance.randrange(6):
        case 0:
            result[start - 3] = chance.randrange(0xC0, 0xE0)
        case 1:
            result[whole] = data[whole] * chance.choice([0, 2])
        case 2:
            result[end:end] = chance.choice([b"\xff", b"\xff\0", b"\0", b"\xff\xd0", b"\xff\1"])
        case 3:
            other = chance.choice(list(jpeg_kinds().values()))
            alike = [other[a - 4 : b] for m, a, b in segments(other) if m >> 4 == marker >> 4]
            result[whole] = chance.choice([*alike, b""]) + data[whole] * chance.randrange(2)
        case _:
            result[chance.randrange(start - 2, min(end, start + 30))] = chance.choice(EDGES)
    return bytes(result)


def with_tiles_damaged(data: bytes, chance: random.Random) -> bytes:
    """Change a tiled JPEG at a restart marker, or in the numbers that say where its pieces are."""
    result, frame = bytearray(data), Frame.of(data)
    places = [found.start() for found in re.finditer(rb"\xff[\xd0-\xd7\xd9]", data)]
    at, other = chance.choice(places), chance.choice(places)
    match chance.randrange(7):
        case 0:
            result[at + 1] = chance.choice([0, 0xFF, 0xD9, *range(0xD0, 0xD8)])
        case 1:
            result[at:other] = data[at:other] * chance.choice([0, 2])
        case 2:
            result[at:at] = chance.choice([b"\xff", b"\xff\0", bytes(9000), chance.randbytes(3)])
        case 3:
            del result[at - chance.randint(1, 20) : at]
        case 4:
            result[at + chance.randrange(3) :] = chance.choice([b"", b"\xff\xd9"])
        case 5:
            result[data.index(b"\xff\xdd") + chance.randrange(2, 6)] = chance.choice(EDGES)
        case _:
            result[frame.at + chance.randrange(6 + 3 * frame.channels)] = chance.choice(EDGES)
    return bytes(result)


def tiled_kinds() -> list[bytes]:
    files = map(tiles.tiled, jpeg_kinds().values()) if tiles.can_tile() else ()
    return [jpeg_kinds()["restarts"], *filter(tiles.is_tiled, files)]


def with_png_checksums(data: bytes) -> bytes:
    result, at = bytearray(data), 8
    while (end := at + 8 + int.from_bytes(data[at : at + 4])) + 4 <= len(data):
        result[end : (at := end + 4)] = zlib.crc32(data[at + 4 : end]).to_bytes(4)
    return bytes(result)


def mutant(valid: bytes, chance: random.Random) -> bytes:
    kind, way = formats.kind_of(valid), chance.random()
    if way < 0.5 and tiles.is_tiled(valid):
        return with_tiles_damaged(valid, chance)
    if kind == "jpeg" and way < 0.7:
        return with_segments_changed(valid, chance)
    if way > 0.8:
        data = mutated(valid, chance)
    else:  # Headers and tags lie at either end, and their offsets must stay true.
        result = bytearray(valid)
        for _ in range(chance.randint(1, 3)):
            result[chance.randrange(-200, 200) % len(valid)] = chance.choice(EDGES)
        data = bytes(result)
    return with_png_checksums(data) if kind == "png" else data


def convert(path: Path, options: dict[str, object]) -> None:
    rk.sources.Images(path.parent, **options).take(np.arange(1))


def decode(data: bytes, mode: str, has_extension: bool) -> None:
    """Read the file as a loader would from a dataset that took it unchecked."""
    steps, how, size = DECODES[mode]
    schema = rk.Schema({"image": rk.Field("uint8", (None, None, 3), encoding="image")})
    without = mock.patch.multiple(native, JPEG_DECODER=None, read_coefficients=None)
    with nullcontext() if has_extension else without:
        transformer = Transformer(steps, schema, schema, True, how, size)
        transformer.apply({"image": object_array([data])}, (0, 0), np.arange(1), 1, str)


def decode_windows(data: bytes, frame: Frame, chance: random.Random) -> None:
    """Ask the extension for any windows, with none of the checks that a loader makes first."""
    for shrink in 1, 2, 4, 8:
        corner = (chance.randrange(80 // shrink) for _ in range(2))
        size = (chance.randint(1, 48 // shrink) for _ in range(2))
        extensions.jpeg.decode_window(data, shrink, *corner, *size, 1 if frame.channels == 1 else 3)
    extensions.jpeg.tile(data, tiles.PIECE_WIDTH)


def uses(path: Path, data: bytes, chance: random.Random) -> Iterator[tuple[str, Callable]]:
    yield "conversion", partial(convert, path, chance.choice(OPTIONS))
    is_jpeg = formats.kind_of(data) == "jpeg"
    if extensions.jpeg and (frame := Frame.of(data)) and frame.height * frame.width <= MAX_PIXELS:
        yield "any window", partial(decode_windows, data, frame, chance)
    for mode, extension in product(DECODES, (True, False)) if is_jpeg else [("window", True)]:
        if extension or mode not in ("whole", "image_size"):
            yield mode, partial(decode, data, mode, extension)


def run_trials(trials: range, seed: int, path: Path, parent: Connection) -> None:
    """Send each trial's outcomes. While a trial runs, its file is at `path`."""
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # libjpeg and libtiff print their complaints.
    groups = list(jpeg_kinds().values()), list(other_formats().values()), tiled_kinds()
    header.MAX_PIXELS = MAX_PIXELS
    cap_memory()
    for trial in trials:
        chance, outcomes = random.Random(f"{seed} {trial}"), []
        path.write_bytes(data := mutant(chance.choice(groups[trial % len(groups)]), chance))
        for name, use in uses(path, data, chance):
            signal.alarm(SECONDS)
            try:
                use()
                outcomes.append("read")
            except (rk.RecordkitError, BadRecordError):
                outcomes.append("refused")
            except Exception as error:
                outcomes.append(f"{name}: {error!r:.200}")
        parent.send((outcomes, data))


def results(trials: int, seed: int, path: Path) -> Iterator[tuple[list[str], bytes]]:
    """Yield each trial's outcomes and its file. After a crash, a new child goes on."""
    context, done = multiprocessing.get_context("spawn"), 0
    while done < trials:
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=run_trials, args=(range(done, trials), seed, path, theirs))
        child.start()
        theirs.close()
        try:
            while True:
                yield ours.recv()
                done += 1
        except EOFError:
            child.join()
        if child.exitcode:
            yield [f"the process ended with status {child.exitcode}"], path.read_bytes()
            done += 1


def main(trials: int = 3000, seed: int = 0) -> Counter[str]:
    counts, failures, kept = Counter[str](), [], None
    with tempfile.TemporaryDirectory() as scratch:
        for trial, (outcomes, data) in enumerate(results(trials, seed, Path(scratch, "a.jpg"))):
            counts.update(outcomes)
            if faults := [each for each in outcomes if each not in ("read", "refused")]:
                kept = kept or Path(tempfile.mkdtemp(prefix="fuzzed-images-"))
                (file := kept / f"{seed}-{trial}").write_bytes(data)
                failures.append(f"{file}: {faults[0]}")
    assert not failures, "\n".join(["", *failures])
    return counts


if __name__ == "__main__":
    print(dict(main(*map(int, sys.argv[1:]))))
