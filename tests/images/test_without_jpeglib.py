"""Linux on ARM has no jpeglib. What needs it says so, and is never taken for a damaged file."""

import sys

import pytest

import recordkit as rk
from recordkit import native
from recordkit.images import dct
from tests.pictures import photo


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jpeglib", None)
    dct._library.cache_clear()
    for number, name in enumerate(["cover", "stego"]):
        (tmp_path / name).mkdir()
        photo(16, 16, number).save(tmp_path / name / "0.jpg")
    return rk.convert(rk.sources.Images(tmp_path / "cover"), tmp_path / "out", split="train=1")


@pytest.mark.parametrize("decode", ["dct", "ycbcr"])
def test_with_no_reader_only_coefficients_are_refused(photos, monkeypatch, decode):
    monkeypatch.setattr(native, "read_coefficients", None)
    assert next(iter(rk.Loader(photos["train"], 1)))["image"].shape == (1, 16, 16, 3)
    with pytest.raises(rk.RecordkitError, match="pip install jpeglib") as caught:
        list(rk.Loader(photos["train"], 1, decode=decode))
    assert not isinstance(caught.value, rk.DamagedDatasetError)


def test_with_no_reader_pairs_are_not_skipped(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(native, "read_coefficients", None)
    pairs = rk.sources.Stego(tmp_path / "cover", tmp_path / "stego")
    with pytest.raises(rk.RecordkitError, match=r"^JPEG coefficients are needed"):
        rk.convert(pairs, tmp_path / "pairs", split="train=1", on_error="skip")


@pytest.mark.skipif(not native.read_coefficients, reason="the JPEG reader was not built")
def test_our_own_reader_needs_jpeglib_only_for_a_flawed_file(photos, tmp_path):
    data = (tmp_path / "cover/0.jpg").read_bytes()
    assert dct.Blocks(data).components[0][1].shape == (2, 2, 8, 8)
    with pytest.raises(rk.RecordkitError, match="only jpeglib reads"):
        _ = dct.Blocks(data.replace(b"\xff\xda", b"stray\xff\xda", 1)).components
