import json
import socket

import pytest

import recordkit as rk
import recordkit.tensorflow as rktf
from tests.oracles import ids, run_python, run_ranks

PRELUDE = """
import json, os, sys, numpy as np, tensorflow as tf, keras, recordkit as rk, recordkit.tensorflow as rktf

def epoch(strategy, batches):
    step = tf.function(lambda batch: strategy.reduce("SUM", strategy.run(tf.size, [batch["id"]]), None))
    seen = []
    for batch in batches:
        step(batch)  # A worker that ran short would hang the other here.
        seen += np.concatenate(strategy.experimental_local_results(batch["id"])).tolist()
    return seen
"""


@pytest.mark.slow
def test_mirrored_strategy_on_two_logical_cpus(numbered):
    script = """
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
split, found = rk.open(sys.argv[1])["train"], []
for engine in "indexed", "graph":
    batches = strategy.experimental_distribute_dataset(rktf.load(split, 8, shuffle=True, engine=engine))
    with strategy.scope():
        model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1)])
        model.compile("adam", "mse")
    model.fit(rktf.load(split, 8, shuffle=True, x="pixels", y="id", engine=engine), epochs=2, verbose=0)
    steps = int(model.optimizer.iterations.numpy())
    found.append([epoch(strategy, batches), epoch(strategy, batches), steps])
print(json.dumps(found))
"""
    folder = numbered(50).files[0].rpartition("/")[0]
    for first, second, steps in json.loads(run_python("-c", PRELUDE + script, folder)):
        assert sorted(first) == sorted(second) == list(range(50))
        assert (first != second, steps) == (True, 14)


@pytest.mark.slow
def test_multi_worker_strategy_with_two_processes_and_one_shard(numbered):
    script = """
rank, path, *ports = sys.argv[1:]
cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": int(rank)}})
strategy, split, found = tf.distribute.MultiWorkerMirroredStrategy(), rk.open(path)["train"], []
for engine in "indexed", "graph":
    whole = strategy.experimental_distribute_dataset(rktf.load(split, 8, shuffle=True, engine=engine))
    ranked = strategy.distribute_datasets_from_function(lambda context: rktf.load(
        split, 4, shuffle=True, engine=engine,
        rank=context.input_pipeline_id, world_size=context.num_input_pipelines,
    ))
    found += [epoch(strategy, batches) for batches in (whole, whole, ranked, ranked)]
print(json.dumps(found))
"""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = [server.getsockname()[1] for server in (a, b)]
    folder = numbered(49).files[0].rpartition("/")[0]
    first, second = map(json.loads, run_ranks(PRELUDE + script, folder, *ports))
    assert [sorted(a + b) for a, b in zip(first, second, strict=True)] == [list(range(49))] * 8
    assert all(a != b for a, b in zip(first[::2], first[1::2], strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["indexed", "graph"])
@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
@pytest.mark.parametrize("count", [25, 29])
def test_ranks_take_equal_steps_and_share_no_record(numbered, engine, remainder, count):
    split, options = (
        numbered(count, shards=2),
        {"world_size": 3, "remainder": remainder, "shuffle": True},
    )
    ranks = [list(rktf.load(split, 4, rank=rank, engine=engine, **options)) for rank in range(3)]
    assert {len(batches) for batches in ranks} == {len(rk.Loader(split, 4, **options))}
    batches = [batch for batches in ranks for batch in batches]
    assert min(len(batch["id"]) for batch in batches) >= (1 if remainder == "keep" else 4)
    seen = ids({"id": b["id"][b["__mask__"]]} if remainder == "pad" else b for b in batches)
    assert len(seen) == len(set(seen)) == (24 if remainder == "drop" else count)
