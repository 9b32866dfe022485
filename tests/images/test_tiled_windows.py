"""A tiled JPEG has the values of its original, and any window of it is that part of the whole."""

import io
import random
import re

import jpeglib
import numpy as np
import pytest
from PIL import Image

import recordkit as rk
from recordkit.images.jpeg_markers import Frame
from recordkit.images.tiles import is_tiled, tiled
from recordkit.native.extensions import jpeg
from recordkit.transforms import RandomResizedCrop
from scripts.fuzz_images import tiled_kinds, with_tiles_damaged
from tests.images.test_jpeg_kinds import unchecked
from tests.jpeg_kinds import from_jpeglib, header_segments, jpeg_kinds, segment
from tests.pictures import saved

pytestmark = pytest.mark.skipif(not jpeg, reason="The JPEG extension is not built.")

KINDS = jpeg_kinds()
KEPT = [name for name in KINDS if name.startswith(("lossless", "12-", "stray", "first scan"))]
REWRITTEN = [name for name in KINDS if name not in KEPT]
LUMA = {"444": (1, 1), "422": (1, 2), "420": (2, 2), "440": (2, 1), "411": (1, 4), "grey": None}


def shown(data, shrink=1):
    """Return Pillow's pixels, which its decoder has shrunk."""
    with Image.open(io.BytesIO(data)) as image:
        size = image.size
        image.draft(None, (1, 1))  # It cannot be asked for a scale, so that is set afterwards.
        image._size = tuple(-(-side // shrink) for side in size)
        image.tile = [image.tile[0]._replace(extents=(0, 0, *image.size))]
        image.decoderconfig = shrink, 0
        return np.atleast_3d(np.asarray(image))


def window(data, shrink, top, left, height, width, channels=3):
    found = jpeg.decode_window(data, shrink, top, left, height, width, channels)
    return found and np.frombuffer(found, "u1").reshape(height, width, channels)


def check_windows(original, files, count, chance):
    """Compare the whole and `count` windows of each file with Pillow's decode of the original."""
    wholes = {shrink: shown(original, shrink) for shrink in (1, 2, 4, 8)}
    boxes = [(shrink, 0, 0, *whole.shape) for shrink, whole in wholes.items()]
    for shrink in chance.choices([1, 1, 2, 4, 8], k=count):
        *size, channels = wholes[shrink].shape
        corner = [chance.randrange(side) for side in size]
        most = chance.choice([6, 10_000])
        sides = [chance.randint(1, min(most, a - b)) for a, b in zip(size, corner, strict=True)]
        boxes.append((shrink, *corner, *sides, channels))
    for shrink, top, left, height, width, channels in boxes:
        right = wholes[shrink][top : top + height, left : left + width]
        for number, file in enumerate(files):
            found = window(file, shrink, top, left, height, width, channels)
            assert np.array_equal(found, right), (number, shrink, top, left, height, width)


def coefficients(data, folder):
    (file := folder / "a.jpg").write_bytes(data)
    with jpeglib.version("turbo210"):
        found = jpeglib.read_dct(str(file))
        parts = found.Y, found.Cb, found.Cr, found.qt, found.quant_tbl_no, found.samp_factor
    return [None if part is None else (part.shape, part.tobytes()) for part in parts]


def noise(sampling, height, width, progressive=False):
    luma = LUMA[sampling]
    pixels = np.random.default_rng(height).integers(0, 256, (height, width, 3 if luma else 1), "u1")
    factors = [luma, (1, 1), (1, 1)] if luma else [(1, 1)]
    return from_jpeglib(pixels, factors, ["+PROGRESSIVE_MODE"] * progressive)


@pytest.mark.parametrize("sampling", LUMA)
def test_every_sampling_and_odd_size_keeps_its_pixels_and_coefficients(sampling, tmp_path):
    chance = random.Random(sampling)
    sizes = [(1, 1), (3, 4), (17, 33), (64, 96), (2, 131), (131, 5)]
    for size in [*sizes, *((chance.randint(1, 150), chance.randint(1, 150)) for _ in range(4))]:
        original = noise(sampling, *size, progressive=chance.random() < 0.3)
        copy = tiled(original)
        assert is_tiled(copy) and not is_tiled(original)
        assert np.array_equal(shown(copy), shown(original))
        assert coefficients(copy, tmp_path) == coefficients(original, tmp_path)
        check_windows(original, [copy, original], 40, chance)


@pytest.mark.parametrize("name", REWRITTEN)
def test_every_kind_is_rewritten_with_its_pixels_and_segments(name):
    original, copy = KINDS[name], tiled(KINDS[name])
    assert is_tiled(copy) and tiled(copy) == copy
    assert np.array_equal(shown(copy), shown(original))
    if Frame.of(copy).channels < 4:
        check_windows(original, [copy], 60, random.Random(name))
    if not name.startswith(("fill", "lone")):
        ours, theirs = (
            [s for s in header_segments(d)[0] if s[1] >= 0xE0] for d in (copy, original)
        )
        assert ours == [each for each in theirs if each[4:8] != b"MPF\0"]


def test_what_cannot_be_rewritten_keeps_its_bytes():
    for data in [*map(KINDS.get, KEPT), KINDS["420"][:-200], b"", b"\x89PNG"]:
        assert tiled(data) == data and not is_tiled(data)


def test_a_segment_after_the_scan_does_not_come_to_change_the_colours():
    found, scan = header_segments(KINDS["444"])
    says_rgb = segment(0xEE, b"Adobe\0\x64" + bytes(5))
    data = b"".join([b"\xff\xd8", *found[1:], scan[:-2], says_rgb, b"\xff\xd9"])
    assert is_tiled(tiled(data)) and np.array_equal(shown(tiled(data)), shown(KINDS["444"]))


@pytest.mark.parametrize("interval", [1, 3, 7, 20, 1000])
def test_any_restart_interval_gives_exact_windows(interval):
    pixels = np.random.default_rng(0).integers(0, 256, (90, 100, 3), "u1")
    data = saved(pixels, "jpeg", restart_marker_blocks=interval)
    check_windows(data, [data], 100, random.Random(interval))


@pytest.mark.parametrize("sampling", LUMA)
def test_the_pieces_around_a_window_are_not_decoded(sampling):
    data, channels = tiled(noise(sampling, 128, 256)), 3 if LUMA[sampling] else 1
    head = data[: -len(scan := header_segments(data)[1])]
    pieces = re.split(rb"(\xff[\xd0-\xd7\xd9])", scan)
    for number in range(1, len(pieces) // 2):
        if number % 8 not in (2, 3, 4) or number < 8:
            pieces[2 * number] = b""
    emptied = head + b"".join(pieces)
    assert window(emptied, 1, 0, 0, 128, 256, channels) is None
    assert np.array_equal(window(emptied, 1, 40, 70, 50, 80, channels), shown(data)[40:90, 70:150])


def test_a_piece_of_the_wrong_length_or_number_is_noticed():
    data = tiled(noise("420", 64, 64))
    at, after = data.index(b"\xff\xd2"), data.index(b"\xff\xd3")
    for damaged in (
        data[: at - 30] + data[at:],
        data[:at] + bytes(30) + data[at:],
        data[:at] + data[after:],
        data[:at],
    ):
        assert window(damaged, 1, 0, 0, 64, 64) is None


def test_a_window_outside_the_image_is_refused():
    for data in KINDS["420"], tiled(KINDS["420"]):
        for box in (1, 72, 0, 1, 1), (1, 0, 100, 1, 5), (8, 0, 0, 10, 1), (1, 65535, 0, 65535, 1):
            assert window(data, *box) is None


def test_damaged_tiles_give_a_window_or_nothing():
    chance, files, outcomes = random.Random(0), tiled_kinds(), set()
    for _ in range(1500):
        data, shrink = with_tiles_damaged(chance.choice(files), chance), chance.choice([1, 2, 4, 8])
        box = [chance.randint(1, 36 // shrink) for _ in range(4)]
        if (frame := Frame.of(data)) and frame.height * frame.width < 1_000_000:
            outcomes.add(window(data, shrink, *box, 1 if frame.channels == 1 else 3) is None)
            tiled(data)
    assert outcomes == {True, False}


@pytest.mark.slow
def test_real_photos(real_data, tmp_path):
    chance = random.Random(0)
    for path in sorted((real_data / "photos").glob("*/*"))[::20]:
        copy = tiled(original := path.read_bytes())
        assert is_tiled(copy)
        assert coefficients(copy, tmp_path) == coefficients(original, tmp_path)
        check_windows(original, [copy], 25, chance)


def test_a_loader_gives_the_same_crops_of_tiled_and_other_files(tmp_path):
    """One decoder goes from file to file, and the one with no tables must not borrow any."""
    names = "444", "no huffman tables", "grey", "progressive", "rgb", "422", "restarts", "420"
    originals = [KINDS[name] for name in names] * 4
    mixed = [data if n % 3 == 1 else tiled(data) for n, data in enumerate(originals)]
    splits = unchecked(tmp_path / "a", originals), unchecked(tmp_path / "b", mixed)
    for size in 40, 12, 3:
        loaders = (rk.Loader(split, 32, transform=RandomResizedCrop(size)) for split in splits)
        assert np.array_equal(*(next(iter(loader))["image"] for loader in loaders))
