"""A conversion says what became of its input, and can be tried or made strict."""

import logging
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import recordkit as rk
from tests.oracles import folder_bytes


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "recordkit")


def part(name, *ids):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"id": ids}), name)


def ids_in(path="out"):
    return sorted(rk.concat(rk.open(path).values())["id"].tolist())


@pytest.mark.parametrize("path", ["in", "in/**/*.parquet"])
def test_leftovers_are_left_out_as_arrow_leaves_them_and_counted(cli, path):
    part("in/a/b/c/d/e/f/0.parquet", 1, 2), part("in/_temporary/0/0.parquet", 1, 2)
    Path("in/_SUCCESS").touch()
    status, printed, _ = cli("convert", "parquet", path, "-o", "out", "--strict")
    assert (status, ids_in()) == (0, pq.read_table("in")["id"].to_pylist())
    assert "Read 1 file" in printed and "that a writer left behind" in printed


def test_files_below_those_that_are_read_get_a_warning_whose_patterns_work(cli):
    part("my data/0.parquet", 1), part("my data/more/1.parquet", 2)
    _, _, said = cli("convert", "parquet", "my data", "-o", "out")
    assert "warning: Left out 1 file in folders below" in said and "more/1.parquet" in said
    words = shlex.split(said.partition("give ")[2])
    for pattern, ids in (words[0].rstrip("."), [1, 2]), (words[-2], [1]):
        assert cli("convert", "parquet", pattern, "-o", "out", "--overwrite", "--strict")[0] == 0
        assert ids_in() == ids


def test_a_table_beside_folders_of_other_files_is_quiet(cli):
    Path("in/images").mkdir(parents=True)
    Path("in/a.csv").write_text("id\n1\n"), Path("in/images/1.jpg").touch()
    status, printed, _ = cli("convert", "csv", "in", "-o", "out", "--strict")
    assert status == 0 and "Left out 1 file of another kind" in printed


@pytest.mark.parametrize(
    ("mark", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
@pytest.mark.parametrize("given", ["lake", "lake/t"])
def test_a_table_with_a_log_is_refused(mark, kind, given):
    part("lake/t/data/0.parquet", 1), part(f"lake/t/{mark}", 1)
    with pytest.raises(rk.InputError, match=f"lake/t is an? {kind} table"):
        rk.sources.Parquet(given)


def test_a_range_names_every_file_in_it():
    for number in 8, 9, 10, 12:
        part(f"p-{number:03d}.parquet", number)
    rk.convert(rk.sources.Parquet("p-{008..010}.parquet"), "out")
    assert ids_in() == [8, 9, 10]
    with pytest.raises(rk.InputError, match=r"p-011\.parquet: no such file"):
        rk.sources.Parquet("p-{008..012}.parquet")


def test_a_folder_of_datasets_is_not_one(cli):
    for name in "ab":
        rk.convert({"id": np.arange(9)}, f"all/{name}")
    for words in ["verify"], ["info"], ["convert", "tfrecord", "-o", "out"]:
        status, _, said = cli(*words, "all")
        assert status and "holds 2 datasets" in said


@pytest.mark.parametrize("how", [[], ["--append"], ["--overwrite"]])
@pytest.mark.parametrize("content", [b"id,w\n9,Ren\xe9e\n", b"id,w\n9,a\n8,b,c,d\n"])
def test_strict_leaves_nothing_new(cli, how, content):
    Path("a.csv").write_text("id,w\n1,a\n2,b\n"), Path("b.csv").write_bytes(content)
    if how:
        assert cli("convert", "csv", "a.csv", "-o", "out", "--strict")[0] == 0
    before = folder_bytes(".")
    words = "convert", "csv", "b.csv", "-o", "out", "--on-error", "skip", *how
    status, _, said = cli(*words, "--strict")
    assert status == 1 and "With --strict" in said
    assert folder_bytes(".") == before and Path("out").exists() == bool(how)
    assert "warning: " in cli(*words)[2]


def test_strict_refuses_a_repeat_and_a_changed_file():
    before = folder_bytes(rk.convert({"id": np.arange(9)}, "out").path)
    with pytest.raises(rk.InputError, match="version 1 added"):
        rk.convert({"id": np.arange(9)}, "out", append=True, strict=True)
    assert folder_bytes("out") == before
    Path("in").mkdir()
    Image.new("L", (4, 4)).save("in/1.png")
    rk.convert(rk.sources.Images("in"), "photos", update=True, strict=True)
    Image.new("L", (4, 4), 9).save("in/1.png")
    with pytest.raises(rk.InputError, match="changed since"):
        rk.convert(rk.sources.Images("in"), "photos", update=True, strict=True)


@pytest.mark.parametrize("how", [[], ["--append"]])
def test_a_dry_run_shows_the_real_result_and_writes_nothing(cli, how):
    part("in/train.parquet", *range(100, 120)), part("in/test.parquet", 7, 8, 9)
    if how:
        rk.convert({"train": {"id": [0]}, "test": {"id": [1]}}, "out")
    words, before = (
        ("convert", "parquet", "in", "-o", "out", "--limit", 10, *how),
        folder_bytes("."),
    )
    status, printed, _ = cli(*words, "--dry-run")
    assert (status, folder_bytes("."), Path("out").exists()) == (0, before, bool(how))
    cli(*words)
    first = rk.open("out")["train"][len(how)]["id"]
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert {"train 10 1", "test 3 1"} <= {*lines} and "train from train.parquet" in printed
    assert lines[lines.index("train[0]") + 1] == f"id {first}"


def test_a_file_that_was_downloaded_twice_is_pointed_out():
    part("in/rows.parquet", 1, 2), part("in/rows (1).parquet", 3, 4)
    rk.convert(rk.sources.Parquet("in"), "parts", strict=True)
    part("in/rows (1).parquet", 1, 2)
    with pytest.raises(rk.InputError, match="copies of one file"):
        rk.convert(rk.sources.Parquet("in"), "out", strict=True)


@pytest.mark.parametrize("count", [200, 20_000])
def test_pooled_folds_overlap_although_train_repeats(count):
    x = np.random.default_rng(0).random((count, 3))
    with pytest.raises(rk.InputError, match="records of val are also in train"):
        rk.convert({"train": {"x": np.tile(x, (4, 1))}, "val": {"x": x}}, "out", strict=True)
