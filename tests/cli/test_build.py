"""`recordkit build`."""

import json
from pathlib import Path

import pytest

import recordkit as rk
from tests.oracles import folder_bytes, run_python

FILE = """
[defaults]
split = { train = 0.5, eval = 0.5 }
label = "kind"

[datasets.lost]
source = "csv"
inputs = ["none.csv"]
output = "built/lost"

[datasets.table]
source = "csv"
inputs = "a.csv"
column = { id = "int32" }
fields = ["id", "kind"]
shuffle = false
shard_size = "1MB"
output = "built/table"

[datasets.raw]
source = "binary"
inputs = ["a.csv"]
layout = "x:uint8"
output = "built/raw"
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p").mkdir()
    Path("p/a.csv").write_text("id,kind,z\n" + "".join(f"{n},{'ab'[n % 2]},0\n" for n in range(20)))
    Path("p/b.toml").write_text(FILE)


def test_one_failure_does_not_stop_the_others(cli):
    code, printed, errors = cli("build", "p/b.toml")
    rows = [line.split()[:2] for line in printed.splitlines()[1:]]
    assert rows == [["lost", "failed"], ["table", "converted"], ["raw", "converted"]]
    assert code == 1 and "error: lost: none.csv: no such file" in errors
    source = rk.sources.Csv("p/a.csv", label="kind", columns={"id": "int32"}, fields="id,kind")
    same = rk.convert(source, "same", split="train=.5,eval=.5", shuffle=False, shard_size="1MB")
    assert folder_bytes("p/built/table") == folder_bytes(same.path)
    code, printed, _ = cli("build", "p/b.toml", "table", "--json")
    found = {name: each["status"] for name, each in json.loads(printed)["datasets"].items()}
    assert (code, found) == (0, {"table": "unchanged"})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (FILE + "sead = 1", "Did you mean 'seed'"),
        (FILE + "label = 'x'", "[datasets.raw] has the unknown key 'label'"),
        (FILE + "append = true", "cannot have 'append'"),
        (FILE + "seed = 'x'", "not a valid integer"),
        (FILE + "strict = 'no'", "true or false"),
        (FILE + "[other]", "unknown key 'other'"),
        (FILE + "[datasets.x]\nsource = 'csv'\noutput = 'x'", "needs inputs"),
        (FILE + "[datasets.x]\noutput = 'x'", "needs a source"),
        (FILE.replace("label =", "lable ="), "[defaults] has the unknown key"),
        (FILE.replace("built/raw", "./built/table"), "both write to"),
        (FILE + "=", "not TOML"),
        ("", "no datasets"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_wrong_file_is_refused_before_anything_runs(cli, text, said):
    Path("p/b.toml").write_text(text)
    code, _, errors = cli("build", "p/b.toml")
    assert code == 2 and said in errors and not Path("p/built").exists()


def test_an_unknown_name_is_refused(cli):
    code, _, errors = cli("build", "p/b.toml", "table", "tabel")
    assert code == 2 and "no dataset 'tabel'" in errors and not Path("p/built").exists()


def test_new_class_numbers_and_types_are_told_and_so_are_changed_inputs(cli, tmp_path):
    (table := tmp_path / "t.csv").write_text("v,k\n1,b\n2,c\n")
    command = "convert", "csv", table, "--label", "k", "--if-changed", "-o", tmp_path / "d"
    assert cli(*command)[0] == 0
    assert cli("info", tmp_path / "d", "--command")[2] == ""
    table.write_text("v,k\n1,b\n2,c\n2.5,a\n")
    assert "may now make other records" in cli("info", tmp_path / "d", "--command")[2]
    code, _, errors = cli(*command, "--strict")
    assert (code, "were b, c, and are now a, b, c" in errors, "is now float" in errors) == (
        1,
        True,
        True,
    )
    assert rk.open(tmp_path / "d").schema["k"].classes == ("b", "c")


@pytest.mark.slow
def test_what_a_function_prints_does_not_spoil_the_json(tmp_path):
    (tmp_path / "t.csv").write_text("v\n1\n2\n")
    (tmp_path / "f.py").write_text("def f(record):\n    print('odd row')\n    return record\n")
    words = "-m", "recordkit", "convert", "csv", "t.csv", "--map", "f.py:f", "--json", "-o", "d"
    assert json.loads(run_python(*words, "--workers", 1, cwd=tmp_path))["status"] == "converted"
