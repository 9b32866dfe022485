import multiprocessing
import tracemalloc
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit.write.scatter import sorted_files, stages
from tests.oracles import every_kind, everything, flip, folder_bytes, run_python

ARRAYS = {"id": np.arange(50)}


def slow_to_seek(source):
    source._traits = replace(source._traits, slow_to_seek=True)


def test_processes_write_the_same_bytes_as_threads(new_folder):
    arrays = {"x": np.random.default_rng(0).random((500, 9))}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        apart = rk.convert(arrays, new_folder(), shards=5, compression="gzip", executor=pool)
    here = rk.convert(arrays, new_folder(), shards=5, compression="gzip", workers=1)
    assert folder_bytes(apart.path) == folder_bytes(here.path)


def test_processes_resume_a_finished_dataset_and_leave_it_as_it_is(tmp_path):
    before = folder_bytes(rk.convert(ARRAYS, tmp_path).path)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        rk.convert(ARRAYS, tmp_path, resume=True, executor=pool)
    assert folder_bytes(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"stratify": "kind"}, {"group_by": "text"}, {"limit": 77}])
@pytest.mark.parametrize("most_runs", [3, 256])
def test_the_scatter_stage_writes_the_same_bytes(new_folder, monkeypatch, options, most_runs):
    monkeypatch.setattr(stages, "RUN_BYTES", 8_000)
    monkeypatch.setattr(stages, "MOST_RUNS", most_runs)
    source = every_kind(300)
    source.columns["kind"][[5, 50]] = 9
    source.columns["__has_kind__"][[5, 50]] = True
    direct = rk.convert(source, new_folder(), shards=4, on_error="skip", **options)
    slow_to_seek(source)
    scattered = rk.convert(source, new_folder(), shards=4, on_error="skip", **options)
    assert folder_bytes(scattered.path) == folder_bytes(direct.path)
    assert sum(map(len, direct.values())) == options.get("limit", 300) - 2


@pytest.mark.slow
@settings(max_examples=30)
@given(st.integers(1, 9000), st.integers(10, 400), st.integers(2, 9), st.integers(1, 7))
def test_any_number_of_passes_gives_the_direct_bytes(new_folder, count, parts, most_runs, shards):
    source = rk.sources.Arrays({"id": np.arange(count)})
    direct = rk.convert(source, new_folder(), shards=shards)
    slow_to_seek(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "RUN_BYTES", 1000 * count // parts)
        patch.setattr(stages, "MOST_RUNS", most_runs)
        scattered = rk.convert(source, new_folder(), shards=shards)
    assert folder_bytes(scattered.path) == folder_bytes(direct.path)


@pytest.mark.parametrize("offset", [8 * sorted_files.CELLS, -1, -30, -34, -40, -44])
def test_a_damaged_run_is_never_used(tmp_path, monkeypatch, offset):
    def write_and_damage(path, *rest):
        sorted_files.write_run(path, *rest)
        flip(path, offset % path.stat().st_size)

    monkeypatch.setattr(stages, "write_run", write_and_damage)
    source = rk.sources.Arrays({"x": np.zeros((99, 9), "u1")})
    slow_to_seek(source)
    with pytest.raises(rk.RecordkitError, match="temporary file"):
        rk.convert(source, tmp_path)


def test_a_gzip_shard_is_one_member(tmp_path):
    (file,) = rk.convert(ARRAYS, tmp_path, compression="gzip")["train"].files
    stream = zlib.decompressobj(31)
    stream.decompress(Path(file).read_bytes())
    assert file.endswith("train-00000-of-00001.tfrecord.gz")
    assert stream.eof
    assert not stream.unused_data


def test_shard_size_is_an_upper_bound(tmp_path):
    dataset = rk.convert({"x": np.zeros((1000, 100), "u1")}, tmp_path, shard_size="10kB")
    assert all(6_000 < file.stat().st_size <= 10_000 for file in tmp_path.glob("*.tfrecord"))
    assert len(dataset["eval"].files) == 2


def test_a_folder_with_anything_in_it_is_refused_and_overwrite_removes_only_ours(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(rk.InputError, match=r"not empty.*notes.txt"):
        rk.convert(ARRAYS, tmp_path)
    rk.convert(ARRAYS, tmp_path, shards=3, overwrite=True)
    (tmp_path / "other-00000-of-00001.tfrecord").write_text("mine too")
    rk.convert(ARRAYS, tmp_path, split="only=1", overwrite=True)
    assert sorted(path.name for path in tmp_path.glob("*.t*")) == [
        "notes.txt",
        "only-00000-of-00001.tfrecord",
        "other-00000-of-00001.tfrecord",
    ]
    with pytest.raises(rk.InputError, match="no manifest of ours lists"):
        rk.convert(ARRAYS, tmp_path, split="other=1", overwrite=True)


def test_overwrite_spares_the_manifest_of_another_program(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my app"}')
    with pytest.raises(rk.InputError, match=r"manifest\.json"):
        rk.convert(ARRAYS, tmp_path, overwrite=True)
    assert folder_bytes(tmp_path) == {"manifest.json": b'{"name": "my app"}'}


def test_a_dataset_can_be_moved(tmp_path):
    rk.convert(ARRAYS, tmp_path / "a", split="train=1", shuffle=False)
    (tmp_path / "a").rename(tmp_path / "b [1] é")
    assert everything(rk.open(tmp_path / "b [1] é")["train"])["id"].tolist() == list(range(50))


def test_memory_is_flat_as_the_source_grows(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "RUN_BYTES", 2_000_000)

    def peak(megabytes):
        np.save(tmp_path / "x.npy", np.zeros((megabytes * 1000, 1000), "u1"))
        tracemalloc.start()
        source = rk.sources.Arrays(tmp_path / "x.npy")
        rk.convert(source, tmp_path / "out", shards=1, workers=1, overwrite=True)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(80) < peak(8) + 16_000_000


@pytest.mark.slow
def test_conversion_and_help_load_no_framework(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(9))
    script = """
import atexit, sys
from recordkit.cli import main
atexit.register(lambda: print(sorted({"tensorflow", "keras", "torch"} & sys.modules.keys())))
main(sys.argv[1:])
"""
    for arguments in ["--help"], ["convert", "arrays", "x.npy", "-o", "out"], ["verify", "out"]:
        assert run_python("-c", script, *arguments, cwd=tmp_path).endswith("[]\n")
