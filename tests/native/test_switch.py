"""With the kernels or without them, a user gets the same bytes, batches and errors."""

import json

import pytest

from tests.oracles import run_python

SCRIPT = """
import hashlib, json, sys, numpy as np, recordkit as rk, recordkit.tensorflow as rktf
from recordkit import native
from tests.oracles import flip, folder_bytes

random = np.random.default_rng(0)
arrays = {"x": random.integers(0, 256, (300, 7, 5), "u1"), "grid": random.random((300, 41)) < 0.5}
source = rk.sources.Arrays(arrays, bits="grid")
split = rk.convert(source, sys.argv[1], split="train=1", shuffle=False, shards=150)["train"]
for loader in rk.Loader(split, 300), rktf.load(split, 300, as_float="x"):
    (batch,) = loader
    assert all(np.array_equal(batch[name], array) for name, array in arrays.items())
written = hashlib.sha256(repr(sorted(folder_bytes(sys.argv[1]).items())).encode()).hexdigest()
flip(split.files[101], 40)
try:
    list(rk.Loader(rk.open(sys.argv[1])["train"], 300, shuffle=True))
except rk.DamagedDatasetError as error:
    print(json.dumps([native.DESCRIPTION, written, str(error).removeprefix(sys.argv[1])]))
"""


@pytest.mark.slow
def test_the_switch_changes_only_the_speed(tmp_path):
    (on, *ours), (off, *plain) = (
        json.loads(run_python("-c", SCRIPT, tmp_path / switch, env={"RECORDKIT_NATIVE": switch}))
        for switch in "10"
    )
    assert off == "NumPy, since RECORDKIT_NATIVE is 0" != on
    assert ours == plain
    assert ours[1].startswith("/train-00101-of-00150.tfrecord: record 0: its content does not")
