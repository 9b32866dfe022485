import itertools
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import recordkit as rk
from recordkit.bench import compare
from recordkit.bench.advice import advice
from recordkit.bench.pipelines import INDEXED, LIMIT, LOADER, TUNED, Work
from recordkit.bench.trial import run_trial
from tests.oracles import every_kind, flip

QUICK = "--seconds", 0.002, "--batch-size", 4


@pytest.fixture(autouse=True)
def _brief(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(compare, "REPEATS", 1)
    monkeypatch.setattr("gc.collect", lambda: 0)  # With the frameworks loaded, each one is slow.


@pytest.fixture
def two(monkeypatch):
    """Two datasets, and no TensorFlow."""
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    for name in "ab":
        rk.convert({"x": np.zeros((20, 4, 4, 3), "u1"), "y": np.arange(20)}, name)


def figures(cli, *arguments):
    code, printed, errors = cli("bench", *arguments, *QUICK, "--json")
    assert code == 0, errors
    return json.loads(printed)


@pytest.mark.slow
def test_the_sweep_leaves_out_only_a_pipeline_that_gives_other_data(cli, monkeypatch):
    from recordkit.bench import peers, sweep

    name = "one record at a time"
    monkeypatch.setitem(peers.PIPELINES, name, lambda w: peers.PIPELINES[INDEXED](w).skip(1))
    monkeypatch.setattr(sweep, "UNPACKINGS", ["an 8-bit table"])
    rk.convert(every_kind(), "out")
    code, printed, errors = cli("bench", "out", *QUICK, "--json")
    assert (code, errors.count("Left out"), f"Left out {name}" in errors) == (0, 1, True), errors
    results = {r["pipeline"]: r for r in json.loads(printed)["results"]}
    assert results.keys() >= {LOADER, *peers.PIPELINES} - {name} and name not in results
    assert results[LOADER]["slowest_stage"] and not results[TUNED]["slowest_stage"]


@pytest.mark.slow
def test_datasets_threads_and_fields_are_crossed_and_drawn(cli, two):
    options = "--threads", "0,2", "--fields", "x,y", "--fields", "y", "--plot", "chart.svg"
    found = figures(cli, "a", "b", *options)
    rows = [(r["dataset"], r["fields"], r["threads"]) for r in found["results"]]
    assert rows == list(itertools.product("ab", [["x", "y"], ["y"]], [0, 2]))
    assert "b, fields y, 2 threads" in Path("chart.svg").read_text()
    assert "rk.profile" in found["advice"][-1]


@pytest.mark.syncs
def test_files_are_one_dataset_and_need_no_tensorflow(cli, two):
    found = figures(cli, *Path("a").glob("*.tfrecord"), "--cold")
    assert [r["pipeline"] for r in found["results"]].count(LOADER) == 1
    assert "TensorFlow did not load" in found["advice"][-2]


def test_a_transform_is_a_step_a_list_or_a_function(cli, two):
    Path("t.py").write_text(
        "import time\n"
        "def slow(record, rng):\n    time.sleep(0.002)\n    return record\n"
        "from recordkit import transforms as T\n"
        "step = T.RandomFlip()\nboth = [step, slow]\nnumber = 3\n"
    )
    Path("in/cat").mkdir(parents=True)
    for n in range(4):
        Image.new("RGB", (4, 4), n).save(f"in/cat/{n}.png")
    rk.convert(rk.sources.Images("in"), "c")
    for name in "slow", "both", "step":
        (row,) = figures(cli, "c", "--transform", f"t.py:{name}", "--threads", 0)["results"]
        assert (row["slowest_stage"] == "function") == (name != "step")
    for bad, cause in ("t.py", "FILE.py:NAME"), ("t.py:no", "'no'"), ("t.py:number", "transform"):
        code, _, errors = cli("bench", "c", "--transform", bad)
        assert code and cause in errors


@pytest.mark.parametrize(
    ("rows", "said", "unsaid"),
    [
        ([(INDEXED, 1038, 1), (LIMIT, 153, 1), (LOADER, 9, 1)], "too noisy", "fastest is"),
        ([(TUNED, 300, 1), (LIMIT, 153, 1), (LOADER, 9, 1)], "too noisy", "near"),
        ([(INDEXED, 140, 1), (LIMIT, 153, 2), (LOADER, 9, 1)], "too noisy", "near"),
        ([(INDEXED, 140, 1), (LIMIT, 153, 1), (LOADER, 9, 1)], "near", "noisy"),
        ([(LOADER, 100, 1), (LOADER, 250, 1)], "1 thread is 2.50x as fast as 0 threads", "noisy"),
        ([(LOADER, 100, 1.1), (LOADER, 105, 1.1)], "No clear winner", "as fast as"),
        ([(LOADER, 100, 3), (LOADER, 250, 1)], "too noisy", "fastest is"),
    ],
)
def test_advice_rests_only_on_figures_that_agree(numbered, rows, said, unsaid):
    results = [
        compare.Result(name, 4, rate, rate / by, rate * by, 1, 0, 0, 0, None, "a", n, *[None] * 3)
        for n, (name, rate, by) in enumerate(rows)
    ]
    text = " ".join(advice([Work("a", numbered(4), 4, True)], results, False))
    assert said in text and unsaid not in text


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_bench_names_the_damaged_shard(cli, numbered, compression):
    (file,) = numbered(200, compression=compression).files
    flip(file, 500)
    code, _, errors = cli("bench", file.rpartition("/")[0], "--seconds", 0.02, "--threads", 0)
    assert code == 1
    assert f"{file}: record" in errors


def test_a_cold_trial_counts_the_whole_block_that_it_waited_for():
    trial = run_trial(itertools.repeat({"x": [0] * 10}), 0, range(500, 9000))
    assert len(trial.batch_times) == 49


def test_a_warm_trial_ends_with_a_block():
    trial = run_trial(itertools.repeat({"x": [0]}), 0, ends=[2, 20, 40])
    assert len(trial.batch_times) == 19
