import json

import numpy as np
import pytest

import recordkit as rk
from tests.oracles import every_kind, flip


@pytest.fixture
def out(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.arange(60, dtype="f4").reshape(20, 3))
    np.savez("more.npz", y=np.arange(20) % 2, grid=np.eye(20))
    arguments = "convert arrays features=x.npy more.npz --label y --bits grid --no-shuffle -o out"
    code, printed, errors = cli(*arguments.split())
    assert (code, errors) == (0, "")
    assert "Next: recordkit" in printed
    return tmp_path / "out"


def test_info_and_head(cli, out):
    info = json.loads(cli("info", out, "--json")[1])
    assert info["schema"]["grid"] == {"dtype": "bits", "shape": [20], "encoding": "packed"}
    size = (out / "eval-00000-of-00001.tfrecord").stat().st_size
    assert info["splits"]["eval"] == {"records": 2, "shards": 1, "bytes": size}
    assert "2 classes: 0, 1" in cli("info", out)[1]
    (record,) = json.loads(cli("head", out, "--json", "-n", 1, "--split", "eval")[1])
    assert record == {"features": [54, 55, 56], "y": 0, "grid": np.eye(20)[18].tolist()}
    assert "[3.0, 4.0, 5.0]" in cli("head", out)[1]


def test_head_shows_every_kind_of_field_as_harmless_text(cli, tmp_path):
    source = every_kind(9)
    source.columns["text"][:] = "\x1b[2Jgone"
    rk.convert(source, tmp_path)
    code, printed, _ = cli("head", tmp_path, "-n", 8)
    assert code == 0
    assert r"\x1b[2Jgone" in printed
    assert "(missing)" in printed
    assert len(json.loads(cli("head", tmp_path, "--json")[1])) == 3


def test_verify_exits_with_1_and_names_the_record(cli, out):
    assert cli("verify", out)[:2] == (0, "No faults in 20 records and 2 shards.\n")
    flip(out / "eval-00000-of-00001.tfrecord", 30)
    code, printed, _ = cli("verify", out)
    assert code == 1
    assert printed.startswith("eval-00000-of-00001.tfrecord: record 0 at offset 0: its content")


def test_repair_lists_each_loss_once_and_gives_a_total(cli, out):
    flip(out / "train-00000-of-00001.tfrecord", 30)
    (out / "eval-00000-of-00001.tfrecord").unlink()
    code, printed, errors = cli("repair", out, "-o", "saved")
    assert (code, (printed + errors).count("record 0 at offset 0")) == (0, 1)
    assert "Saved 17 records of 20." in errors
    assert "No record of 'eval' is intact" in errors
    flip(out / "manifest.json", 300)
    assert "Saved 17 records" in cli("repair", out, "-o", "again")[2]


@pytest.mark.parametrize(
    ("command", "code", "cause"),
    [
        ("convert arrays x.npy -o out", 2, "--overwrite"),
        ("convert arrays x.npy -o x.npy", 2, "is a file"),
        ("convert arrays x.npy -o new --split a=0.5", 2, "sum to 0.5"),
        ("convert arrays x.npy -o new --shards 0", 2, "1 or more"),
        ("convert arrays x.npy -o new --shard-size big", 2, "128MB"),
        ("convert arrays x.npy -o new --stratify x", 2, "not a single value"),
        ("convert arrays x.npy x.npy -o new", 2, "Two arrays"),
        ("convert arrays x.npy", 2, "--output"),
        ("convert binary x.npy --layout a:int8[7] -o new", 1, "left over"),
        ("convert mnist . -o new", 1, "no IDX files"),
        ("convert arrays nope.npy -o new", 1, "nope.npy"),
        ("info nope", 1, "no such"),
        ("head out --split nope", 2, "train, eval"),
    ],
)
def test_errors_are_messages_with_exit_codes(cli, out, command, code, cause):
    found, printed, errors = cli(*command.split())
    assert (found, printed) == (code, "")
    assert cause in errors
    assert not (out.parent / "new").exists()
