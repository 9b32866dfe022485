"""`map` beside a plain loop, and beside `datasets.map`. Starting the workers is timed too."""

import json
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

import recordkit as rk
from benchmarks.harness import Row, Setting, row, sync_tree, take_turns, timed
from recordkit.threads import usable_cores

CALLS, TEXTS = 20_000, 30_000


def map_python(setting: Setting) -> Iterator[Row]:
    def spin(record: dict[str, Any], steps: int) -> dict[str, Any]:
        total = int(record["n"])
        for step in range(steps):
            total = (total * 31 + step) % 1_000_003
        return {"n": record["n"], "total": total}

    started = time.perf_counter()
    spin({"n": 0}, 2_000_000)
    function = partial(spin, steps=round(2_000 / (time.perf_counter() - started)))  # For 1 ms.
    numbers = np.arange(CALLS)

    def ours() -> float:
        out = setting.fresh("mapped")
        return timed(lambda: rk.convert({"n": numbers}, out, map=function, progress=False), CALLS)

    def loop() -> float:
        return timed(lambda: [function({"n": n}) for n in numbers[::10]], CALLS // 10)

    rates = take_turns(
        {"recordkit": ours, "the function alone": loop}, setting.repeats, warm_up=False
    )
    yield row("`map` with 1 ms of Python for a record", rates, "the function alone")


def map_tokens(setting: Setting) -> Iterator[Row]:
    """Both start from an Arrow table in memory. The peer neither divides nor shuffles."""
    import datasets
    from tokenizers import Tokenizer

    datasets.disable_progress_bars()
    lines = (setting.data / "gsm8k/test.jsonl").read_text().splitlines()
    texts = ["\n".join(json.loads(line).values()) for line in lines]
    table = pa.table({"text": [texts[n % len(texts)] for n in range(TEXTS)]})
    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")

    def tokenize(record: dict[str, Any]) -> dict[str, Any]:
        return {"tokens": np.array(tokenizer.encode(record["text"]).ids, np.int32)}

    def ours() -> float:
        out = setting.fresh("tokens")
        return timed(lambda: rk.convert(table, out, map=tokenize, progress=False), TEXTS)

    def theirs(processes: int | None) -> float:
        out, given = setting.fresh("tokens"), datasets.Dataset(table)

        def work() -> None:
            # With a fingerprint given, it need not hash the tokenizer.
            mapped = given.map(
                tokenize, remove_columns="text", num_proc=processes, new_fingerprint="tokens"
            )
            mapped.save_to_disk(out)
            sync_tree(out)

        return timed(work, TEXTS)

    counts = None, usable_cores(), 2 * usable_cores()
    peers = {f"`datasets.map`, num_proc={n}": partial(theirs, n) for n in counts}
    rates = take_turns({"recordkit": ours, **peers}, setting.repeats, warm_up=False)
    yield row("`map` with GPT-2's tokenizer", rates, "`datasets.map`")
