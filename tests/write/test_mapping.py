"""`map`. Most tests run the function on threads, which give the same shards and start at once."""

import io
import logging
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import recordkit as rk
from recordkit.cli import main
from recordkit.dataset.dataset import contents_of
from recordkit.dataset.split import view_of
from recordkit.schema import notes_of
from recordkit.write.mapping import chunk_task
from recordkit.write.mapping.function import Function
from tests.detection_files import picture, write
from tests.oracles import every_kind, folder_bytes

HALVES = {"train": 0.5, "eval": 0.5}


@pytest.fixture
def convert(tmp_path):
    def run(source, function, name="out", **options):
        out = name if "://" in name else tmp_path / name
        return rk.convert(source, out, map=function, executor=threads, **options)

    with ThreadPoolExecutor(1) as threads:
        yield run


def numbers(count=40, start=0):
    n = np.arange(start, start + count)
    return {"n": n, "group": n // 4}


def values(dataset, name="n"):
    return {split: sorted(records[name].tolist()) for split, records in dataset.items()}


def shards(folder):
    return {name: data for name, data in folder_bytes(folder).items() if name != "recipe.json"}


def photos(folder, names="abcdef"):
    for number, name in enumerate(names):
        (folder / "xy"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, 255, (16 + number, 20, 3), np.uint8)
        Image.fromarray(pixels).save(folder / "xy"[number % 2] / f"{name}.jpg")
    return rk.sources.Images(folder)


def repeated(record):
    return [{"n": record["n"], "copy": copy} for copy in range(record["n"] % 3)]


@pytest.mark.parametrize(
    "options", [{}, {"group_by": "group"}, {"stratify": "group"}, {"limit": 30}]
)
def test_results_stay_in_the_split_of_their_input(convert, options):
    plain = values(convert(numbers(), None, "plain", split=HALVES, **options))
    mapped = convert(numbers(), repeated, split=HALVES, **options)
    assert values(mapped) == {s: [n for n in own for _ in range(n % 3)] for s, own in plain.items()}
    assert mapped["train"]["n"].tolist() != values(mapped)["train"]


def test_the_summary_counts_records_in_out_and_dropped(convert, caplog):
    with caplog.at_level(logging.INFO, "recordkit"):
        convert(numbers(), repeated, limit=30)
    for told in (
        "Read 30 rows",
        "10 records for which",
        "10 rows beyond",
        "Mapped 30 records to 30.",
    ):
        assert told in caplog.text


def test_fields_that_pass_through_keep_their_kinds_and_bytes(convert):
    options = {"shuffle": False, "split": "train=1"}
    plain, mapped = (
        convert(every_kind(40), f, n, **options) for f, n in [(None, "a"), (dict, "b")]
    )
    assert mapped.schema == plain.schema
    assert notes_of(mapped.schema) == notes_of(plain.schema)
    name = contents_of(plain).manifest.shards[0].name
    assert (mapped.path / name).read_bytes() == (plain.path / name).read_bytes()


def stored_images(dataset, name="image"):
    split = dataset["train"]
    files = view_of(split).columns(np.arange(len(split)), [name])[name]
    return dict(zip(split["name"], files, strict=True))


def test_only_an_image_that_changed_is_encoded_again(convert, tmp_path):
    def paint(record):
        if record["label"]:
            record["image"][0] = 7
        return record | {"label": int(record["label"])}

    dataset = convert(photos(tmp_path / "in"), paint, split="train=1")
    assert dataset.schema["label"].classes == ("x", "y")
    for name, file in stored_images(dataset).items():
        original = (tmp_path / "in" / name).read_bytes()
        expected = np.array(Image.open(io.BytesIO(original)))
        expected[0] = 7
        found = np.array(Image.open(io.BytesIO(file)))
        assert file == original if name[0] == "x" else np.abs(found - 1.0 * expected).max() < 4


def test_a_renamed_image_keeps_its_file(convert, tmp_path):
    def rename(record):
        return {"name": record["name"], "photo": record["image"]}

    files = stored_images(convert(photos(tmp_path / "in"), rename, split="train=1"), "photo")
    assert files == {name: (tmp_path / "in" / name).read_bytes() for name in files}


@pytest.mark.parametrize(
    ("change", "field"),
    [
        (lambda a: a[:8, :8], rk.Field("uint8", (8, 8, 3), encoding="image")),
        (lambda a: a[..., 0], rk.Field("uint8", (None, None, 1), encoding="image")),
        (lambda a: a[:8, :8] / np.float32(2), rk.Field("float32", (8, 8, 3), encoding="pixels")),
    ],
)
def test_a_changed_image_is_an_image(convert, tmp_path, change, field):
    source, options = photos(tmp_path / "in"), {"shuffle": False, "split": "train=1"}
    before = convert(source, None, "plain", **options)["train"]
    after = convert(source, lambda r: {"image": change(r["image"])}, **options)["train"]
    assert after.schema["image"] == field
    for old, new in zip(before, after, strict=True):
        assert np.array_equal(np.atleast_3d(change(old["image"])), new["image"])


def test_bits_that_change_in_some_records_become_numbers(convert):
    rows = [{"n": n, "x": [n % 2, 1, 0]} for n in range(6)]
    source = rk.sources.Records(rows, schema="n:int64,x:bits[3]")
    split = convert(source, lambda r: r | {"x": r["x"] * np.float32(1 + r["n"] % 2)}, split="a=1")[
        "a"
    ]
    assert {r["n"]: r["x"].tolist() for r in split} == {
        n: [2, 2, 0] if n % 2 else [0, 1, 0] for n in range(6)
    }


CHOICES = [
    1,
    2.5,
    True,
    None,
    np.nan,
    np.int8(3),
    "é",
    "",
    b"\0",
    [],
    [1],
    [1.5, 2],
    ["a"],
    [[1, 2]],
]


@pytest.mark.parametrize("seed", range(12))
def test_schema_and_skips_are_those_of_records(convert, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(chunk_task, "CHUNK_BYTES", chance.choice([1, 1500, 10**6]))
    monkeypatch.setattr("recordkit.write.mapping.inputs._MOST_ROWS", chance.choice([1, 3]))
    kinds = {name: [*chance.sample(CHOICES, 2), chance.choice([7, "b", [3]])] for name in "ab"}
    rows = [{name: chance.choice(each) for name, each in kinds.items()} for _ in range(48)]
    rows[chance.randrange(1, 48)].pop("a")
    options = {"shuffle": False, "split": "train=1", "on_error": "skip"}
    try:
        expected = convert(rk.sources.Records(rows), None, "plain", **options)
    except rk.InputError:
        with pytest.raises(rk.InputError, match="no type"):
            convert(numbers(48), lambda r: rows[r["n"]], **options)
        return
    found = convert(numbers(48), lambda r: rows[r["n"]], **options)
    assert found.schema == expected.schema
    assert repr([*found["train"]]) == repr([*expected["train"]])


def failing(record):
    return {"n": record["n"], "inverse": 1 / (int(record["n"]) - 17)}


def test_an_error_names_the_record_and_keeps_the_traceback(convert):
    with pytest.raises(rk.InputError, match=r"(?s)Record 17 .*in failing\n.*ZeroDivisionError"):
        convert(numbers(), failing)
    with pytest.raises(rk.InputError, match="With --strict"):
        convert(numbers(), failing, on_error="skip", strict=True)
    dataset = convert(numbers(), failing, on_error="skip")
    assert sum(map(len, dataset.values())) == 39
    assert contents_of(dataset).manifest.skipped == (
        "Record 17 of the source: map raised ZeroDivisionError: division by zero",
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda r: 3, "must be a dict of fields, a list of them, or None, not int"),
        (lambda r: {"x": object()}, "'x' holds object"),
        (lambda r: {"x": "a" if r["n"] == 30 else 1}, "Record 30 .* 'x' is text, not a number"),
        (lambda r: None, "map gave no records"),
        ("absent.py:f", "absent.py: cannot read it"),
        ("file.py", "takes FILE.py:FUNCTION"),
        (lambda r, file=sys.stdin, lock=logging._lock: r, "cannot be sent to other processes"),
    ],
)
def test_a_bad_function_is_refused_and_leaves_nothing(convert, tmp_path, function, message):
    with pytest.raises(rk.InputError, match=message):
        convert(numbers(), function, split="train=1")
    assert not [*tmp_path.glob("out/*")]


