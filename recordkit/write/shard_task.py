"""The task that writes one shard, and the receipt that it leaves."""

import json
from dataclasses import asdict, dataclass

import numpy as np

from recordkit.format.checksums import file_fault, size_fault
from recordkit.format.manifest import ShardInfo, shard_from_json
from recordkit.parallel.runner import Tick
from recordkit.storage.medium import medium_of
from recordkit.storage.output import Output
from recordkit.storage.paths import Location
from recordkit.write.checks.sampled import Sample, Sampler, Sampling
from recordkit.write.digest import Digest
from recordkit.write.scatter.stages import Merge
from recordkit.write.shard_file import ShardFile
from recordkit.write.take_rows import Fetch, Log


@dataclass(frozen=True)
class Receipt:
    """A staged shard. It has no `shard` if every one of its records was skipped."""

    shard: ShardInfo | None
    skipped: list[str]
    observed: dict[str, list[int]]
    digest: Digest | None = None
    sample: Sample | None = None


@dataclass(frozen=True)
class ShardTask:
    """Writes one shard: the same bytes each time. If `dry`, it only works out the receipt."""

    records: Fetch | Merge
    count: int
    stem: Location
    receipt: Location
    compression: str | None
    text_index: bool
    dry: bool = False
    sampling: Sampling | None = None

    def __len__(self) -> int:
        return self.count

    def __call__(self, tick: Tick) -> Receipt:
        log, digest, sampler = Log(), Digest(), Sampler(self.sampling)
        with ShardFile(self.stem, self.compression, self.text_index, self.dry) as file:
            for _, frames in self.records.chunks(log, tick):
                file.write(frames)
                digest = digest.with_frames(frames)
                sampler.add(frames)
            shard = file.finish() if file.records else None
        names = log.observed[0] if log.observed else ()
        observed = {n: np.concatenate([part[n] for part in log.observed]).tolist() for n in names}
        receipt = Receipt(shard, log.skipped, observed, digest, sample := sampler.finish())
        if not self.dry:
            content = vars(receipt) | {"shard": shard and asdict(shard), "digest": vars(digest)}
            content["sample"] = sample.to_json()
            with Output(self.receipt, lasting=False) as output:
                output.write(json.dumps(content).encode())
                output.publish()
        return receipt


def check_receipt(tick: Tick, path: Location, staging: Location, count: int) -> Receipt | None:
    """Return the receipt of an earlier run, if it is whole and the files in `staging` match it."""
    try:
        content = json.loads(path.read_bytes())
        shard = content["shard"] and shard_from_json(content["shard"])
        digest = content.get("digest") and Digest(**content["digest"])
        sample = Sample.from_json(content.get("sample", {}))
        receipt = Receipt(**content | {"shard": shard, "digest": digest, "sample": sample})
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    # An object is stored whole before its receipt is, so reading it again would tell little.
    fault = file_fault if medium_of(staging).can_rename else size_fault
    damaged = any(fault(staging, file) for file in (shard.files if shard else []))
    tick(count)
    return None if damaged else receipt
