"""Paddle runs in a process of its own: it installs signal handlers that other tests would meet."""

import json

import numpy as np
import pytest

import recordkit as rk
from tests.oracles import run_python

SCRIPT = """
import json, sys
from functools import partial
import paddle, recordkit as rk, recordkit.paddle as rkp
from tests.oracles import check_guarantees

split = rk.open(sys.argv[1])["train"]
for workers, remainder in (0, "keep"), (2, "pad"), (1, "drop"):
    check_guarantees(partial(rkp.load, num_workers=workers), split, (2, 3), (4, 3), remainder, 0.5)
check_guarantees(rkp.load, split, (2, 3), (4, 3), "keep", 0.5, "stream", 4)
zeros = paddle.zeros([2, 1], "int16")
pairs = rkp.unpair({"cover": zeros, "stego": paddle.ones_like(zeros), "name": ["a", "b"]})
assert pairs["image"].flatten().tolist() == pairs["label"].tolist() == [0, 1, 0, 1]
ragged = rk.Ragged(paddle.to_tensor([5, 6, 7]), paddle.to_tensor([0, 2, 3]))
assert (ragged.pad(9) == paddle.to_tensor([[5, 6], [7, 9]])).all()
assert pairs["name"] == list("aabb")
loader = rkp.load(split, 3, x="deep", y="id")
x, y = next(iter(loader))
read = rkp.reader(split, fields=["name", "id"], shuffle=True)
decorated = paddle.reader.buffered(paddle.reader.shuffle(rkp.reader(split, fields=["id"]), 8), 4)
print(json.dumps({
    "types": [isinstance(loader, paddle.io.DataLoader), isinstance(x, paddle.Tensor)],
    "first": [x.tolist(), y.tolist()],
    "epochs": [[[name, int(i)] for name, i in read()] for _ in range(2)],
    "batches": [[int(i) for (i,) in batch] for batch in paddle.batch(decorated, 16)()],
}))
"""


@pytest.mark.slow
def test_load_and_reader(tmp_path):
    arrays = {
        "id": np.arange(41),
        "deep": 65535 - np.arange(41, dtype="u2"),
        "name": [*map(str, range(41))],
    }
    rk.convert(arrays, tmp_path, split="train=1", shuffle=False)
    found = json.loads(run_python("-c", SCRIPT, tmp_path).splitlines()[-1])
    assert found["types"] == [True, True]
    assert found["first"] == [[65535, 65534, 65533], [0, 1, 2]]
    first, second = found["epochs"]
    assert sorted(first) == sorted(second) == sorted([str(i), i] for i in range(41))
    assert first != second
    assert list(map(len, found["batches"])) == [16, 16, 9]
    assert sorted(np.concatenate(found["batches"])) == list(range(41))
