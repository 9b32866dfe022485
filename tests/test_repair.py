import gzip
import json
import zlib
from pathlib import Path

import numpy as np
import pytest

import recordkit as rk
from recordkit.format import scan
from recordkit.format.framing import crc32c
from tests.oracles import everything, flip, framed, payloads


def test_every_fault_is_listed_and_the_rest_is_saved(numbered, cli, tmp_path):
    split = numbered(30, shards=3)
    first, second, third = map(Path, split.files)
    size = first.stat().st_size // 10
    flip(first, 2 * size + 1)
    flip(first, 7 * size + 30)
    second.write_bytes(second.read_bytes()[: 4 * size + 9] + second.read_bytes()[5 * size - 3 :])
    third.unlink()
    faults = [(f.file, f.record, f.offset) for f in rk.verify(first.parent) if f.file == first.name]
    assert faults == [(first.name, 2, 2 * size), (first.name, 7, 7 * size)]
    code, printed, warned = cli("repair", first.parent, "-o", tmp_path)
    assert (code, printed.count("Lost: ")) == (0, 4)
    assert "Saved 17 records of 30." in warned
    assert third.name not in warned
    assert f"{third.name}: the file is missing, with its 10 records" in printed
    assert everything(rk.open(tmp_path)["train"])["id"].tolist() == sorted(
        set(range(20)) - {2, 7, 14}
    )
    assert rk.open(tmp_path).schema == split.schema


def test_foreign_files_are_repaired_too(tmp_path):
    records = [b"record %d" % n * n for n in range(9)]
    (tmp_path / "in").mkdir()
    (path := tmp_path / "in/a.tfrecord").write_bytes(b"".join(map(framed, records)) + bytes(99))
    flip(path, 3)
    assert payloads(rk.repair(path, tmp_path / "out")["train"].files) == records[1:]


def reseal(folder, change):
    content = json.loads((folder / "manifest.json").read_text())
    del content["crc32c"]
    change(content, content["splits"]["train"]["shards"][0])
    body = json.dumps(content, indent=1)[:-2].encode() + b",\n"
    (folder / "manifest.json").write_bytes(body + b' "crc32c": "%08x"\n}\n' % crc32c(body))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _, shard: shard.update(name="../elsewhere"), "inside the folder"),
        (lambda _, shard: shard.update(name="/elsewhere"), "inside the folder"),
        (lambda _, shard: shard.update(records=2**50), "or more"),
        (lambda _, shard: shard.update(compression="gzip", raw_bytes=2**40), "do not agree"),
        (lambda all, _: all["schema"]["id"].update(shape=[2**20, 2**20]), "2 GiB"),
    ],
)
def test_a_hostile_manifest_is_refused(tmp_path, change, cause):
    rk.convert({"id": np.arange(9)}, tmp_path)
    reseal(tmp_path, change)
    with pytest.raises(rk.DamagedDatasetError, match=cause):
        rk.open(tmp_path)


def test_verify_finds_records_that_do_not_fit_the_schema(tmp_path):
    rk.convert({"id": np.arange(9)}, tmp_path, split="train=1")
    reseal(tmp_path, lambda all, _: all.update(schema={"di": all["schema"]["id"]}))
    assert "does not have the fields" in rk.verify(tmp_path)[0].reason


@pytest.mark.slow
def test_a_decompression_bomb_is_not_decompressed_whole(tmp_path, monkeypatch):
    stream = zlib.compressobj(wbits=31)
    head, more = (
        stream.compress(bytes(1 << 22)) + stream.flush(zlib.Z_FULL_FLUSH) for _ in range(2)
    )
    (tmp_path / "bomb.tfrecord.gz").write_bytes(head + more * 2500)  # 10 GB of zeros.
    inflated, inflate = [], scan.inflate
    monkeypatch.setattr(
        scan, "inflate", lambda c: (inflated.append(len(p)) or p for p in inflate(c))
    )
    with pytest.raises(rk.DamagedDatasetError, match="record 0"):
        rk.open(tmp_path)
    assert sum(inflated) < 5_000_000
    assert rk.verify(tmp_path)
    assert sum(inflated) < 300_000_000


def test_frames_that_damaged_gzip_repeats_are_not_saved_twice(tmp_path):
    a, b, c = (framed(bytes([n]) * 9) for n in range(3))
    (tmp_path / "in").mkdir()
    (path := tmp_path / "in/a.gz").write_bytes(
        gzip.compress(a + b + c[:15] + a + b + framed(b"new"))
    )
    assert payloads(rk.repair(path, tmp_path / "out")["train"].files) == [
        bytes(9),
        b"\1" * 9,
        b"new",
    ]
