"""What describes a folder of images: tables and their keys, metadata, lists with columns, captions."""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import recordkit as rk
from recordkit.sources import Arrays, Csv, Images, Jsonl, Mnist, Stego

ORDER = [3, 1, 4, 2]
PARITY = {f"{n}.png": ["even", "odd"][n % 2] for n in ORDER}


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pictures(folder, names):
    for shade, name in enumerate(names):
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), (shade + sum(str(path).encode())) % 256).save(path)


def write(path, *lines):
    lines = (line if isinstance(line, str) else json.dumps(line) for line in lines)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines))
    return path


def stored(source, field="label", **options):
    """Return a field of the converted records by name, with classes as their names."""
    dataset = rk.convert(source, "out", **(options or {"overwrite": True}))
    classes = dataset.schema[field].classes
    values = {r["name"]: r[field] for split in dataset.values() for r in split}
    return {n: classes[v] if classes and v is not None else v for n, v in values.items()}


def left_out(source):
    return {each.reason: [*each.names] for each in source._traits.account.left_out}


def numbered(head, cells):
    pictures("in", PARITY)
    rows = zip(range(1, 5), cells, PARITY.values(), strict=True)
    return write("t.csv", head, *(",".join(map(str, row)) for row in rows))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["3.png", "1.png", "4.pgn", "2.png"], "'4.pgn' has no file"),
        ([f"{n}.jpg" for n in ORDER], "'3.jpg' has no file"),
        ([f"old_{n}.png" for n in ORDER], "--key COLUMN"),
        (ORDER, "--key COLUMN"),
        ([3, 1, 44, 2], "--key COLUMN"),
    ],
)
def test_a_row_counter_never_wins_over_names(cells, message):
    with pytest.raises(rk.InputError, match=message):
        stored(Images("in", labels=numbered("id,photo,label", cells)))


def test_the_key_is_the_column_named_or_the_only_one_that_fits():
    assert stored(Images("in", labels=numbered("id,photo,label", ORDER), key="photo")) == PARITY
    assert stored(Images("in", labels="t.csv", key="id"))["1.png"] == PARITY["3.png"]
    with pytest.raises(rk.RecordkitError, match="no column 'foto' for --key"):
        Images("in", labels="t.csv", key="foto")
    assert stored(Images("in", labels=numbered(",photo,label", ORDER))) == PARITY
    assert stored(Images("in", labels=numbered("id,photo,label", PARITY))) == PARITY


class Parities(rk.sources.Source):
    schema = rk.Schema.parse("photo:string,label:string")

    def __len__(self):
        return 4

    def take(self, rows):
        return {n: np.array(c, object)[rows] for n, c in COLUMNS.items()}

    def fingerprint(self):
        return "parities"


COLUMNS = {"photo": [*PARITY], "label": [*PARITY.values()]}
ROWS = pa.table(COLUMNS).to_pylist()


def hdf5():
    with pytest.importorskip("h5py").File("t.h5", "w") as file:
        file.update({name: np.array(column, "S") for name, column in COLUMNS.items()})
    return "t.h5"


TABLES = {
    "Jsonl": lambda: Jsonl(write("t.jsonl", *ROWS)),
    "jsonl": lambda: write("t.jsonl", *ROWS),
    "parquet": lambda: pq.write_table(pa.table(COLUMNS), "t.parquet") or ["t.parquet"],
    "npz": lambda: np.savez("t.npz", **COLUMNS) or "t.npz",
    "hdf5": hdf5,
    "Arrays": lambda: Arrays(COLUMNS, label="label"),
    "dict": lambda: COLUMNS,
    "arrow": lambda: pa.table(COLUMNS),
    "categories": lambda: pa.table(
        {n: pa.array(c).dictionary_encode() for n, c in COLUMNS.items()}
    ),
    "own": Parities,
}


@pytest.mark.parametrize("kind", TABLES)
def test_any_table_gives_labels(kind):
    pictures("in", PARITY)
    source = Images("in", labels=TABLES[kind]())
    assert [*source.schema] == ["name", "image", "label"]
    assert stored(pickle.loads(pickle.dumps(source))) == PARITY


def test_a_table_with_a_named_label_is_parsed_once(monkeypatch):
    reads, read = [], Csv._read
    monkeypatch.setattr(Csv, "_read", lambda *given: reads.append(1) or read(*given))
    assert stored(Images("in", labels=numbered("id,photo,y", PARITY), label="y")) == PARITY
    assert len(reads) == 1


@pytest.mark.parametrize("is_given", [False, True])
def test_each_split_has_metadata_of_its_own_with_lists_and_structs(is_given):
    expected, tables = {}, []
    for size, split in enumerate(["train", "validation"], 1):
        pictures(f"in/{split}", names := ["0.png", "more/0.png"])
        rows = [{"file_name": n, "text": split + n, "box": {"xs": [7] * size}} for n in names]
        tables.append(write(f"in/{split}/metadata.jsonl", *rows))
        expected |= {f"{split}/{n}": split + n for n in names}
    pictures("in/test", ["0.png"])
    source = Images("in", labels=tables if is_given else None)
    assert stored(source, "text", strict=True) == expected | {"test/0.png": None}
    assert [r["box.xs"].tolist() for r in rk.open("out")["validation"]] == [[7, 7]] * 2
    assert not left_out(source) and "label" not in source.schema


