import gzip
import io
import random
import tarfile

import fsspec
import numpy as np
import pytest
from PIL import Image

import recordkit as rk
from recordkit.sources.arrow.tar import members as tar_members
from recordkit.sources.arrow.tar.endings import find_cuts
from tests.oracles import write_tar

WHOLE = {"split": "train=1", "shuffle": False}


def picture(name, shade=0):
    kind = "PNG" if name.endswith("png") else "JPEG"
    Image.new("RGB", (8, 8), (shade,) * 3).save(file := io.BytesIO(), kind)
    return file.getvalue()


def pictures(path, names):
    return write_tar(path, {name: picture(name, 20 * n) for n, name in enumerate(names)})


def archive(path, pairs):
    """A content that is a pair is the type and the target of a link."""
    with tarfile.open(path, "w") as tar:
        for name, content in pairs:
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def converted(tmp_path, files, options=WHOLE, **reading):
    return rk.convert(rk.sources.Tar(files, **reading), tmp_path / "out", overwrite=True, **options)


def labels(dataset):
    classes = dataset.schema["label"].classes
    return {
        name: [None if r["label"] is None else classes[r["label"]] for r in split]
        for name, split in dataset.items()
    }


@pytest.mark.parametrize("where", ["plain", "gzip", "url"])
def test_members_may_lie_in_any_order(tmp_path, where):
    pairs = [
        (f"{n}.{e}", b"%d" % (n + k)) for n in range(30) for k, e in enumerate(["cls", "a.txt"])
    ]
    random.Random(0).shuffle(pairs)
    content = (file := archive(tmp_path / "a.tar", pairs)).read_bytes()
    if where == "gzip":
        file.write_bytes(gzip.compress(content))
    if where == "url":
        with fsspec.open(file := f"memory://{tmp_path.name}/a.tar", "wb") as stream:
            stream.write(content)
    found = [(r["name"], r["cls"], r["a.txt"]) for r in converted(tmp_path, file)["train"]]
    stems = dict.fromkeys(name.partition(".")[0] for name, _ in pairs)
    assert found == [(stem, int(stem), str(int(stem) + 1)) for stem in stems]


@pytest.mark.parametrize(
    "marked",  # Each ending starts at the bar.
    [
        "cat.0|jpg cat.1|jpg dog.0|jpg dog.1|jpg",
        "cat.0|jpg cat.0|seg.png cat.1|jpg cat.1|seg.png",
        "s2|jpg s3|jpg s3.5|jpg s4.25|jpg",
        "a_jpg.rf.f3|jpg a_jpg.rf.f3|txt b_jpg.rf.9c|jpg b_jpg.rf.9c|txt",
        "john.smith|jpg jane.doe|jpg",
        "1.2.840.7|png 1.2.840.8|png",
        "1305.17|png 1305.21|png 1306.04|png",
        "v1.0/1|jpg v1.0/1|seg.png v1.0/2|jpg v1.0/3|jpg",
        "1|left.png 1|right.png 2|left.jpg 2|right.png 2|depth.npy",
        "01|0.jpg 01|1.jpg 02|0.jpg 02|1.jpg",
        "a|cls a|0.jpg a|1.jpg b|cls b|0.jpg",
        "a|txt.gz b|nii.gz c.1|nii.gz",
    ],
)
def test_an_ending_starts_at_the_first_dot_that_gives_whole_records(marked):
    names = marked.replace("|", ".").split()
    assert find_cuts([names]) == [[name.index("|") for name in marked.split()]]


def test_jpg_and_png_are_one_field_unless_they_meet(tmp_path):
    names = ["0.jpg", "1.png", "2.JPEG", "3.jpg"]
    split = converted(tmp_path, file := pictures(tmp_path / "a.tar", names))["train"]
    assert [*split.schema] == ["image", "name"] and not split.schema["image"].optional
    for n, name in enumerate(names):
        assert np.array_equal(split[n]["image"], Image.open(io.BytesIO(picture(name, 20 * n))))
    assert [*converted(tmp_path, file, rename={"jpg": "x"}).schema] == ["x", "name"]
    for names in ["0.jpg", "0.png", "1.jpg"], ["images/0.jpg", "masks/0.png"]:
        assert {*converted(tmp_path, pictures(file, names)).schema} == {"jpg", "png", "name"}


