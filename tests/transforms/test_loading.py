"""What the loaders promise with a transform."""

import io
import json
import pickle
import traceback
from itertools import islice

import numpy as np
import pytest
from PIL import Image

import recordkit as rk
import recordkit.tensorflow as rktf
import recordkit.torch as rkt
import recordkit.transforms as T
from tests.oracles import Columns, as_lists, every_kind, run_python
from tests.pictures import of_pixels, photo

RECIPE = [T.RandomResizedCrop(16), T.RandomFlip(), T.Normalize(0.5, 0.25), T.ChannelsFirst()]


def noisy(record, rng):
    return record | {"image": record["image"] ^ np.uint8(rng.integers(8)), "draw": rng.random()}


def pixels(batches):
    """Return each record's pixels by its name."""
    return {
        name.decode(): np.asarray(image).tobytes()
        for batch in batches
        for name, image in zip(
            as_lists(np.array(batch["name"], object)), np.asarray(batch["image"]), strict=True
        )
    }


@pytest.mark.parametrize("shuffle", [True, "stream"])
@pytest.mark.parametrize(
    "steps", [RECIPE, [RECIPE[0], noisy, *RECIPE[1:]]], ids=["built in", "own"]
)
def test_the_same_pixels_come_however_they_are_loaded(photos, steps, shuffle):
    split, options = photos[0], {"shuffle": shuffle, "seed": 3, "transform": steps}
    first, second = (pixels(loader) for loader in [rk.Loader(split, 4, **options)] * 2)
    assert len(first) == len(split) and all(first[name] != second[name] for name in first)
    assert pixels(rk.Loader(split, 4, **options | {"seed": 4})) != first
    others = [
        *(rk.Loader(split, 1 + threads, threads=threads, **options) for threads in (0, 1, 5)),
        pickle.loads(pickle.dumps(rk.Loader(split, 4, **options))),
        rktf.load(split, 3, **options),
        rkt.load(split, 5, pin_memory=True, **options),
        rkt.load(split, 2, num_workers=2, **options),
    ]
    for loader in others:
        assert (pixels(loader), pixels(loader)) == (first, second)
    ranks = [rk.Loader(split, 2, rank=rank, world_size=3, **options) for rank in range(3)]
    assert pixels(batch for rank in ranks for batch in rank) == first

    (loader := rk.Loader(split, 3, **options)).set_epoch(1)
    seen = pixels(islice(loader, 2))
    state = json.loads(json.dumps(loader.state_dict()))
    for load in rktf.load, rkt.load:
        assert seen | pixels(load(split, 5, state=state, **options)) == second


@pytest.mark.slow
def test_paddle_gives_those_pixels_too(photos):
    script = """
import sys, numpy as np, recordkit as rk, recordkit.paddle as rkp, recordkit.transforms as T
split, steps = rk.open(sys.argv[1])["train"], [T.RandomResizedCrop(16), T.Normalize(0.5, 0.25)]
for load, options in (rk.Loader, {}), (rkp.load, {}), (rkp.load, {"num_workers": 2}):
    batches = load(split, 4, shuffle=True, transform=steps, **options)
    print(hash(b"".join(np.asarray(batch["image"]).tobytes() for batch in batches)))
"""
    lines = run_python("-c", script, photos[1].parent / "out").splitlines()
    assert len(lines) == 3 and len(set(lines)) == 1


def test_tensorflow_knows_the_shapes_and_takes_a_new_field_as_a_target(photos):
    steps = [RECIPE[0], noisy, *RECIPE[1:]]
    batches = rktf.load(photos[0], 4, transform=steps, x="image", y="draw", remainder="pad")
    assert [tuple(spec.shape) for spec in batches.element_spec] == [(4, 3, 16, 16), (4,), (4,)]
    assert sum(int(np.sum(mask)) for _, _, mask in batches) == len(photos[0])


@pytest.mark.slow
@pytest.mark.parametrize("load", [rk.Loader, rktf.load])
def test_a_function_that_changes_nothing_leaves_every_kind_of_field(tmp_path, load):
    split = rk.convert(every_kind(30), tmp_path, split="train=1")["train"]
    plain, mapped = (
        [
            {n: as_lists(c) for n, c in b.items()}
            for b in load(split, 7, remainder="pad", transform=t)
        ]
        for t in (None, lambda record, rng: record)
    )
    assert mapped == plain


@pytest.mark.parametrize("load", [rk.Loader, rktf.load, rkt.load])
def test_undecoded_images_are_the_files(photos, load):
    split, folder = photos
    (batch,) = load(split, len(split), decode=False)
    names, files = (as_lists(np.array(batch[key], object)) for key in ("name", "image"))
    assert files == [(folder / name.decode()).read_bytes() for name in names]


