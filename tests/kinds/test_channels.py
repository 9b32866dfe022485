"""A file may have fewer channels than its field. Every reader adds them as Pillow does."""

import io

import numpy as np
import pytest
from PIL import Image

import recordkit as rk
import recordkit.transforms as T
from tests.pictures import photo

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
HELD = {2: ("L", "LA"), 3: ("L", "RGB"), 4: ("L", "LA", "RGB", "RGBA")}


def picture(mode):
    image = photo(12, 16).convert(mode)
    if "A" in mode:
        image.putalpha(photo(12, 16, 1).convert("L"))
    return image


def saved(image, kind):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def converted(values, channels, folder):
    schema = {"image": rk.Field("uint8", (12, 16, channels), encoding="image")}
    source = rk.sources.Records([{"image": value} for value in values], schema=schema)
    return rk.convert(source, folder, split="train=1", shuffle=False)


@pytest.fixture(scope="module", params=HELD)
def mixed(request, tmp_path_factory):
    """A dataset of all that a field can hold, its files, and the pixels that Pillow gives."""
    channels, images = request.param, [picture(mode) for mode in HELD[request.param]]
    files = [saved(image, "PNG") for image in images]
    files += [saved(image, "JPEG") for image in images if "A" not in image.mode]
    others = [saved(images[0], "BMP"), *map(np.asarray, images), images[0]]
    shown = [*(Image.open(io.BytesIO(file)) for file in files), images[0], *images, images[0]]
    expected = np.stack([image.convert(MODES[channels]) for image in shown])
    return converted(files + others, channels, tmp_path_factory.mktemp("mixed")), files, expected


def test_files_are_kept_and_read_with_the_fields_channels(mixed):
    dataset, files, expected = mixed
    split, count = dataset["train"], len(expected)
    (stored,) = rk.Loader(split, count, decode=False)
    assert list(stored["image"][: len(files)]) == files
    assert np.array_equal([record["image"] for record in split], expected)
    for options in {}, {"image_size": (12, 16)}, {"transform": T.CenterCrop((12, 16))}:
        (batch,) = rk.Loader(split, count, **options)
        assert np.array_equal(batch["image"], expected)


def test_a_resized_file_has_the_pixels_of_one_with_all_its_channels(mixed, tmp_path):
    dataset, _, expected = mixed
    full = converted(expected, expected.shape[3], tmp_path)
    for options in {"image_size": 9}, {"transform": [T.Resize(20), T.RandomCrop(18, padding=3)]}:
        ours, theirs = (
            next(iter(rk.Loader(each["train"], len(expected), **options)))["image"]
            for each in (dataset, full)
        )
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("engine", ["graph", "indexed"])
def test_tensorflow_adds_the_same_channels(mixed, engine):
    import recordkit.tensorflow as rktf

    dataset, _, expected = mixed
    (batch,) = rktf.load(dataset["train"], len(expected), engine=engine)
    assert np.array_equal(batch["image"], expected)


def test_the_snippet_adds_the_same_channels(mixed, cli, tmp_path):
    dataset, _, expected = mixed
    (file := tmp_path / "snippet.py").write_text(cli("info", dataset.path, "--snippet")[1])
    exec(compile(file.read_text(), str(file), "exec"), names := {})
    (batch,) = names["load"]("train", len(expected))
    assert np.array_equal(batch["image"], expected)


@pytest.mark.parametrize(("mode", "channels"), [("RGB", 1), ("RGB", 2), ("LA", 3), ("RGBA", 3)])
def test_a_file_that_would_lose_colour_or_alpha_is_refused(mode, channels, tmp_path):
    with pytest.raises(rk.InputError, match=r"image.*would lose its colour or its alpha"):
        converted([saved(picture(mode), "PNG")], channels, tmp_path)
