import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import recordkit as rk
import recordkit.tensorflow as rktf
from recordkit.demo.data import write_pairs
from tests.oracles import as_lists, everything


@pytest.fixture
def raw(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pairs(tmp_path, {"train": 6, "test": 3}, 12)
    return tmp_path


COMMAND = ["convert", "stego", "--cover", "cover", "--stego", "stego", "-o", "out"]
LISTS = ["--list", "train=train.txt", "--list", "test=test.txt"]


@pytest.mark.parametrize(
    "content",
    [
        b"2.pgm\n1.pgm\n",
        b"\xef\xbb\xbf 2.pgm \r\n\r\n\t1.pgm",
        "2.pgm\r\n1.pgm\r\n".encode("utf-16"),
        "2.pgm\n1.pgm\n".encode("utf-16-le"),
        b"2\r1\r",
        b"# held out\n2.PNG\n./1.jpg\n",
        b'filename\n"2.pgm",\n"1.pgm",\n',
        b"C:\\my data\\cover\\2.pgm\n..\\cover\\1.pgm\n",
        b"cover/2.pgm 0\ncover/1.pgm 0\nstego/1.pgm 1\nstego/2.pgm\t1\n",
        b"path,label\n2,0\n2,1\n1,0\n1,1\n",
        b"cover/2.pgm stego/2.pgm\ncover/1.pgm stego/1.pgm\n",
    ],
)
def test_lists_read_as_people_save_them(raw, content):
    (raw / "list.txt").write_bytes(content)
    Image.open("stego/1.pgm").save("stego/1.png")
    (raw / "stego/1.pgm").unlink()
    source = rk.sources.Stego("cover", "stego", lists={"val": "list.txt"})
    batch = everything(rk.convert(source, "out", shuffle=False)["val"])
    assert batch["name"].tolist() == ["2.pgm", "1.pgm"]
    assert np.array_equal(batch["stego"][1, ..., 0], Image.open("stego/1.png"))


def test_all_mistakes_are_reported_together_before_writing(raw, cli):
    (raw / "train.txt").write_text("1\n2\n2\n3\n4\n5\n7\n" + "".join(f"no{i}\n" for i in range(99)))
    (raw / "stego/3.pgm").unlink()
    (raw / "cover/6.pgm").unlink()
    Image.new("L", (5, 5)).save("stego/4.pgm")
    code, _, errors = cli(*COMMAND, *LISTS)
    assert code == 1
    for expected in (
        "train.txt, line 8: 'no0' is missing",
        "cover/3.pgm is an orphan",
        "stego/6.pgm is an orphan",
        "2 is listed twice",
        "7 is in two splits",
        "stego/4.pgm is 5x5x1",
    ):
        assert expected in errors
    assert not (raw / "out").exists()
    assert cli(*COMMAND, *LISTS, "--on-error", "skip")[0] == 0
    names = {split: sorted(everything(rows)["name"]) for split, rows in rk.open("out").items()}
    assert names == {"train": ["1.pgm", "2.pgm", "5.pgm"], "test": ["8.pgm", "9.pgm"]}


def test_the_summary_shows_the_changes_and_warns_of_copies(raw, cli):
    shutil.copy("cover/2.pgm", "stego/2.pgm")
    for half in ("cover", "stego"):
        shutil.copy(f"{half}/1.pgm", f"{half}/9.pgm")
    code, printed, errors = cli(*COMMAND, *LISTS)
    cover, stego = (
        [np.asarray(Image.open(f"{h}/{i}.pgm")) for i in range(1, 10)] for h in ("cover", "stego")
    )
    assert code == 0
    assert (
        f"{np.not_equal(cover, stego).mean():.2%} of values changed; the largest change is 1"
        in printed
    )
    assert "identical to cover in 1 pair: 2.pgm" in errors
    assert "1.pgm (train) and 9.pgm (test)" in errors


def test_crop_takes_one_window_and_resize_warns(raw, cli):
    assert cli(*COMMAND, "--crop", "4x7", "--split", "train=1", "--no-shuffle")[0] == 0
    record = rk.open("out")["train"][0]
    for half in ("cover", "stego"):
        assert np.array_equal(
            record[half][..., 0], np.asarray(Image.open(f"{half}/1.pgm"))[4:8, 2:9]
        )
    assert "destroys the stego signal" in cli(*COMMAND, "--resize", 8, "--overwrite")[2]


def test_unpair_puts_the_halves_side_by_side_in_numpy_and_the_graph(raw):
    shutil.copytree("cover", "third")
    split = rk.convert(rk.sources.Stego("cover", ["stego", "third"]), "out")["train"]
    pairs = next(iter(rk.Loader(split, 2)))
    batch = rk.unpair(pairs)
    assert batch["label"].tolist() == [0, 1, 2, 0, 1, 2]
    assert np.array_equal(batch["image"][4], pairs["stego"][1])
    assert batch["name"].tolist() == np.repeat(pairs["name"], 3).tolist()
    dataset = rktf.load(split, 2, remainder="drop").map(rktf.unpair)
    assert dataset.element_spec["image"].shape == (6, 12, 12, 1)
    in_graph = next(iter(dataset))
    assert {n: as_lists(c) for n, c in in_graph.items()} == {
        n: as_lists(c) for n, c in batch.items()
    }


@pytest.mark.parametrize("collection", ["dde512", "seal512"])
def test_real_pairs_equal_their_files_in_every_reader(real_data, tmp_path, collection):
    cover, *stegos = sorted(p for p in (real_data / "stego" / collection).iterdir() if p.is_dir())
    split = rk.convert(rk.sources.Stego(cover, stegos), tmp_path, split="train=1")["train"]
    spec = {name: tf.io.FixedLenFeature([], tf.string) for name in split.schema}

    def parse(serialized):
        example = tf.io.parse_example(serialized, spec)
        return {n: v if n == "name" else tf.io.decode_raw(v, tf.uint8) for n, v in example.items()}

    readers = [rktf.load(split, 9, engine=engine) for engine in ("indexed", "graph")]
    for (batch,) in (
        *readers,
        rk.Loader(split, 9),
        tf.data.TFRecordDataset(split.files).batch(9).map(parse),
    ):
        names = [name.decode() for name in as_lists(batch["name"])]
        assert sorted(names) == sorted(path.name for path in cover.iterdir())
        for field, folder in zip(list(spec)[1:], [cover, *stegos], strict=True):
            files = [np.asarray(Image.open(folder / name)) for name in names]
            assert np.array_equal(np.reshape(batch[field], (-1, 512, 512)), files)


@pytest.mark.slow
def test_real_lists_give_their_splits(real_data, tmp_path):
    write_pairs(tmp_path, {"unused": 10_000}, 2)
    folder = real_data / "stego" / "lists"
    for files in sorted(folder.glob("boss*")), sorted(folder.glob("*half.txt")):
        lists = {f"s{i}": file for i, file in enumerate(files)}
        source = rk.sources.Stego(tmp_path / "cover", tmp_path / "stego", lists=lists)
        dataset = rk.convert(source, tmp_path / "out", shuffle=False, overwrite=True)
        for split, file in lists.items():
            expected = [f"{line.partition('.')[0]}.pgm" for line in file.read_text().split()]
            assert everything(dataset[split])["name"].tolist() == expected
