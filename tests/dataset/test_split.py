import json
import os
import shutil

import numpy as np
import pytest

import recordkit as rk
from tests.oracles import every_kind, everything, flip


def test_indexes_like_a_sequence(numbered):
    split = numbered(30, shards=4)
    assert (split[7]["id"], split[-1]["id"]) == (7, 29)
    assert split[[7, 3, 7, -2]]["id"].tolist() == [7, 3, 7, 28]
    assert [record["id"] for record in split[5:25:3][1:]] == list(range(30))[5:25:3][1:]
    assert split[:7].files == split.files[:1]
    for outside in 30, -31, [0, 30]:
        with pytest.raises(IndexError, match="has 30"):
            split[outside]


def test_unknown_names_say_what_there_is(tmp_path):
    dataset = rk.convert({"id": np.arange(10)}, tmp_path)
    assert "test" not in dataset
    with pytest.raises(KeyError, match="It has: train, eval"):
        dataset["test"]
    with pytest.raises(rk.InputError, match="The fields: id"):
        rk.Loader(dataset["train"], 2, fields=["di"])


@pytest.mark.parametrize("general", [False, True])
def test_a_corrupt_record_is_named(tmp_path, general):
    source = every_kind(20) if general else {"id": np.arange(20)}
    split = rk.convert(source, tmp_path, split="train=1", shards=2)["train"]
    flip(split.files[1], os.path.getsize(split.files[1]) // 2 - 6)
    (fault,) = rk.verify(tmp_path)
    assert fault.file == "train-00001-of-00002.tfrecord"
    assert general or fault.record == 4
    with pytest.raises(rk.DamagedDatasetError, match=f"{fault.file}: record {fault.record}: its"):
        list(rk.Loader(split, 4, shuffle=True))
    assert len(split[[i for i in range(20) if i != 10 + fault.record]]["id"]) == 19


def test_a_missing_short_or_foreign_shard_is_an_error(numbered):
    split = numbered(20, shards=2)
    first, second = split.files
    folder = os.path.dirname(first)
    everything(split)
    os.truncate(second, os.path.getsize(second) // 2)
    for read in (lambda: rk.open(folder)), (lambda: split[19]):
        with pytest.raises(rk.DamagedDatasetError, match=r"00001-of-00002.tfrecord: record 5"):
            read()
    shutil.copy(first, second)
    with pytest.raises(rk.DamagedDatasetError, match="another conversion"):
        rk.open(folder)["train"][10]
    os.remove(second)
    with pytest.raises(
        rk.DamagedDatasetError, match=r"00001-of-00002.tfrecord: the shard is missing"
    ):
        rk.open(folder)
    assert [fault.reason for fault in rk.verify(folder)] == ["the file is missing"]


def test_a_newer_format_is_refused_by_name(tmp_path):
    rk.convert({"id": np.arange(10)}, tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 3}))
    with pytest.raises(rk.InputError, match=r"format version 3.*Upgrade"):
        rk.open(tmp_path)
