"""`--store tiled` in every source of images, in appends, and in what the commands say."""

import io
import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import recordkit as rk
from recordkit.bench.advice import about_jpeg
from recordkit.images.tiles import can_tile, is_tiled
from recordkit.native import extensions
from tests.jpeg_kinds import jpeg_kinds
from tests.oracles import examples, folder_bytes, write_tar
from tests.pictures import photo, saved

pytestmark = pytest.mark.skipif(not can_tile(), reason="The JPEG extension is not built.")

KINDS = jpeg_kinds()
WHOLE = {"split": "train=1", "shuffle": False}
FILES = {
    "a.jpg": KINDS["420"],
    "b.jpg": KINDS["progressive"],
    "c.jpg": KINDS["stray bytes"],
    "d.png": saved(photo(72, 104), "png"),
    "e.png": saved(photo(72, 104, 1), "png"),
}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def source_of(kind, folder, files, **options):
    if kind == "images":
        return rk.sources.Images(write(folder, files), **options)
    if kind == "stego":
        return rk.sources.Stego(write(folder / "c", files), write(folder / "s", files), **options)
    folder.mkdir()
    if kind == "tar":
        members = {f"{name[0]}.jpg": data for name, data in files.items()}
        return rk.sources.Tar(
            write_tar(folder / "a.tar", members), rename={"jpg": "image"}, **options
        )
    cells = [{"bytes": data, "path": name} for name, data in files.items()]
    pq.write_table(pa.table({"image": cells}), folder / "a.parquet")
    return rk.sources.Parquet(folder / "a.parquet", **options)


def stored(dataset):
    name = "stego" if "stego" in dataset.schema else "image"
    return [example[name][0] for example in examples(dataset["train"].files)]


def shown(data):
    return np.asarray(Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("kind", ["images", "stego", "parquet", "tar"])
def test_a_source_tiles_what_it_can_and_counts_the_rest(kind, tmp_path, caplog):
    caplog.set_level(logging.INFO, "recordkit")
    source, each = source_of(kind, tmp_path / "in", FILES, store="tiled"), 1 + (kind == "stego")
    files = stored(rk.convert(source, tmp_path / "out", **WHOLE))
    assert [*map(is_tiled, files)] == [True, True, False, False, False]
    assert files[2:] == [*FILES.values()][2:]
    assert all(map(np.array_equal, map(shown, files), map(shown, FILES.values())))
    assert f"{each} JPEG file{'s' * (each - 1)} could not be tiled" in caplog.text
    assert f"{2 * each} images not tiled" in caplog.text
    rk.convert(source, tmp_path / "again", **WHOLE)
    assert files == stored(rk.open(tmp_path / "again"))

    caplog.clear()
    more = source_of(kind, tmp_path / "more", {"f.jpg": KINDS["444"], "g.png": FILES["d.png"]})
    files = stored(rk.convert(more, tmp_path / "out", append=True, shuffle=False))
    assert [*map(is_tiled, files[5:])] == [True, False]
    assert f"{each} image{'s' * (each - 1)} not tiled" in caplog.text


def test_an_append_that_renumbers_classes_still_counts(tmp_path, caplog):
    caplog.set_level(logging.INFO, "recordkit")
    for name in "cat", "dog":
        write(tmp_path / "in" / name, {"a.jpg": KINDS["420"]})
    rk.convert(rk.sources.Images(tmp_path / "in", store="tiled"), tmp_path / "out", **WHOLE)
    assert "tiled" not in caplog.text.replace(str(tmp_path), "")
    write(tmp_path / "more/dog", {"c.jpg": KINDS["stray bytes"]})
    rk.convert(rk.sources.Images(tmp_path / "more"), tmp_path / "out", append=True)
    assert "1 JPEG file could not be tiled" in caplog.text


@pytest.mark.parametrize("option", [{"shorter_side": 40}, {"jpeg_quality": 70, "crop": 50}])
def test_new_jpegs_are_tiled_and_have_the_same_pixels(option, tmp_path):
    sources = (
        source_of("images", tmp_path / "in", FILES, store=s, **option) for s in ("tiled", None)
    )
    ours, plain = (stored(rk.convert(s, tmp_path / str(n), **WHOLE)) for n, s in enumerate(sources))
    assert all(map(is_tiled, ours)) and not any(map(is_tiled, plain))
    assert all(map(np.array_equal, map(shown, ours), map(shown, plain)))


def test_an_update_finds_no_change_in_tiled_files(tmp_path, cli):
    command = "convert", "images", write(tmp_path / "in", FILES), "-o", tmp_path / "out"
    cli(*command, "--store", "tiled", "--split", "train=1")
    before = folder_bytes(tmp_path / "out")
    said = "".join(cli(*command, "--update")[1:])
    assert "no new files" in said and "since the conversion" not in said
    assert folder_bytes(tmp_path / "out") == before
    write(tmp_path / "in", {"f.jpg": KINDS["422"], "a.jpg": KINDS["444"]})
    assert "1 file changed since the conversion: a.jpg" in "".join(cli(*command, "--update")[1:])
    assert is_tiled(stored(rk.open(tmp_path / "out"))[-1])


@pytest.mark.parametrize(
    ("side", "store", "suggests"), [(130, None, True), (130, "tiled", False), (40, None, False)]
)
def test_tiling_is_suggested_for_untiled_photos(side, store, suggests, tmp_path, caplog):
    caplog.set_level(logging.INFO, "recordkit")
    files = {"a.jpg": saved(photo(side, side), "jpeg")}
    source = source_of("images", tmp_path / "in", files, store=store)
    split = rk.convert(source, tmp_path / "out", **WHOLE)["train"]
    assert ("--store tiled" in caplog.text) == suggests
    assert ["--store tiled" in advice for advice in about_jpeg(split)] == [True] * suggests


def test_without_the_extension_it_is_refused_and_bench_says_so(tmp_path, monkeypatch):
    source = source_of("images", tmp_path / "in", FILES, store="tiled")
    split = rk.convert(source, tmp_path / "out", **WHOLE)["train"]
    monkeypatch.setattr(extensions, "jpeg", None)
    with pytest.raises(rk.InputError, match=r"libjpeg-turbo.*--store encoded"):
        rk.sources.Images(tmp_path / "in", store="tiled")
    with pytest.raises(rk.RecordkitError, match="JPEG extension"):  # As on a worker that lacks it.
        rk.convert(source, tmp_path / "other", on_error="skip")
    (advice,) = about_jpeg(split)
    assert "not built" in advice
    more = source_of("images", tmp_path / "more", {"f.jpg": KINDS["444"]}, store="encoded")
    assert stored(rk.convert(more, tmp_path / "out", append=True))[-1] == KINDS["444"]


@pytest.mark.slow
def test_tensorflow_reads_tiled_files_as_before(tmp_path):
    import tensorflow as tf

    names = "420", "422", "444", "grey", "progressive", "rgb", "wide tables", "two pictures"
    files = {f"{number}.jpg": KINDS[name] for number, name in enumerate(names)}
    source = source_of("images", tmp_path / "in", files, store="tiled")
    copies = stored(rk.convert(source, tmp_path / "out", **WHOLE))
    for original, copy in zip(files.values(), copies, strict=True):
        assert is_tiled(copy)
        assert np.array_equal(tf.io.decode_jpeg(copy), tf.io.decode_jpeg(original))
        crops = (tf.io.decode_and_crop_jpeg(file, [20, 30, 40, 50]) for file in (copy, original))
        assert np.array_equal(*crops)
