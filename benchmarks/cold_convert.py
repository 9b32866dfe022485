"""Convert 3 GB of small records from a cold cache, with less memory than that.

python -m benchmarks.cold_convert WORK LIMITER..., where LIMITER runs a command with 1 GB, as in
systemd-run --user --scope -p MemoryMax=1G
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

RECORDKIT = sys.executable, "-m", "recordkit"


def main(work: Path, limiter: list[str]) -> None:
    source, out, random = work / "small.bin", work / "cold", np.random.default_rng(0)
    with open(source, "wb") as file:
        file.writelines(random.bytes(100_000_000) for _ in range(30))

    def convert(name: str, prefix: list[str], *options: str) -> bytes:
        shutil.rmtree(out, ignore_errors=True)
        os.sync()
        if prefix:
            subprocess.run(
                ["dd", f"if={source}", "iflag=nocache", "count=0", "status=none"], check=True
            )
        command = "convert", "binary", source, "--layout", "x:uint8[200]", "-o", out, *options
        started = time.perf_counter()
        subprocess.run([*prefix, *RECORDKIT, *command], check=True, stdout=subprocess.DEVNULL)
        print(f"{name}: {time.perf_counter() - started:.1f} s", flush=True)
        return (out / "manifest.json").read_bytes()  # It holds the checksum of every shard.

    warm = convert("warm, shuffled", [])
    convert("cold, in order", limiter, "--no-shuffle")
    assert convert("cold, shuffled", limiter) == warm
    source.unlink()
    shutil.rmtree(out)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
