"""`fit` sees the Loader's batches on each back end, though Keras looks at some first."""

import gc
import json
import sys

import keras
import numpy as np
import pytest

import recordkit as rk
import recordkit.tensorflow as rktf
from recordkit.loader import callers
from tests.oracles import run_python

SCRIPT = """
import contextlib, json, sys, tensorflow as tf
path, mirrored = sys.argv[1], sys.argv[2] == "mirrored"
if mirrored:
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import keras, recordkit as rk, recordkit.tensorflow as rktf
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]) if mirrored else None

def totals(data, **options):
    with strategy.scope() if strategy else contextlib.nullcontext():
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.0), "mae")  # So the loss is the mean of y.
    return model.fit(data, shuffle=False, verbose=0, **options).history["loss"]

split, found = rk.open(path)["train"], []
state = rk.Loader(split, 8, shuffle=True).state_dict(batches=13)
loads = [rktf.load]
if keras.backend.backend() == "torch":
    import recordkit.torch as rkt
    loads.append(rkt.load)
for load in loads:
    options = dict(shuffle=True, x="x", y="y")
    endless = load(split, 8, epochs=None, **options)
    found.append([
        totals(endless.prefetch(5) if load is rktf.load else endless, steps_per_epoch=2, epochs=2),
        totals(load(split, 8, epochs=None, state=state, **options), steps_per_epoch=2, epochs=2),
        totals(load(split, 8, state=state, **options), epochs=2),
    ])
print(json.dumps(found))
"""


@pytest.mark.slow
@pytest.mark.parametrize("way", ["tensorflow", "mirrored", "jax", "torch"])
def test_fit_starts_at_the_start_or_at_the_state(tmp_path, way):
    values = np.arange(80, dtype="f4")[:, None] ** 2
    split = rk.convert({"x": values, "y": values}, tmp_path, split="train=1")["train"]
    means = [batch["y"].mean() for batch in rk.Loader(split, 8, shuffle=True, epochs=3)]
    backend = {"KERAS_BACKEND": way.replace("mirrored", "tensorflow")}
    printed = run_python("-c", SCRIPT, tmp_path, way, env=backend)
    for found in json.loads(printed.splitlines()[-1]):
        spans = [[(0, 2), (2, 4)], [(13, 15), (15, 17)], [(13, 20), (20, 30)]]
        right = [[np.mean(means[a:b]) for a, b in run] for run in spans]
        np.testing.assert_allclose(found, right, rtol=1e-5)


def test_padding_warns_and_its_remedy_gives_the_true_scores(tmp_path, caplog):
    arrays = {"x": np.ones((100, 1), "f4"), "y": np.arange(100) % 2}
    split = rk.convert(arrays, tmp_path, split="test=1")["test"]
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2, "softmax")])
    model.set_weights([np.zeros((1, 2)), np.array([1.0, 0.0])])
    rktf.load(split, 50, x="x", y="y", remainder="pad")
    assert not caplog.records
    padded = rktf.load(split, 64, x="x", y="y", remainder="pad")
    assert "remainder='keep'" in caplog.text
    model.compile("adam", "sparse_categorical_crossentropy", weighted_metrics=["accuracy"])
    kept = model.evaluate(rktf.load(split, 64, x="x", y="y"), verbose=0)
    assert model.evaluate(padded, verbose=0)[1] == kept[1] == 0.5


RENAMED = """
import importlib.machinery, json, logging, sys
loading = importlib.machinery.SourceFileLoader
get_code = loading.get_code

def renamed(self, name):
    if name.startswith("keras.") and name.endswith(("trainer", "adapter")):
        source = self.get_source(name).replace("_symbolic_build", "_build_from_data")
        return compile(source.replace("get_tf_dataset", "as_dataset"), self.path, "exec")
    return get_code(self, name)

loading.get_code = renamed
import keras, recordkit as rk, recordkit.tensorflow as rktf, recordkit.torch as rkt
assert not hasattr(keras.Model, "_symbolic_build")
split, said = rk.open(sys.argv[1])["train"], []
logging.getLogger("recordkit").addFilter(lambda record: said.append(record.getMessage()))

def totals(data):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mae", run_eagerly=True)
    return model.fit(data, shuffle=False, verbose=0, steps_per_epoch=2, epochs=2).history["loss"]

options = dict(shuffle=True, epochs=None, x="x", y="y")
state = rk.Loader(split, 8, shuffle=True).state_dict()
found = [totals(rkt.load(split, 8, **options))]  # Keras takes two batches of it for their shapes.
found += [totals(iter(rkt.load(split, 8, **options))), totals(rktf.load(split, 8, state=state, **options))]
print(json.dumps([found, said]))
"""


@pytest.mark.slow
def test_a_keras_with_other_names_warns_once_and_its_ways_round_work(tmp_path):
    values = np.arange(80, dtype="f4")[:, None] ** 2
    split = rk.convert({"x": values, "y": values}, tmp_path, split="train=1")["train"]
    means = [batch["y"].mean() for batch in rk.Loader(split, 8, shuffle=True)]
    printed = run_python("-c", RENAMED, tmp_path, env={"KERAS_BACKEND": "tensorflow"})
    found, (warning,) = json.loads(printed.splitlines()[-1])
    assert "steps_per_epoch" in warning
    np.testing.assert_allclose(found, [[np.mean(means[:2]), np.mean(means[2:4])]] * 3, rtol=1e-5)


def test_no_collection_can_run_while_the_threads_are_listed(monkeypatch):
    collecting = []
    monkeypatch.setattr(sys, "_current_frames", lambda: collecting.append(gc.isenabled()) or {})
    assert callers._keras_frames() == [] and collecting == [False] and gc.isenabled()
