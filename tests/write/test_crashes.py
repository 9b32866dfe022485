import errno
import itertools
import multiprocessing
import os
import shutil
import signal
import subprocess
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import recordkit as rk
from tests.oracles import Columns, every_kind, everything, flip, folder_bytes, run_python

OLD, NEW = {"id": np.arange(30)}, {"id": np.arange(30) + 100}


class Hooked(Columns):
    """Calls `hook` with the number of each read."""

    def __init__(self, hook):
        super().__init__({"id": rk.Field("int64")}, NEW)
        self.hook, self.reads = hook, 0

    def take(self, rows):
        self.reads += 1
        self.hook(self.reads)
        return super().take(rows)


def interrupt_the_third(number):
    if number == 3:
        signal.raise_signal(signal.SIGINT)
        raise OSError(errno.EIO, "the read was cut short")


def die(number):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_fault_at_each_step_leaves_the_old_or_the_new_and_resumes(
    new_folder, monkeypatch, overwrite
):
    old = rk.convert(OLD, new_folder(), shards=3).path
    expected = folder_bytes(rk.convert(NEW, new_folder(), shards=2).path)
    for step in itertools.count():
        out, calls = new_folder() / "out", itertools.count()
        if overwrite:
            shutil.copytree(old, out)

        def failing(real, calls=calls, step=step):
            def call(*arguments, **options):
                if next(calls) >= step:  # From then on, as if the process were gone.
                    raise OSError(errno.ENOSPC, "No space left on device")
                return real(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in "replace", "unlink", "fsync", "rmdir":
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                rk.convert(NEW, out, shards=2, workers=1, overwrite=overwrite)
                break
            except rk.RecordkitError as error:
                assert "--resume" in str(error)
        try:
            found = sorted(
                np.concatenate([everything(split)["id"] for split in rk.open(out).values()])
            )
            assert found in (OLD["id"].tolist(), NEW["id"].tolist())
            assert rk.verify(out) == []
        except rk.DamagedDatasetError as error:
            assert "--resume" in str(error)
        begun = step > 0 or not overwrite
        rk.convert(NEW, out, shards=2, resume=begun, overwrite=not begun)
        assert folder_bytes(out) == expected
    assert step > 25


def test_after_ctrl_c_only_unfinished_shards_are_redone_and_changes_are_refused(tmp_path):
    options = {"split": "train=1", "shards": 6, "workers": 1}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
    with pytest.raises(KeyboardInterrupt):
        rk.convert(Hooked(interrupt_the_third), tmp_path, **options)
    with pytest.raises(rk.DamagedDatasetError, match=r"unfinished.*--resume"):
        rk.open(tmp_path)
    source = Hooked(lambda _: None)
    for other, changes, cause in [
        (source, {}, "Pass --resume"),
        (source, {"resume": True, "seed": 1}, "seed 0, not 1"),
        (OLD, {"resume": True}, "source has changed"),
    ]:
        with pytest.raises(rk.InputError, match=cause):
            rk.convert(other, tmp_path, **options | changes)
    rk.convert(source, tmp_path, resume=True, **options)
    assert source.reads in (3, 4)  # The next task may have begun as Ctrl-C came.
    assert rk.verify(tmp_path) == []


def test_resume_rebuilds_just_the_damaged_files_of_a_finished_dataset(tmp_path):
    rk.convert(every_kind(), tmp_path, shards=3, resume=True)
    whole, inodes = (
        folder_bytes(tmp_path),
        {path: path.stat().st_ino for path in tmp_path.iterdir()},
    )
    broken = [tmp_path / "train-00001-of-00003.tfrecord", tmp_path / "eval-00000-of-00001.index"]
    flip(broken[0], 99)
    broken[1].unlink()
    with pytest.raises(rk.InputError, match="source has changed"):
        rk.convert(every_kind(seed=1), tmp_path, shards=3, resume=True)
    rk.convert(every_kind(), tmp_path, shards=3, resume=True)
    assert folder_bytes(tmp_path) == whole
    assert all(path.stat().st_ino == inode for path, inode in inodes.items() if path not in broken)


def test_a_reader_of_a_replaced_dataset_gets_old_data_or_an_error(tmp_path):
    options = {"split": "train=1", "shards": 2, "shuffle": False}
    split = rk.convert(OLD, tmp_path, **options)["train"]
    split[0]
    rk.convert(
        {"id": np.where(OLD["id"] % 15 == 5, -1, OLD["id"])}, tmp_path, overwrite=True, **options
    )
    assert split[5]["id"] == 5
    with pytest.raises(rk.DamagedDatasetError, match="dataset was replaced"):
        split[20]


def test_an_output_that_would_destroy_its_input_is_refused(tmp_path):
    before = folder_bytes(rk.convert(OLD, tmp_path / "a").path)
    (tmp_path / "link").symlink_to(tmp_path / "a")
    with pytest.raises(rk.InputError, match="destroy the input"):
        rk.convert(rk.sources.TFRecord(tmp_path / "a"), tmp_path / "link", overwrite=True)
    with pytest.raises(rk.InputError, match="never touches"):
        rk.repair(tmp_path / "a", tmp_path / "link", overwrite=True)
    assert folder_bytes(tmp_path / "a") == before


def test_the_second_of_two_conversions_is_refused(tmp_path):
    def intrude(number):
        with pytest.raises(rk.RecordkitError, match="Another conversion"):
            rk.convert(OLD, tmp_path, overwrite=True)

    assert everything(rk.convert(Hooked(intrude), tmp_path)["train"])["id"].min() >= 100


@pytest.mark.parametrize("change", ["shrink", "rewrite", "remove"])
def test_a_source_that_changes_is_a_clear_error_even_when_skipping(tmp_path, change):
    np.save(path := tmp_path / "x.npy", np.zeros((50, 5000), "f4"))
    source = rk.sources.Arrays(path)
    {
        "shrink": lambda: os.truncate(path, 999),
        "rewrite": lambda: os.utime(path, (1, 1)),
        "remove": path.unlink,
    }[change]()
    with pytest.raises(rk.InputError, match=r"x\.npy changed"):
        rk.convert(source, tmp_path / "out", on_error="skip")


def test_a_worker_that_dies_does_not_hang_the_run(tmp_path):
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.raises(rk.RecordkitError, match=r"worker died.*--resume"):
        rk.convert(Hooked(die), tmp_path, executor=pool)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_file_system_that_is_really_full(small_disk, tmp_path):
    noise = {"x": np.random.default_rng(0).integers(0, 256, (1200, 1000), "u1")}
    out = rk.convert(OLD, small_disk / "out").path
    (small_disk / "filler").write_bytes(bytes(1_400_000))
    with pytest.raises(rk.InputError, match=r"needs about 1\.2 MB, .* free"):
        rk.convert(noise, out, overwrite=True)
    options = {"shards": 8, "compression": "gzip"}  # Its size cannot be known beforehand.
    with pytest.raises(rk.RecordkitError, match=r"No space left.*--resume"):
        rk.convert(noise, out, overwrite=True, **options)
    assert (rk.verify(out), list(rk.open(out).schema)) == ([], ["id"])
    (small_disk / "filler").unlink()
    rk.convert(noise, out, resume=True, **options)
    assert folder_bytes(out) == folder_bytes(rk.convert(noise, tmp_path / "roomy", **options).path)


def test_a_child_killed_while_it_draws_a_bar_does_not_hang_its_parent(tmp_path):
    script = """
import os, signal, numpy as np, recordkit as rk
from recordkit.parallel.progress import Bar
signal.alarm(30)
lock = Bar.get_lock()
if not os.fork():
    lock.acquire()
    os._exit(0)
os.wait()
print(len(rk.convert({"x": np.arange(10)}, "out")["train"]))
"""
    assert run_python("-c", script, cwd=tmp_path).strip() == "9"
