"""NumPy batches, beside the loaders of other formats. Each runs in a process of its own."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import recordkit as rk
from benchmarks import inputs
from benchmarks.harness import ROOT, Row, Setting, row, take_turns, timed

EPOCHS = 60  # One of ours is too short to time.
_PEERS = {"LitData": "lit", "Grain with ArrayRecord": "array_records"}


def peers_python(setting: Setting, *packages: str) -> Path:
    """Return the Python of an environment with these peers, or all. Their needs clash with ours."""
    folder, wanted = setting.work / "peers-env", ROOT / "benchmarks/peers/requirements.txt"
    mark = folder / f"installed-{'-'.join(packages) or 'all'}.txt"
    if not mark.exists() or mark.read_text() != wanted.read_text():
        if not (folder / "bin/pip").exists():
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        which = ["-c", wanted, *packages] if packages else ["-r", wanted]
        subprocess.run([folder / "bin/pip", "install", "--quiet", *which], check=True)
        mark.write_text(wanted.read_text())
    return folder / "bin/python"


def asking(peer: subprocess.Popen[str], tuning: str) -> Callable[[], float]:
    def measure() -> float:
        print(tuning, file=peer.stdin, flush=True)
        return float(peer.stdout.readline())

    return measure


def _race(setting: Setting, work: str, split: rk.Split, batch_size: int) -> Iterator[Row]:
    file = setting.work / "arrays.npz"
    np.savez(file, **next(iter(rk.Loader(split, len(split), unpack=False))))
    loader = rk.Loader(split, batch_size, shuffle=True, unpack=False, epochs=EPOCHS)
    contenders = {"recordkit": lambda: timed(lambda: sum(1 for _ in loader), EPOCHS * len(split))}
    with ExitStack() as stack:
        for name, module in _PEERS.items():
            python = sys.executable if module == "array_records" else peers_python(setting)
            arguments = module, file, setting.fresh(module), str(batch_size)
            command, pipe = [python, "-m", "benchmarks.peers", *arguments], subprocess.PIPE
            peer = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT)
            stack.enter_context(peer)
            tunings = [asking(peer, tuning) for tuning in json.loads(peer.stdout.readline())]
            contenders[name] = max(tunings, key=lambda measure: measure())
        rates = take_turns(contenders, setting.repeats)
    yield from (row(f"{work} in NumPy, batch {batch_size}", rates, name) for name in _PEERS)


def read_numpy(setting: Setting) -> Iterator[Row]:
    return _race(setting, "MNIST", inputs.mnist(setting), 256)


def read_numpy_bitmaps(setting: Setting) -> Iterator[Row]:
    return _race(setting, "packed bitmaps", inputs.bitmaps(setting), 32)
