"""The task that writes one shard, and the receipt that it leaves."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from recordkit.format.checksums import file_fault
from recordkit.format.manifest import ShardInfo, shard_from_json
from recordkit.storage import write_atomically
from recordkit.write.fetch import Fetch, Log, Tick
from recordkit.write.scatter import Merge
from recordkit.write.shardfile import ShardFile


@dataclass(frozen=True)
class Receipt:
    """A staged shard. It has no `shard` if every one of its records was skipped."""

    shard: ShardInfo | None
    skipped: list[str]
    observed: dict[str, list[int]]


@dataclass(frozen=True)
class ShardTask:
    """Writes one shard: the same bytes each time. If `dry`, it only works out the receipt."""

    records: Fetch | Merge
    count: int
    stem: Path
    compression: str | None
    text_index: bool
    dry: bool = False

    def __len__(self) -> int:
        return self.count

    def __call__(self, tick: Tick) -> Receipt:
        log = Log()
        with ShardFile(self.stem, self.compression, self.text_index, self.dry) as file:
            for _, frames in self.records.chunks(log, tick):
                file.write(frames)
            shard = file.finish() if file.records else None
        names = log.observed[0] if log.observed else ()
        observed = {n: np.concatenate([part[n] for part in log.observed]).tolist() for n in names}
        receipt = Receipt(shard, log.skipped, observed)
        if not self.dry:
            content = vars(receipt) | {"shard": shard and asdict(shard)}
            write_atomically(_receipt_path(self.stem), json.dumps(content).encode(), sync=False)
        return receipt


def _receipt_path(stem: Path) -> Path:
    return stem.with_name(f"{stem.name}.receipt")


def finished_receipt(stem: Path) -> Receipt | None:
    """Return the receipt of an earlier run, if it is whole and its files match it."""
    try:
        content = json.loads(_receipt_path(stem).read_bytes())
        receipt = Receipt(
            **content | {"shard": content["shard"] and shard_from_json(content["shard"])}
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None
    files = receipt.shard.files if receipt.shard else []
    return None if any(file_fault(stem.parent, file) for file in files) else receipt
