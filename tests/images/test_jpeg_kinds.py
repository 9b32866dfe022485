"""Every kind of JPEG gives Pillow's pixels in every reader, or is refused by name."""

import io

import jpeglib
import numpy as np
import pytest
from PIL import Image

import recordkit as rk
from recordkit import native
from recordkit.columns import object_array
from recordkit.images import formats, png
from recordkit.images.header import ImageError
from recordkit.images.jpeg_markers import Frame
from recordkit.transforms import CenterCrop, Resize
from tests.jpeg_kinds import SIZE, from_jpeglib, jpeg_kinds, segment
from tests.oracles import Columns, examples

KINDS = jpeg_kinds()
WHOLE = {"split": "train=1", "shuffle": False}
SCHEMA = {"image": rk.Field("uint8", (None, None, 3), encoding="image")}
REFUSED = [name for name in KINDS if name.endswith("-bit")]
READ = [name for name in KINDS if name not in REFUSED]
LOSSLESS = [name for name in READ if name.startswith("lossless")]
RARE_SAMPLINGS = ["410", "thirds", "unlike chroma", "fine chroma"]
NO_COEFFICIENTS = [*REFUSED, *LOSSLESS, *RARE_SAMPLINGS, "rgb", "cmyk", "ycck"]
AS_PNG = [
    *LOSSLESS,
    *RARE_SAMPLINGS,
    "440",
    "411",
    "doubled 422",
    "cmyk",
    "ycck",
    "first scan only",
]


def shown(data):
    with Image.open(io.BytesIO(data)) as image:
        return np.asarray(image.convert("RGB"))


def unchecked(folder, files):
    """Return a split that holds the files as they are, as another writer may have left them."""
    return rk.convert(Columns(SCHEMA, {"image": object_array(files)}), folder, **WHOLE)["train"]


def images(split, **options):
    return [batch["image"][0] for batch in rk.Loader(split, 1, **options)]


@pytest.fixture(params=["extension", "no extension"])
def either_decoder(request, monkeypatch):
    if request.param == "no extension":
        monkeypatch.setattr(native, "JPEG_DECODER", None)
        monkeypatch.setattr(native, "read_coefficients", None)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["images", "records"])
def test_what_is_stored_reads_alike_in_tensorflow(tmp_path, source):
    import tensorflow as tf

    (tmp_path / "in").mkdir()
    for number, name in enumerate(READ):
        (tmp_path / f"in/{number:02}.jpg").write_bytes(KINDS[name])
    records = rk.sources.Records([{"image": KINDS[name]} for name in READ], schema=SCHEMA)
    given = records if source == "records" else rk.sources.Images(tmp_path / "in")
    split = rk.convert(given, tmp_path / "out", **WHOLE)["train"]
    for name, ours, example in zip(READ, images(split), examples(split.files), strict=True):
        (file,) = example["image"]
        assert file.startswith(b"\x89PNG") if name in AS_PNG else file == KINDS[name], name
        theirs = tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE")
        assert np.array_equal(ours, shown(KINDS[name])) and np.array_equal(ours, theirs), name


@pytest.mark.parametrize("name", REFUSED)
def test_other_depths_are_refused_by_name(tmp_path, name):
    (tmp_path / "scan.jpg").write_bytes(KINDS[name])
    words = rf"this kind of JPEG \(\w+, {name.split()[-1]}\) is not supported"
    with pytest.raises(rk.InputError, match=f"scan.jpg: {words}"):
        rk.convert(rk.sources.Images(tmp_path), tmp_path.with_suffix(".out"))
    split = unchecked(tmp_path / "out", [KINDS[name]])
    for options in {}, {"transform": CenterCrop(8)}, {"image_size": 8}:
        with pytest.raises(rk.RecordkitError, match=words):
            images(split, **options)


@pytest.mark.parametrize(
    ("marker", "words"), [(0xC5, "hierarchical"), (0xCB, "lossless arithmetic"), (0xF7, "JPEG-LS")]
)
def test_other_processes_are_refused_from_the_header(marker, words):
    with pytest.raises(ImageError, match=words):
        formats.probe(KINDS["420"].replace(b"\xff\xc0", bytes([0xFF, marker]), 1))


@pytest.mark.slow
def test_every_way_of_decoding_pixels_takes_every_kind(tmp_path, either_decoder):
    split = unchecked(tmp_path / "a", [KINDS[name] for name in READ])
    exact = unchecked(tmp_path / "b", [png.encode(shown(KINDS[name])) for name in READ])

    def gaps(**options):
        pairs = zip(images(split, **options), images(exact, **options), strict=True)
        return zip(READ, (ours.astype(int) - right for ours, right in pairs), strict=True)

    for options in {}, {"image_size": 20}, {"transform": CenterCrop(23)}:
        assert not [name for name, gap in gaps(**options) if gap.any()], options
    for side in 20, 10, 5:  # The decoder shrinks these by 2, 4 and 8, and sparse chroma suffers.
        for name, gap in gaps(transform=Resize(side)):
            assert np.abs(gap @ [0.299, 0.587, 0.114]).mean() < 4, (name, side)


@pytest.mark.slow
def test_coefficients_are_those_of_jpeglib_or_are_refused(tmp_path, either_decoder):
    split = unchecked(tmp_path / "out", list(KINDS.values()))
    for row, name in enumerate(KINDS):
        one = split[row : row + 1]
        if name in NO_COEFFICIENTS:
            for decode in "dct", "ycbcr":
                with pytest.raises(rk.RecordkitError, match="has an image that is a JPEG"):
                    images(one, decode=decode)
            continue
        # jpeglib's own parser takes no gaps between segments. These files have the same scan.
        is_padded = name.startswith(("fill", "stray", "lone"))
        (file := tmp_path / "a.jpg").write_bytes(KINDS["420" if is_padded else name])
        with jpeglib.version("turbo210"):
            luma = jpeglib.read_dct(str(file)).Y.transpose(0, 2, 1, 3).reshape(SIZE)
        assert np.array_equal(images(one, decode="dct")[0][..., 0], luma), name
        unrounded = images(one, decode="ycbcr")[0][..., 0]
        with Image.open(file) as image:
            image.draft("L", SIZE)
            gap = np.abs(unrounded.clip(0, 255) - np.asarray(image)).max()
        assert gap < 2 or name == "first scan only", name


def test_a_large_arithmetic_file_is_read():
    noise = np.random.default_rng(0).integers(0, 256, (450, 450, 3), "u1")
    data = from_jpeglib(noise, flags=["+ARITH_CODE"])
    assert len(data) > 1 << 16  # Pillow hands its decoder that much at a time.
    assert np.array_equal(formats.decode(data, strict=True)[1], shown(from_jpeglib(noise)))


@pytest.mark.parametrize("name", LOSSLESS)
def test_a_lossless_file_that_was_cut_and_closed_is_refused(name):
    with pytest.raises(ImageError, match="damaged"):
        formats.decode(KINDS[name][:-900] + b"\xff\xd9", strict=True)


def test_a_frame_inside_another_segment_is_not_taken_for_the_file_s():
    # Read as a marker with a length, the fill byte and what follows it lead to the decoy.
    decoy = segment(0xC0, b"\x08\0\x48\0\x68\x01\x01\x11\0")
    comment = segment(0xFE, bytes(0xFEFF - 3) + decoy + bytes(0xFFF0 - 0xFEFF))
    data = b"\xff\xd8\xff" + comment + KINDS["lossless grey"][2:]
    assert Frame.of(data).process == "lossless"