@pytest.mark.parametrize("threads", [0, 2])
def test_an_error_in_a_function_names_the_record_and_keeps_its_traceback(photos, threads):
    def picky(record, rng):
        return record | {"ratio": 1 // (record["name"] != photos[0][9]["name"])}

    loader = rk.Loader(photos[0], 4, transform=[RECIPE[0], picky], threads=threads, shuffle=True)
    with pytest.raises(rk.RecordkitError, match=r"record 9 of 'train' \('[ab]/\d+.jpg'\)") as error:
        list(loader)
    assert isinstance(error.value.__cause__, ZeroDivisionError)
    assert "in picky" in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"transform": T.Resize(20)}, "differ in size"),
        ({"transform": T.RandomFlip}, r"Write RandomFlip\(\)"),
        ({"transform": "flip"}, "'flip' is not a step"),
        ({"transform": T.CenterCrop(9, fields="label")}, "needs numbers of the shape"),
        ({"transform": T.CenterCrop(9, masks="maks")}, "maks"),
        ({"transform": T.CenterCrop(9), "decode": False}, "no image to act on"),
        ({"transform": [T.CenterCrop(9), T.Normalize([0, 1], 1)]}, "has 3 channels"),
        ({"transform": [T.CenterCrop(9), T.OneStego()]}, "cover and stego"),
        ({"transform": [T.CenterCrop((9, 8)), T.Dihedral()]}, "differ in size"),
        ({"threads": -1}, "threads"),
    ],
)
def test_a_transform_that_does_not_fit_is_refused_at_once(photos, options, complaint):
    with pytest.raises(rk.InputError, match=complaint):
        rk.Loader(photos[0], 4, **options)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda record, rng: None, "must return the record"),
        (lambda record, rng: record, "End it with a crop to one size"),
        (lambda record, rng: {record["name"]: 1}, "Give every record the same"),
    ],
)
def test_a_function_whose_records_make_no_batch_is_named(photos, function, complaint):
    with pytest.raises(rk.RecordkitError, match=complaint):
        list(rk.Loader(photos[0], 4, transform=function))


def test_a_stored_jpeg_that_is_cut_is_never_filled_with_grey(tmp_path, monkeypatch):
    photo(99, 99).save(file := io.BytesIO(), "JPEG")
    files = np.array([file.getvalue(), file.getvalue()[:-999]], object)
    source = Columns(
        {"image": rk.Field("uint8", (None, None, 3), encoding="image")}, {"image": files}
    )
    split = rk.convert(source, tmp_path, split="train=1", shuffle=False)["train"]
    for _ in "with the system's library", "and without":
        with pytest.raises(rk.DamagedDatasetError, match="record 1"):
            list(rk.Loader(split, 2, transform=T.CenterCrop(90)))
        monkeypatch.setattr("recordkit.native.JPEG_DECODER", None)


def test_show_draws_each_record_as_it_is_transformed(tmp_path):
    colours = np.array([[255, 0, 0], [0, 0, 255]], "u1")
    image = np.broadcast_to(colours[:, None, None], (2, 9, 9, 3)).copy()
    image[:, 0] = 0, 255, 0
    split = of_pixels(tmp_path / "out", image=image)
    for steps, green in (None, True), ([T.CenterCrop(5), T.ChannelsFirst()], False):
        drawn = split.show(transform=steps, file=tmp_path / "grid.png")
        found = {tuple(pixel) for pixel in np.asarray(drawn).reshape(-1, 3).tolist()}
        assert {(255, 0, 0), (0, 0, 255)} <= found and ((0, 255, 0) in found) == green
    with Image.open(tmp_path / "grid.png") as saved:
        assert drawn._repr_png_() and np.array_equal(saved, drawn)


@pytest.mark.parametrize("factor", [np.int64(1), 1.1])
def test_pixels_that_a_function_has_widened_are_not_normalized_wrongly(tmp_path, factor):
    split = rk.convert({"image": np.full((2, 4, 4), 51, "u1")}, tmp_path, split="train=1")["train"]

    def first(function):
        steps = [lambda r, _: {"image": function(r["image"])}, T.Normalize(0, 1, fields="image")]
        return next(iter(rk.Loader(split, 2, transform=steps)))["image"]

    with pytest.raises(rk.RecordkitError, match=r"astype\('uint8'\)"):
        first(lambda image: image * factor)
    assert np.allclose(first(lambda image: image / 255), 0.2)


def test_show_draws_what_a_loader_delivers_with_the_same_seed(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (4, 170, 170, 3), "u1")
    split, crop = of_pixels(tmp_path / "out", image=image)[1:], T.RandomCrop(160)
    drawn = np.asarray(split.show(transform=crop, seed=3, file=tmp_path / "grid.png"))
    (batch,) = rk.Loader(split, 3, transform=crop, seed=3)
    for number, pixels in enumerate(batch["image"]):
        assert np.array_equal(drawn[22:182, 6 + 166 * number :][:, :160], pixels)