def counting(folder, factor=1):
    def function(record):
        if record["n"] == 30 and not (folder / "mended").exists():
            raise OSError("not yet")
        with open(folder / "calls", "a") as file:
            file.write(".")
        return {"n": record["n"] * factor}

    return function


@pytest.mark.parametrize("factor", [1, 2])
def test_resume_keeps_finished_chunks_of_the_same_function(convert, tmp_path, factor):
    with pytest.raises(rk.InputError, match="not yet"):
        convert(numbers(), counting(tmp_path), split="train=1")
    next(tmp_path.glob("out/.recordkit/map-*/0-*")).write_bytes(b"damaged")
    (tmp_path / "mended").touch()
    (tmp_path / "calls").unlink()
    dataset = convert(numbers(), counting(tmp_path, factor), split="train=1", resume=True)
    assert values(dataset) == {"train": [n * factor for n in range(40)]}
    calls = len((tmp_path / "calls").read_text())
    assert 4 <= calls <= 12 if factor == 1 else calls == 40


def test_resume_rebuilds_a_damaged_shard(convert, tmp_path):
    whole = shards(convert(numbers(), repeated).path)
    next(tmp_path.glob("out/train*.tfrecord")).write_bytes(b"")
    assert shards(convert(numbers(), repeated, resume=True).path) == whole


