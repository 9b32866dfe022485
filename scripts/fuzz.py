"""Feed mutated input to every parser, under caps on memory and time. Only our errors may result.

Run it as: python -m scripts.fuzz [TRIALS_FOR_EACH [SEED]]
Image files have a script of their own, fuzz_images.py.
"""

import gzip
import json
import logging
import os
import random
import resource
import signal
import struct
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import recordkit as rk
from recordkit.demo import data
from recordkit.format.framing import crc32c
from tests.oracles import every_kind, framed, saved_array, write_tar

MEMORY_BYTES = 1_500_000_000
SECONDS = 10
TOKENS = [
    b"\0",
    b"\xff\xff\xff\x7f",
    b"9" * 12,
    b"-1",
    b",",
    b'"',
    b"\n",
    b"[",
    b"..",
    b"/",
    b" ",
    b"#",
    b";",
]
VALUES = [
    None,
    True,
    -1,
    0,
    1,
    7,
    2**31,
    2**70,
    1.5,
    "",
    "../x",
    "/etc/x",
    "gzip",
    "bits",
    "image",
    "\ud800",
]
VALUES += [[], {}, [None], [2**30], [40_000, 40_000, 1], [1] * 99, {"name": "x"}]


def mutated(content: bytes, chance: random.Random) -> bytes:
    result = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(min(len(result), chance.choice([30, 10**6])) + 1)
        new = chance.choice([chance.randbytes(1), chance.choice(TOKENS), b""])
        result[at : at + chance.choice([0, 1, len(new), len(new), 10**6 if at > 40 else 2])] = new
    return bytes(result)


def resealed(content: bytes, chance: random.Random) -> bytes:
    """Change one value of a manifest and give it a valid checksum, as a hostile author would."""
    tree, places = json.loads(content), []
    del tree["crc32c"]
    nodes = [tree]
    for node in nodes:
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            nodes += [node[key]] if isinstance(node[key], dict | list) else []
    node, key = chance.choice(places)
    node[key] = chance.choice(VALUES)
    body = json.dumps(tree, indent=1).removesuffix("\n}").encode() + b",\n"
    return body + b' "crc32c": "%08x"\n}\n' % crc32c(body)


def reframed(content: bytes, chance: random.Random) -> bytes:
    """Change bytes of the first record and give it a valid checksum, so that it is decoded."""
    (size,) = struct.unpack_from("<Q", content)
    payload = bytearray(content[12 : 12 + size])
    for _ in range(chance.randint(1, 3)):
        payload[chance.randrange(size)] = chance.randrange(256)
    return framed(bytes(payload)) + content[size + 16 :]


def take_all(source: rk.sources.Source) -> None:
    source.take(np.arange(len(source)))


def read_all(path: Path) -> None:
    rk.verify(path)
    for split in rk.open(path).values():
        list(rk.Loader(split, 5))
        split.to_arrow()
    rk.open(path, version=1)


def targets(root: Path) -> dict[str, tuple[Path, Callable, Callable[[], object]]]:
    """Return, for each parser, a valid file, how to mutate it, and how to read it."""
    data.write_digits(root / "idx", 3, 3)
    data.write_pairs(root, {"train": 3}, 4)
    np.save(root / "a.npy", np.arange(6).reshape(3, 2))
    np.savez_compressed(root / "a.npz", a=np.arange(6))
    frames = b"".join(framed(struct.pack("<I", n) * n) for n in range(6))
    files = {
        "layout": b"a:float32[14],skip[2],b:bits[8,8,8]",
        "frames": frames,
        "frames.gz": gzip.compress(frames, mtime=0),
        "a.csv": b'Title\nn,x,t\n1,2.5,"a, b"\n2,NA,"c\nd"\n3,1e3,e\n',
        "one.bin": bytes(122),
    }
    for name, content in files.items():
        (root / name).write_bytes(content)
    rk.convert(every_kind(6), root / "general")
    rk.convert({"x": np.arange(9), "name": list("abcdefghi")}, root / "fixed")
    zipped = {"x": np.arange(9)[:, None] // np.arange(1, 60)}
    stream = rk.convert(zipped, root / "compressed", compress="x", split="train=1")["train"].files[
        0
    ]
    table = pa.table({"n": [1, None], "lists": [["a"], []], "struct": [{"x": 0.5}] * 2})
    pq.write_table(table, root / "a.parquet", compression="none")
    (root / "a.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    write_tar(root / "a.tar", {"a.cls": b"1", "a.npy": saved_array(np.ones(3)), "b.txt": b"b"})
    rk.convert(table, root / "appended", split="train=1")
    rk.convert(table, root / "appended", append=True)
    sources = rk.sources

    def layout() -> None:
        take_all(sources.Binary(root / "one.bin", layout=(root / "layout").read_text("latin-1")))

    def pairs() -> None:
        take_all(sources.Stego(root / "cover", root / "stego", lists={"a": root / "train.txt"}))

    found = {
        "layout": (root / "layout", mutated, layout),
        "idx": (
            root / "idx/train-images-idx3-ubyte",
            mutated,
            lambda: take_all(sources.Mnist(root / "idx")),
        ),
        "list": (root / "train.txt", mutated, pairs),
        "labelled list": (
            root / "train.txt",
            mutated,
            lambda: sources.Images(root / "cover", lists={"a": root / "train.txt"}),
        ),
        "csv": (root / "a.csv", mutated, lambda: take_all(sources.Csv(root / "a.csv"))),
        "manifest bytes": (root / "fixed/manifest.json", mutated, lambda: read_all(root / "fixed")),
        "index": (
            next(root.glob("general/train*.index")),
            mutated,
            lambda: read_all(root / "general"),
        ),
    }
    for name in "a.npy", "a.npz":
        found[name] = root / name, mutated, lambda name=name: take_all(sources.Arrays(root / name))
    for name in "frames", "frames.gz":
        found[name] = root / name, mutated, lambda name=name: read_all(root / name)
    for kind in sources.Parquet, sources.Jsonl, sources.Tar:
        file = root / f"a.{kind.__name__.lower()}"
        found[file.name] = file, mutated, lambda kind=kind, file=file: take_all(kind(file))
    found["zlib"] = Path(stream), reframed, lambda: read_all(root / "compressed")
    for name in "fixed", "general", "appended", "compressed":
        found[f"{name} manifest"] = (
            root / name / "manifest.json",
            resealed,
            lambda name=name: read_all(root / name),
        )
    return found


def cap_memory() -> None:
    # Allocators reserve address space that they never touch, so cap only what comes on top.
    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (held + MEMORY_BYTES,) * 2)


def main(trials: int = 2000, seed: int = 0) -> Counter[str]:
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    outcomes, failures = Counter[str](), []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RECORDKIT_CACHE"] = f"{scratch}/cache"
        found = targets(Path(scratch))
        cap_memory()
        for name, (path, mutate, read) in found.items():
            chance, valid = random.Random(f"{seed} {name}"), path.read_bytes()
            read()
            for _ in range(trials):
                path.write_bytes(content := mutate(valid, chance))
                signal.alarm(SECONDS)  # Nothing handles it, so it ends the run.
                try:
                    read()
                    outcomes["read"] += 1
                except rk.RecordkitError:
                    outcomes["refused"] += 1
                except Exception as error:
                    failures.append(f"{name}: {error!r:.200} from {content[:120]!r}")
            signal.alarm(0)
            path.write_bytes(valid)
    assert not failures, "\n".join(failures)
    return outcomes


if __name__ == "__main__":
    print(dict(main(*map(int, sys.argv[1:]))))
