import gzip
import io
import tarfile
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

import recordkit as rk
from tests.oracles import flip, saved_array, write_tar

WHOLE = {"split": "train=1", "shuffle": False}


@pytest.mark.parametrize("name", ["sample.tgz", "compressed.tar"])
def test_real_shards_equal_what_tarfile_reads(real_data, tmp_path, name):
    expected = defaultdict(dict)
    with tarfile.open(file := real_data / "webdataset" / name) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            stem, _, ending = member.name.partition(".")
            expected[stem][ending] = archive.extractfile(member).read()
    split = rk.convert(rk.sources.Tar(file), tmp_path, **WHOLE)["train"]
    assert [record["name"] for record in split] == list(expected)
    for record in split:
        for ending, content in expected[record["name"]].items():
            if ending == "png":
                assert np.array_equal(
                    record[ending], np.atleast_3d(Image.open(io.BytesIO(content)))
                )
            else:
                assert record[ending] == (int(content) if ending == "cls" else content)


def test_each_ending_has_its_type_and_names_are_never_paths(tmp_path):
    Image.new("RGB", (9, 7), "red").save(photo := io.BytesIO(), "JPEG")
    members = {
        "../../up/a.JPG": photo.getvalue(),
        "../../up/a.cls": b"2\n",
        "../../up/a.seg.npy": saved_array(np.arange(6, dtype=">i2").reshape(3, 2)),
        "../../up/a.pkl": b"cos\nabort\n(tR.",
        "README": b"",
        "._b.json": b"\0",
        "./b.json": '{"é": 1}'.encode(),
        "./b.seg.npy": saved_array(np.asfortranarray(np.arange(4, dtype="i2").reshape(2, 2))),
    }
    source = rk.sources.Tar(write_tar(tmp_path / "a.tar", members))
    first, second = split = rk.convert(source, tmp_path / "out", **WHOLE)["train"]
    assert (first["name"], first["cls"], first["pkl"]) == (
        "../../up/a",
        2,
        members["../../up/a.pkl"],
    )
    assert (second["name"], second["jpg"], second["json"]) == ("b", None, '{"é": 1}')
    assert [r["seg.npy"].tolist() for r in split] == [[[0, 1], [2, 3], [4, 5]], [[0, 1], [2, 3]]]
    assert split.schema["cls"].classes == ("0", "1", "2")
    assert next(iter(rk.Loader(split, 1, decode=False)))["jpg"][0] == photo.getvalue()
    assert {path.name for path in tmp_path.iterdir()} == {"a.tar", "out"}


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("b.cls", b"cat", "no class number"),
        ("b.txt", b"\xff", "not UTF-8"),
        ("b.png", b"junk", "bad image"),
        ("b.npy", saved_array(np.array([{}])), "pickled"),
        ("b.npy", saved_array(np.ones(3))[:-1], "does not have the size"),
    ],
)
def test_a_bad_member_is_named_or_skipped(tmp_path, cli, name, content, said):
    file = write_tar(tmp_path / "a.tar", {"a.bin": b"1", name: content, "c.bin": b"2"})
    words = "convert", "tar", file, "--split", "train=1", "--no-shuffle", "-o", tmp_path / "o"
    status, _, errors = cli(*words)
    assert status == 1 and "a.tar" in errors and said in errors
    for option in ("--on-error", "skip"), ("--drop", name[2:]):
        assert cli(*words, *option, "--overwrite")[0] == 0
        assert [r["bin"] for r in rk.open(tmp_path / "o")["train"] if r["bin"]] == [b"1", b"2"]


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.write_bytes(path.read_bytes()[:1024]),  # Between two members.
        lambda path: path.write_bytes(path.read_bytes()[:1600]),
        lambda path: path.write_bytes(gzip.compress(path.read_bytes()[:1600])),
        lambda path: flip(path, 1024),
        lambda path: path.write_bytes(
            path.read_bytes()[:1024] + bytes(512) + path.read_bytes()[1536:]
        ),
        lambda path: path.write_bytes(gzip.compress(path.read_bytes())[:-4]),
    ],
)
def test_a_damaged_archive_never_passes_for_a_shorter_one(tmp_path, harm):
    harm(file := write_tar(tmp_path / "a.tar", {f"{n}.txt": b"x" * 400 for n in range(4)}))
    with pytest.raises(rk.InputError, match=r"a\.tar"):
        len(rk.sources.Tar(file))