def test_compress_names_a_field_of_the_result_at_a_url(convert, tmp_path):
    url = f"memory://{tmp_path.name}/out"
    dataset = convert(numbers(), lambda r: {"x": np.full(50, r["n"])}, url, compress="x")
    assert dataset.schema["x"].compressed
    assert sorted(r["x"][-1] for split in dataset.values() for r in split) == [*range(40)]


def test_an_append_needs_the_function_and_keeps_groups_whole(convert):
    def twice(record):
        return [record, record]

    convert(numbers(42), twice, split=HALVES, group_by="group")
    with pytest.raises(rk.InputError, match="Give --map again"):
        convert(numbers(20, 42), None, append=True)
    found = values(convert(numbers(20, 42), twice, append=True))
    assert sorted(found["train"] + found["eval"]) == sorted([*range(62)] * 2)
    assert not {n // 4 for n in found["train"]} & {n // 4 for n in found["eval"]}


def test_an_append_is_refused_if_the_results_lack_the_group(convert):
    convert(numbers(), repeated, split=HALVES, group_by="group")
    with pytest.raises(rk.InputError, match="map did not pass that on"):
        convert(numbers(20, 40), repeated, append=True)


def test_an_update_maps_only_new_files(convert, tmp_path):
    def tiles(record):
        return [record | {"image": record["image"][at : at + 8, :8]} for at in (0, 8)]

    convert(photos(tmp_path / "in"), tiles, update=True, split="train=1")
    dataset = convert(photos(tmp_path / "in", "abcdefgh"), tiles, update=True)
    assert [name[2] for name in sorted(dataset["train"]["name"])] == [*"aacceeggbbddffhh"]


def test_a_dry_run_maps_a_few_records(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("n\n" + "\n".join(map(str, range(1000))))
    (tmp_path / "f.py").write_text(
        "def f(r):\n    print('called')\n    return {'twice': 2 * r['n']}"
    )
    with pytest.raises(SystemExit, match="0"):
        main(["convert", "csv", "in.csv", "-o", "out", "--map", "f.py:f", "--dry-run"])
    told = capsys.readouterr().out
    assert told.count("called") == 16 and "twice" in told
    assert not (tmp_path / "out").exists()


def test_a_fingerprint_follows_code_and_the_values_that_it_uses():
    def fingerprint(text, cell):
        exec(compile(text, cell, "exec"), names := {"__name__": "__main__"})
        return Function.of(names["f"]).fingerprint

    text = (
        "K = 1\nclass C:\n def m(s): return 2\ndef g(): return K\ndef f(r): return g(), C().m(), 3"
    )
    assert fingerprint(text, "a") == fingerprint("\n" + text, "b")
    assert len({fingerprint(text.replace(n, "9"), "a") for n in "0123"}) == 4


SCRIPT = """
import os, sys, threading, time
import numpy as np, recordkit as rk
WORDS = {"some", "words", "in", "a", "set"}
def function(record):
    if record["n"] == 30 and os.environ["DIE"]:
        os._exit(1)
    return [{"n": record["n"], "word": word} for word in sorted(WORDS)]
threading.Thread(target=time.sleep, args=[99], daemon=True).start()
rk.convert({"n": np.arange(40)}, "out", map=function, workers=int(sys.argv[1]), resume=True)
"""


@pytest.mark.slow
def test_a_script_with_no_guard_resumes_after_a_worker_died(convert, tmp_path):
    def run(workers, die="", script=SCRIPT):
        (tmp_path / "script.py").write_text(script)
        env = os.environ | {"DIE": die, "PYTHONHASHSEED": workers}
        command = [sys.executable, "script.py", workers]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=60)

    assert b"A worker died" in run("1", "yes").stderr
    assert b"is not the one" in run("1", script=SCRIPT.replace("some", "other")).stderr
    assert (done := run("2")).returncode == 0 and not done.stderr, done.stderr
    words = ["a", "in", "set", "some", "words"]
    convert({"n": np.arange(40)}, lambda r: [r | {"word": word} for word in words], "threads")
    assert shards(tmp_path / "out") == shards(tmp_path / "threads")


@pytest.mark.parametrize("rule", ["hash:group", "time:group"])
def test_a_rule_names_a_field_of_the_input_and_classes_one_of_the_result(convert, rule):
    def parity(record):
        return {"n": record["n"], "parity": ["even", "odd"][record["n"] % 2]}

    options = {"split": HALVES, "split_by": rule}
    plain = convert(numbers(), None, "plain", **options)
    mapped = convert(numbers(), parity, classes={"parity": ["odd", "even"]}, **options)
    assert values(mapped) == values(plain)
    assert all(r["parity"] == 1 - r["n"] % 2 for r in mapped["train"])
    if rule == "time:group":
        with pytest.raises(rk.InputError, match="map did not pass that on"):
            convert(numbers(20, 40), parity, append=True)
    else:
        plain = convert(numbers(20, 40), None, "plain", append=True)
        assert values(convert(numbers(20, 40), parity, append=True)) == values(plain)


def test_an_append_reads_a_table_whose_columns_the_function_replaces(convert, tmp_path):
    def lengths(record):
        return record | {"text": [len(word) for word in record["text"].split()], "n": 0.5}

    for name, rows in {"a": "1,to be,x\n2,or not to,y", "b": "3,that is,y"}.items():
        (tmp_path / f"{name}.csv").write_text(f"n,text,kind\n{rows}")
    convert(rk.sources.Csv(tmp_path / "a.csv", label="kind"), lengths, split="train=1")
    last = convert(rk.sources.Csv(tmp_path / "b.csv"), lengths, append=True)["train"][2]
    assert [np.asarray(value).tolist() for value in map(last.get, ["n", "text", "kind"])] == [
        0.5,
        [4, 2],
        1,
    ]


def test_dask_and_a_store_give_the_same_shards(convert, tmp_path, cluster, s3):
    (tmp_path / "f.py").write_text("def f(r):\n    return [r] * (r['n'] % 3)")
    function = f"{tmp_path}/f.py:f"
    rk.convert(numbers(), f"{s3.url}/out", map=function, scheduler=cluster.address)
    found = s3.content(f"{s3.url}/out")
    found.pop("recipe.json", None)
    assert found == shards(convert(numbers(), function).path)


def test_an_append_parses_a_column_as_the_first_conversion_did(tmp_path):
    def described(record):
        return {"code": f"{type(record['code']).__name__} {record['code']}"}

    for name, code in ("a.csv", 7), ("b.csv", 8):
        (tmp_path / name).write_text(f"code,other\n{code},x\n")
        with ThreadPoolExecutor(1) as pool:
            options = {"map": described, "append": code == 8, "executor": pool}
            dataset = rk.convert(rk.sources.Csv(tmp_path / name), tmp_path / "d", **options)
    assert [record["code"] for record in dataset["train"]] == ["int64 7", "int64 8"]


@pytest.mark.slow
def test_a_changed_file_of_functions_is_a_change(tmp_path):
    (tmp_path / "t.csv").write_text("v\n1\n")
    for factor, is_new in (2, True), (2, False), (3, True):
        (tmp_path / "f.py").write_text(
            f"def f(record):\n    return {{'v': record['v'] * {factor}}}\n"
        )
        options = {"map": f"{tmp_path}/f.py:f", "if_changed": True, "workers": 1}
        before = [file.stat().st_ino for file in tmp_path.glob("d/manifest.json")]
        dataset = rk.convert(rk.sources.Csv(tmp_path / "t.csv"), tmp_path / "d", **options)
        assert dataset["train"][0]["v"] == factor
        assert ([(tmp_path / "d/manifest.json").stat().st_ino] != before) == is_new


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_boxes_that_stay_while_their_image_shrinks_are_warned_of(tmp_path, convert, dtype):
    picture(tmp_path / "in/images/a.png", (40, 20))
    write(tmp_path / "in/labels/a.txt", "0 0.5 0.5 0.5 0.5")
    source, options = rk.sources.Yolo(tmp_path / "in"), {"split": "train=1", "strict": True}

    def shrink(record):
        return record | {"image": record["image"][::2, ::2].astype(dtype)}

    with pytest.raises(rk.InputError, match=r"In 1 record, map changed the size.*--shorter-side"):
        convert(source, shrink, **options)
    moved = convert(source, lambda r: shrink(r) | {"boxes": r["boxes"] / 2}, "moved", **options)
    assert moved["train"][0]["boxes"].tolist() == [[5, 2.5, 15, 7.5]]
    convert(source, lambda r: r | {"image": (r["image"] // 2).astype(dtype)}, "dark", **options)
