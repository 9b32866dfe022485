"""Recipes, --if-changed and --json."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import recordkit as rk
from recordkit.cli.words import for_shell
from recordkit.write.recipe import Recording
from tests.oracles import folder_bytes

CSV = "convert", "csv", "raw", "-o", "out"


def write_table(path, start=0):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("id,kind\n" + "".join(f"{start + n},{'ab'[n % 2]}\n" for n in range(20)))


def write_image(path, shade=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (6, 6), shade).save(path)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("raw/a.csv")


@pytest.fixture
def status(cli):
    def run(*words):
        code, printed, errors = cli(*words, "--if-changed", "--json")
        assert code == 0, errors
        return json.loads(printed)["status"]

    return run


def replay(cli, monkeypatch):
    code, printed, errors = cli("info", "out", "--command")
    assert code == 0, errors
    out, expected = Path("out").absolute(), folder_bytes("out")
    shutil.rmtree(out)
    with monkeypatch.context() as patch:
        patch.chdir("/")
        for line in printed.splitlines():
            assert cli(*shlex.split(line)[1:])[0] == 0, line
    assert folder_bytes(out) == expected


def test_each_version_has_its_recipe_and_its_command(cli, monkeypatch):
    write_table("it's $(more).csv", 50)
    options = {"label": "kind", "rename": {"id": "a, b"}, "columns": {"id": "int32"}}
    rk.convert(rk.sources.Csv("raw", **options), "out", split={"train": 0.5, "z": 0.5}, seed=3)
    more = "it's $(more).csv", "--rename", "id=a, b", "--append", "--no-shuffle"
    assert cli("convert", "csv", *more, "-o", "out")[0] == 0
    first, second = rk.open("out").recipe.values()
    assert (first["source"], first["inputs"]) == ("csv", [os.path.abspath("raw")])
    assert first["source_options"] == options and first["release"] == rk.__version__
    assert (first["options"]["seed"], second["options"]["append"]) == (3, True)
    assert rk.open("out", version=1).recipe == {1: first}
    replay(cli, monkeypatch)


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"train": rk.sources.Csv("raw/a.csv"), "test": rk.sources.Csv("b.csv")},
        lambda: {"x": "x.npy"},
        lambda: rk.sources.Images("p", crop=(4, 2), background=(1, 2, 3)),
        lambda: rk.sources.Images("p/c", labels=rk.sources.Csv("l.csv", delimiter=";"), label="y"),
        lambda: rk.sources.Stego("p/c", ["p/s"], names=["hugo"]),
        lambda: rk.sources.Binary("x.npy", layout=rk.Schema.parse("x:int64"), header_bytes=128),
    ],
)
def test_python_arguments_become_flags(make, cli, monkeypatch):
    write_table("b.csv", 50)
    np.save("x.npy", np.arange(20))
    for n in range(4):
        write_image(f"p/c/{n}.png", n)
        write_image(f"p/s/{n}.png", n + 1)
    Path("l.csv").write_text("file;y\n" + "".join(f"{n}.png;{n % 2}\n" for n in range(4)))
    rk.convert(make(), "out")
    replay(cli, monkeypatch)


def test_a_shell_reads_back_any_word():
    words = ["", "a b", "it's", "$(x) `y` \\ * ~ !", "a\nb\t", "\x1b[2J\r", "é\udcff"]
    line = " ".join(map(for_shell, words))
    found = subprocess.run(["sh", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True)
    assert "\x1b" not in line and found.stdout.split(b"\0")[:-1] == [*map(os.fsencode, words)]


def test_no_secret_is_recorded():
    options = {"output": "https://secret@127.0.0.1/out?x=secret", "scheduler": "tcp://secret:1"}
    options |= {"if_changed": False, "map": None, "other": sys.modules[__name__]}
    entry = Recording({"x": "zip://x.npy::https://127.0.0.1/a.zip?auth=secret"}, options).entry
    assert "secret" not in json.dumps(entry) and entry["urls_cut"]
    assert entry["inputs"] == ["x=zip://x.npy::https://127.0.0.1/a.zip"]
    assert entry["python_objects"] == {"other": "a Python module"}


def test_a_recipe_is_believed_only_beside_its_manifest(cli):
    cli(*CSV)
    kept = Path("out/recipe.json").read_bytes()
    cli(*CSV, "--append")
    Path("out/recipe.json").write_bytes(kept)  # As after an older release's append.
    assert [*rk.open("out").recipe] == [1]
    assert "Version 2" in cli("info", "out", "--command")[2]
    cli(*CSV, "--overwrite", "--seed", 1)
    for content in kept, kept[:50], b"", b'{"format": "recordkit recipe", "versions": [1]}':
        Path("out/recipe.json").write_bytes(content)
        assert rk.open("out").recipe == {} and rk.verify("out") == []
    rk.convert({"x": np.arange(9)}, "copy")
    assert rk.repair("out", "copy", overwrite=True).recipe == {}
    assert not Path("copy/recipe.json").exists()


def test_a_users_own_recipe_file_stays(cli):
    cli(*CSV)
    Path("out/recipe.json").write_text('{"flour": 1}')
    code, _, errors = cli(*CSV, "--overwrite")
    assert (code, Path("out/recipe.json").read_text()) == (0, '{"flour": 1}')
    assert "no recipe is kept" in errors


def edit_in_disguise():
    before = os.stat("raw/a.csv")
    Path("raw/a.csv").write_text(Path("raw/a.csv").read_text().replace("1,b", "1,a"))
    os.utime("raw/a.csv", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        edit_in_disguise,
        lambda: write_table("raw/c.csv", 99),
        lambda: os.remove("raw/b.csv"),
        lambda: os.remove(next(Path("out").glob("eval*.tfrecord"))),
        lambda: os.truncate(next(Path("out").glob("train*.tfrecord")), 9),
        lambda: os.truncate("out/features.json", 9),
        lambda: os.truncate("out/manifest.json", 99),
        lambda: os.remove("out/recipe.json"),
    ],
)
def test_if_changed_notices(change, status, cli):
    write_table("raw/b.csv", 50)
    assert [status(*CSV), status(*CSV)] == ["converted", "unchanged"]
    change()
    assert [status(*CSV), status(*CSV, "--workers", 1)] == ["converted", "unchanged"]
    assert folder_bytes("out") == folder_bytes(rk.convert(rk.sources.Csv("raw"), "fresh").path)
    assert [status(*CSV, "--seed", 1), status(*CSV, "--seed", 1, "--drop", "id")] == [
        "converted"
    ] * 2


def test_nothing_is_opened_if_nothing_has_changed(status, monkeypatch):
    for n in range(4):
        write_image(f"p/{n % 2}/{n}.png", n)
    commands = CSV, ("convert", "images", "p", "-o", "p/out")
    assert [status(*words) for words in commands] == ["converted"] * 2
    for kind in rk.sources.Csv, rk.sources.Images:
        monkeypatch.delattr(kind, "_open")
    assert [status(*words) for words in commands] == ["unchanged"] * 2


@pytest.mark.parametrize("words", [("images", "list.txt"), ("parquet", "t.parquet")])
def test_files_that_a_table_names_are_watched(words, status):
    for n in range(4):
        write_image(f"far/{n}.png", n)
    Path("list.txt").write_text("".join(f"far/{n}.png {n % 2}\n" for n in range(4)))
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    cells = pa.array([{"path": f"far/{n}.png"} for n in range(4)], kind)
    notes = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})}
    pq.write_table(pa.table({"image": cells}, metadata=notes), "t.parquet")
    words = "convert", *words, "-o", "out"
    assert [status(*words), status(*words)] == ["converted", "unchanged"]
    write_image("far/2.png", 99)
    assert status(*words) == "converted"


def test_a_source_that_is_older_than_its_files_is_opened_again():
    source = rk.sources.Csv("raw")
    rk.convert(source, "out", if_changed=True)
    write_table("raw/b.csv", 50)
    assert sum(map(len, rk.convert(source, "out", if_changed=True).values())) == 40


def test_arrays_in_memory_are_compared_by_content():
    def written(values):
        rk.convert({"x": values}, "out", if_changed=True)
        return os.stat("out/manifest.json").st_ino

    assert written(np.arange(9)) == written(np.arange(9)) != written(np.arange(9) + 1)


def test_appended_versions_are_never_dropped(cli, status):
    write_table("more.csv", 50)
    cli(*CSV)
    cli("convert", "csv", "more.csv", "-o", "out", "--append")
    before = folder_bytes("out")
    assert status(*CSV) == "unchanged"
    write_table("raw/a.csv", 7)
    code, _, errors = cli(*CSV, "--if-changed")
    assert (code, folder_bytes("out")) == (1, before) and "would drop what was appended" in errors
    assert cli(*CSV, "--if-changed", "--append")[0] == 2


@pytest.mark.slow
def test_a_map_file_is_watched_and_never_run_from_a_recipe(cli, status, monkeypatch):
    def write_map(result):
        Path("f.py").write_text(f"def f(record):\n    return {{'x': {result}}}\n")

    words = *CSV, "--map", "f.py:f", "--workers", 1
    write_map("record['id']")
    assert [status(*words), status(*words)] == ["converted", "unchanged"]
    write_map("1 // 0")
    assert cli(*words, "--if-changed")[0] == 1
    write_map("record['id'] + 100")
    assert status(*words) == "converted" and rk.open("out")["train"]["x"].min() >= 100
    replay(cli, monkeypatch)
    code, _, errors = cli(*CSV, "--append")
    assert code == 2 and "--map" in errors
    write_map("1 // 0")
    assert cli(*words, "--if-changed")[0] == 1 and status(*CSV) == "converted"
    made = rk.convert(rk.sources.Csv("raw"), "out", map=lambda r: r, if_changed=True, workers=1)
    assert made.recipe[1]["fingerprint"] is None
    assert "its map was a Python function" in cli("info", "out", "--command")[2]


def test_json_has_the_account_and_the_warnings(cli):
    write_table("raw/deeper/b.csv")
    code, printed, _ = cli(*CSV, "--drop", "kind", "--json")
    summary = json.loads(printed)
    assert (code, summary["account"]["used"]) == (0, {"file": 1, "row": 20, "column": 1})
    assert ["kind"] in [each["names"] for each in summary["account"]["left_out"]]
    assert "b.csv" in summary["warnings"][0] and summary["splits"]["eval"]["records"] == 2


@pytest.mark.slow
def test_urls_have_recipes_and_are_never_replaced(cli, status, s3):
    raw = s3.put("raw", "raw")
    there, back = (("convert", "csv", raw, "-o", out) for out in (f"{s3.url}/out", "out"))
    assert [status(*w) for w in (there, there, back, back)] == [
        "converted",
        "unchanged",
    ] * 2
    assert cli("info", there[-1], "--command")[1].split() == ["recordkit", *there]
    write_table("raw/b.csv", 50)
    s3.put("raw", "raw")
    assert status(*back) == "converted"
    assert "cannot be replaced safely" in cli(*there, "--if-changed")[2]
    assert cli("convert", "csv", "raw/b.csv", "-o", there[-1], "--append")[0] == 0
    assert [*rk.open(there[-1]).recipe] == [1, 2]