def test_metadata_never_describes_another_folder():
    pictures("in", ["train/0.png", "val/0.png", "val/1.png"])
    write("in/train/metadata.csv", "file_name,text", "0.png,a", "1.png,b")
    source = Images("in")
    assert stored(source, "text") == {"train/0.png": "a", "val/0.png": None, "val/1.png": None}
    assert "row 2: '1.png' has no file" in source._traits.account.warnings()[0]
    assert "no row" in source._traits.warnings[0]


def test_class_folders_keep_their_label_beside_metadata():
    pictures("in", names := ["cat/1.png", "cat/2.png", "dog/1.png"])
    write("in/metadata.csv", "file_name,label", *map(",".join, zip(names, "xyy", strict=True)))
    assert stored(source := Images("in")) == {name: name[:3] for name in names}
    assert stored(source, "metadata_label") == dict(zip(names, "xyy", strict=True))
    assert "--label folder or --label label" in source._traits.warnings[0]
    assert not Images("in", label="folder")._traits.warnings
    assert stored(Images("in", label="label")) == dict(zip(names, "xyy", strict=True))
    pictures("in", ["dog/2.png"])
    write("in/metadata.csv", "file_name,label", *(f"{n},z" for n in [*names, "dog/2.png"]))
    assert stored(Images("in"), update=True) == dict(
        zip([*names, "dog/2.png"], "xyyz", strict=True)
    )


def test_metadata_that_comes_later_does_not_stop_an_update():
    pictures("in", ["cat/1.png", "dog/1.png"])
    stored(Images("in"), split="train=1")
    pictures("in", ["dog/2.png"])
    write("in/metadata.csv", "file_name,age", "cat/1.png,1", "dog/1.png,2", "dog/2.png,3")
    assert stored(Images("in"), update=True)["dog/2.png"] == "dog"


def test_an_append_takes_the_label_of_any_table():
    for folder, grades in ("a", "xy"), ("b", "zx"):
        pictures(folder, names := [f"{folder}1.png", f"{folder}2.png"])
        rows = ({"f": n, "grade": g, "age": 3} for n, g in zip(names, grades, strict=True))
        write(f"{folder}.jsonl", *rows)
    stored(Images("a", labels="a.jsonl", label="grade"), split="train=1")
    found = stored(Images("b", labels="b.jsonl"), append=True)
    assert found == {"a1.png": "x", "a2.png": "y", "b1.png": "z", "b2.png": "x"}


def test_captions_are_read_on_request_and_inherited():
    pictures("in", ["1.png", "2.png", "3.png"])
    write("in/1.txt", "a café"), write("in/2.png.txt", "007")
    assert left_out(Images("in")) == {
        "that --captions would read as captions": ["in/1.txt", "in/2.png.txt"]
    }
    expected = {"1.png": "a café", "2.png": "007", "3.png": None}
    assert stored(Images("in", captions=True), "caption") == expected
    pictures("in", ["4.png"]), write("in/4.txt", "4")
    assert stored(Images("in"), "caption", update=True) == expected | {"4.png": "4"}
    pictures("bare", ["1.png"])
    with pytest.raises(rk.InputError, match="none has one"):
        Images("bare", captions=True)


@pytest.mark.parametrize(
    ("head", "row", "field"),
    [
        ("filename,label,patient", "{f},{c},p{n}", "patient"),
        ("patient;label;filename", "p{n};{c};{f}", "patient"),
        ("Scans of June\nwho\timage\tbreed", "p{n}\t{f}\t{c}", "who"),
        ("", "{f},{c},p{n}", "column_3"),
        ("", "p{n},{c},{f}", "column_1"),
        ("", "{f} {c} p{n}", "column_3"),
        ("", "{c} {f} p{n}", "column_3"),
        ("label,filename", "{c},{f}", None),
        ("photo,breed", "{f},{c}", None),
        ("", "{c},{f}", None),
    ],
)
def test_a_list_may_have_columns_in_any_order(head, row, field):
    pictures("in", PARITY)
    rows = (row.format(f=f, c=c, n=f[0]) for f, c in PARITY.items())
    source = Images(write("in/list.csv", head, *rows))
    assert stored(source, strict=True) == PARITY
    assert [*source.schema] == ["name", "image", "label", *filter(None, [field])]
    assert not field or stored(source, field) == {name: f"p{name[0]}" for name in PARITY}