def test_folders_give_splits_and_classes(tmp_path):
    names = ["d/test/9.jpg", "d/train/dog/0.jpg", "d/val/dog/1.jpg", "d/train/cat/2.png"]
    dataset = converted(tmp_path, pictures(tmp_path / "a.tar", names), {"shuffle": False})
    assert labels(dataset) == {"train": ["dog", "cat"], "val": ["dog"], "test": [None]}
    files = [
        pictures(tmp_path / "train.tar", ["train/cat/0.jpg", "train/dog/0.jpg"]),
        pictures(tmp_path / "val.tar", ["dog/1.jpg"]),
    ]
    dataset = converted(tmp_path, files, {"shuffle": False})
    assert labels(dataset) == {"train": ["cat", "dog"], "val": ["dog"]}


def test_records_of_several_members_get_classes_only_on_request(tmp_path):
    file = write_tar(tmp_path / "a.tar", {f"{c}/0.{e}": b"1" for c in "ab" for e in ("txt", "bin")})
    assert [*converted(tmp_path, file).schema] == ["txt", "bin", "name"]
    assert labels(converted(tmp_path, file, label="folder")) == {"train": ["a", "b"]}


def test_an_image_beside_the_class_folders_is_named(tmp_path):
    file = pictures(tmp_path / "a.tar", ["cat/0.jpg", "dog/0.jpg", "1.jpg"])
    with pytest.raises(rk.InputError, match="'1' lies beside the folders"):
        converted(tmp_path, file)
    assert len(converted(tmp_path, file, drop="label")["train"]) == 3


def test_doubtful_splits_inside_stop_the_conversion_until_one_is_given(tmp_path):
    file = pictures(tmp_path / "a.tar", ["train/0.jpg", "test/1.jpg", "extra/2.jpg"])
    with pytest.raises(rk.InputError, match="may be named for splits"):
        converted(tmp_path, file, {})
    assert len(converted(tmp_path, {"train": file})["train"]) == 3


def test_every_member_is_in_a_record_or_in_the_account(tmp_path):
    pairs = [("a/0.txt", b"x"), ("b/1.txt", (tarfile.SYMTYPE, "../a/0.txt"))]
    pairs += [("b/2.txt", (tarfile.LNKTYPE, "a/0.txt")), ("b/3.txt", (tarfile.SYMTYPE, "gone"))]
    clutter = "README.md", "LICENSE", "a/._0.txt", "__meta__/a.json", "Thumbs.db", "index.csv"
    file = archive(tmp_path / "a.tar", pairs + [(name, b"") for name in clutter])
    with pytest.raises(rk.InputError, match=r"'b/3\.txt' is a device, or a link to no file"):
        converted(tmp_path, file)
    source = rk.sources.Tar(file)
    dataset = rk.convert(source, tmp_path / "out", on_error="skip", **WHOLE)
    assert [r["txt"] for r in dataset["train"]] == ["x"] * 3
    account = source._traits.account
    left = [each for each in account.left_out if each.unit == "member"]
    assert {name for each in left for name in each.names} == {*clutter}
    assert (account.used["member"], sum(each.count for each in left)) == (3, 7)


def test_a_stem_may_come_again_only_as_a_whole_record(tmp_path):
    pairs = [(f"{n % 2}.{ending}", b"%d" % n) for n in range(4) for ending in ("cls", "txt")]
    file = archive(tmp_path / "a.tar", pairs)
    assert [r["txt"] for r in converted(tmp_path, file)["train"]] == [*"0123"]
    with pytest.raises(rk.InputError, match="has the ending 'cls' twice"):
        converted(tmp_path, archive(file, pairs[:5]))


@pytest.mark.slow
def test_a_limit_stops_the_reading_of_ordinary_shards(tmp_path, monkeypatch):
    for shard in "ab":
        names = (f"{n}.{ending}" for n in range(800) for ending in ("cls", "txt"))
        write_tar(tmp_path / f"{shard}.tar", dict.fromkeys(names, b"1"))
    add, seen = tar_members.Members._add, []
    monkeypatch.setattr(tar_members.Members, "_add", lambda *given: seen.append(add(*given)))
    assert len(converted(tmp_path, tmp_path / "*.tar", WHOLE | {"limit": 5})["train"]) == 5
    assert len(seen) == 1024
