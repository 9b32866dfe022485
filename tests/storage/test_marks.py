"""A file that is cut, replaced or written to is told from the one that was seen."""

import os
import time

import numpy as np
import pytest

import recordkit as rk
from recordkit import native
from recordkit.dataset.split import view_of
from recordkit.storage.input_file import InputFile
from recordkit.storage.marks import Watch, any_changed, local_mark, mark_of


def cut(path):
    os.truncate(path, 2)


def rewrite_and_set_back(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The kernel's clock has coarse ticks.
        time.sleep(0.001)
        path.write_bytes(b"dcba")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename_over(path):
    path.with_name("new").write_bytes(b"dcba")
    path.with_name("new").replace(path)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(b"abcd")
    return tmp_path / "file"


@pytest.mark.parametrize("modified", [-(10**18), 10**18])
def test_marks_and_fingerprints_hold_the_numbers_of_stat(path, modified):
    os.utime(path, ns=(0, modified))
    status, missing = path.stat(), path.with_name("missing")
    numbers = 4, status.st_mtime_ns, status.st_ctime_ns
    assert mark_of(path) == local_mark(path) == (*numbers, status.st_ino)
    assert InputFile.of(path).identity() == (str(path), *numbers)
    packed = local_mark(path).packed() + local_mark(missing).packed()
    assert native.file_marks((bytes(path), bytes(missing))) == packed


@pytest.mark.parametrize(
    ("change", "in_place"),
    [(cut, True), (rewrite_and_set_back, True), (rename_over, False), (os.remove, False)],
)
def test_a_watch_names_the_files_whose_maps_have_changed(path, change, in_place):
    watches, named = [Watch({}), Watch({path: local_mark(path)})], []
    assert not any_changed(watches)
    with open(path):  # As a map does, this keeps the inode from being used again.
        change(path)
        assert any_changed(watches)
        watches[1].check(named.append)
    assert named == [path] * in_place
    assert not any_changed(watches)


def test_a_check_that_failed_fails_again(path):
    watch = Watch({path: local_mark(path)})
    cut(path)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            watch.check(lambda _: 1 / 0)


def test_a_shard_that_was_renamed_over_is_never_read_in_place_of_the_mapped_one(tmp_path):
    old, new = (
        rk.convert({"x": np.full(9, n)}, tmp_path / str(n), split="train=1")["train"]
        for n in (1, 2)
    )
    (shard,) = view_of(old).store.shards
    expected = shard.content().tobytes()
    os.replace(new.files[0], old.files[0])
    for _ in range(2):  # The first read sees the new file's mark.
        out = np.empty(len(expected), np.uint8)
        shard.read_spans(np.array([0]), np.array([len(out)]), out)
        assert out.tobytes() == expected