@pytest.mark.parametrize(
    ("rests", "labels", "warns"),
    [
        (["3 17", "1 17", "3 18", "1 2"], ["3", "1", "3", "1"], False),
        (["sea lion 0.5", "cat 1.5"] * 2, ["sea lion", "cat"] * 2, False),
        (["sea lion", "great dane"] * 2, None, False),
        (["sea lion", "cat"] * 2, None, False),
        (["class 1", "class 2"] * 2, None, False),
        (["cat north", "cat south", "dog east", "dog east"], None, True),
        (["Boeing 737", "Airbus 320"] * 2, None, True),
    ],
)
def test_words_after_a_path_are_a_name_or_columns(rests, labels, warns):
    pictures("in", PARITY)
    source = Images(write("in/list.txt", *map(" ".join, zip(PARITY, rests, strict=True))))
    assert [stored(source)[name] for name in PARITY] == (labels or rests)
    assert ["--label column_2" in each for each in source._traits.warnings] == [True] * warns
    if warns:
        settled = Images("in/list.txt", label="column_2")
        assert str(stored(settled, "column_3")["3.png"]) == rests[0].split()[1]
        assert not settled._traits.warnings


def test_an_append_reads_a_list_as_the_first_was():
    pictures("in", PARITY)
    first = write("in/a.csv", "file,site,y,code", "1.png,s,a,A1", "2.png,s,b,B2")
    stored(Images(first, label="y"), split="train=1")
    later = Images(write("in/b.csv", "y,code,site,file", "c,401,t,3.png"))
    assert stored(later, append=True) == {"1.png": "a", "2.png": "b", "3.png": "c"}
    assert rk.open("out")["train"][-1]["code"] == "401"


def test_a_list_as_a_spreadsheet_saves_it_beside_folders_named_like_its_cells():
    pictures("in", ["image/cat/1.png", "image/dog/2.png", "cat/3.png"])
    rows = 'cat;image/cat/1.png;1,5;"two', 'lines"', "dog;image/dog/2.png;;"
    source = Images(write("in/l.csv", "sep=;", "label;image;size;text", *rows))
    assert sorted(stored(source).values()) == ["cat", "dog"]
    assert stored(source, "size") == {"image/cat/1.png": 1.5, "image/dog/2.png": None}
    assert stored(source, "text")["image/cat/1.png"] == "two\nlines"


@pytest.mark.parametrize("first", ["img7,cat", "gone,cat", "gone.png,cow"])
def test_a_first_line_for_a_missing_image_is_not_a_header(first):
    pictures("in", PARITY)
    with pytest.raises(rk.InputError, match="line 1"):
        stored(Images(write("in/l.csv", first, "1.png,cat", "2.png,dog")))


def test_a_row_with_more_cells_than_the_header_is_refused():
    pictures("in", PARITY)
    with pytest.raises(rk.InputError, match="line 3 has more cells"):
        stored(Images(write("in/l.csv", "file,label,n", "1.png,a,1", "2.png,a,b,2")))


def test_every_file_is_read_or_named():
    pictures("in", ["a/1.png", "a/2.png", "b/deep/3.png", "a/.4.png", "_temporary/0/5.png"])
    write("in/a/Thumbs.db"), write("in/notes.md")
    clutter = {
        "that a writer left behind": ["in/_temporary/0/5.png", "in/a/Thumbs.db"],
        "with a hidden name": ["in/a/.4.png"],
        "of another kind": ["in/notes.md"],
    }
    assert left_out(source := Images("in")) == clutter
    assert source._traits.account.used == {"file": 3}
    unlisted = {"that no list names": ["in/a/2.png", "in/b/deep/3.png"]}
    assert left_out(source := Images(write("in/l.txt", "a/1.png 0"))) == clutter | unlisted
    assert source._traits.account.used == {"file": 2}


def test_a_list_of_pairs_may_be_a_table():
    pictures("cover", PARITY), pictures("stego", PARITY), write("stego/log.txt")
    table = write("l.csv", "payload,camera,file", "0.4,x,1.png", "0.4,y,2.png", "0.2,x,3.png")
    source = Stego("cover", "stego", lists={"train": table})
    assert [*source.take(np.arange(3))["name"]] == ["1.png", "2.png", "3.png"]
    assert left_out(source) == {
        "of another kind": ["stego/log.txt"],
        "of the lists": ["payload", "camera"],
        "that no list names": ["cover/4.png", "stego/4.png"],
    }


def test_mnist_names_what_lies_beside_its_files():
    write("in/readme.md")
    Path("in/train-images-idx3-ubyte").write_bytes(b"\0\0\x08\x03" + b"\0\0\0\1" * 3 + b"\7")
    for name in "in/train-labels-idx1-ubyte", "in/train-labels-idx1-ubyte.gz":
        Path(name).write_bytes(b"\0\0\x08\x01\0\0\0\1\0")
    assert left_out(source := Mnist("in")) == {
        "of another kind": ["in/readme.md"],
        "of another copy or collection": ["in/train-labels-idx1-ubyte.gz"],
    }
    assert source._traits.account.used == {"file": 2}
    np.savez("m.npz", x_train=np.zeros((1, 2, 2), "u1"), y_train=[0], weights=[1])
    assert left_out(Mnist("m.npz")) == {"besides images and labels": ["m.npz: weights"]}
