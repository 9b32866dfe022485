import importlib.metadata
import json
import os
import re
import subprocess
import sys

import pytest

import recordkit as rk
from recordkit.demo.data import write_digits
from tests.oracles import ROOT, run_python

PAGE = (ROOT / "docs" / "frameworks.md").read_text()


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    write_digits(folder, 9000, 500)
    return rk.convert(rk.sources.Mnist(folder), folder / "out").path


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["tensorflow", "torch", "jax", "paddle"])
def test_the_example_learns_and_is_the_one_in_the_manual(digits, framework):
    example = ROOT / "examples" / f"mlp_{framework}.py"
    assert example.read_text() in PAGE
    assert float(run_python(example, digits).split()[-1]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["lightning", "accelerate", "keras"])
def test_the_recipe_learns_and_is_the_one_in_the_manual(digits, tmp_path, framework):
    example = ROOT / "examples" / f"mlp_{framework}.py"
    assert example.read_text() in (ROOT / "docs" / "training-loops.md").read_text()
    for _ in "from the start", "from its checkpoint":
        assert float(run_python(example, digits, cwd=tmp_path).split()[-1]) > 0.9
        assert list(tmp_path.iterdir())


INTERRUPTED = """
import contextlib, json, runpy, sys, transformers
sys.argv, seen, step = sys.argv[1:], {}, transformers.Trainer.training_step

def recorded(trainer, model, batch, *others):
    if trainer.state.global_step == stop:
        raise KeyboardInterrupt
    seen[trainer.state.global_step] = batch["label"].tolist()
    return step(trainer, model, batch, *others)

transformers.Trainer.training_step = recorded
for stop in 105, 205, None:
    with contextlib.suppress(KeyboardInterrupt):
        runpy.run_path(sys.argv[0])
    print("\\nsteps", json.dumps(seen))
    seen.clear()
"""


@pytest.mark.slow
def test_the_hugging_face_recipe_learns_and_resumes_in_mid_epoch(digits, tmp_path):
    example = ROOT / "examples" / "mlp_transformers.py"
    assert example.read_text() in (ROOT / "docs" / "training-loops.md").read_text()
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    printed = run_python("-c", INTERRUPTED, example, digits, cwd=tmp_path, env=offline)
    loader = rk.Loader(rk.open(digits)["train"], 64, shuffle=True, epochs=3, fields=["label"])
    whole = [(str(step), batch["label"].tolist()) for step, batch in enumerate(loader)]
    runs = [list(json.loads(run).items()) for run in re.findall("^steps (.*)", printed, re.M)]
    assert runs == [whole[:105], whole[100:205], whole[200:]]
    assert float(re.findall(r"accuracy (\S+)", printed)[-1]) > 0.9


@pytest.mark.slow
def test_the_torch_example_needs_only_the_packages_of_the_light_install(digits, tmp_path):
    """Link just those packages, and what they require, into an empty environment."""
    listed = run_python(ROOT / "scripts" / "requirements.py", "light", "torch").splitlines()
    wanted, linked = [re.match(r"[\w.-]+", line)[0] for line in listed], set()
    while wanted:
        try:
            package = importlib.metadata.distribution(wanted.pop())
        except importlib.metadata.PackageNotFoundError:
            continue  # It is for another platform.
        if package.name not in linked:
            linked.add(package.name)
            wanted += [
                re.match(r"[\w.-]+", r)[0] for r in package.requires or () if "extra" not in r
            ]
            for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (tmp_path / top).exists():
                    (tmp_path / top).symlink_to(package.locate_file(top))
    (tmp_path / "recordkit").symlink_to(ROOT / "recordkit")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-S", *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, env=environment, cwd=tmp_path
        )

    assert "No module named 'tensorflow'" in python("-c", "import tensorflow").stderr
    done = python(ROOT / "examples" / "mlp_torch.py", digits)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1]) > 0.9
