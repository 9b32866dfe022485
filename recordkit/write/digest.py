"""A digest of records that does not depend on their order, to notice an append that repeats some.

It is made of the checksums that the frames end in, so it costs next to nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordkit.columns import Ragged
from recordkit.format import framing

_SAMPLE, _STORED = 256, 16
_FEWEST = 4  # Checksums that must be comparable before a share means anything.


@dataclass(frozen=True)
class Digest:
    """The count and sum of the checksums, and the smallest of them, as a sample by content."""

    records: int = 0
    total: int = 0
    least: tuple[int, ...] = ()

    def with_frames(self, frames: Ragged) -> "Digest":
        if not len(frames):
            return self
        sums = framing.numbers_at(frames.values, "<u4")[frames.offsets[1:] - framing.FOOTER]
        few = sums[sums < self.least[-1]] if len(self.least) == _SAMPLE else sums
        least = tuple(np.sort(few)[:_SAMPLE].tolist())
        return merged([self, Digest(len(sums), int(sums.sum(dtype=np.uint64)), least)])

    def to_json(self) -> dict[str, Any]:
        least = "".join(f"{number:08x}" for number in self.least[:_STORED])
        return {"records": self.records, "sum": f"{self.total:016x}", "least": least}

    @classmethod
    def from_json(cls, content: Any) -> "Digest | None":
        try:
            least = np.frombuffer(bytes.fromhex(content["least"]), ">u4").tolist()
            return cls(int(content["records"]), int(content["sum"], 16), tuple(least))
        except (KeyError, TypeError, ValueError):
            return None

    def equals(self, other: "Digest") -> bool:
        return (self.records, self.total) == (other.records, other.total)

    def overlaps(self, other: "Digest") -> bool:
        """Say whether most of the records of one are in the other. Tables may repeat by nature."""
        end = min(
            each.least[-1] if each.records > len(each.least) else 2**32 for each in (self, other)
        )
        samples = [[number for number in each.least if number <= end] for each in (self, other)]
        ours, theirs = map(set, samples)
        distinct = len(ours) + len(theirs) >= 0.9 * sum(map(len, samples))
        fewer = min(len(ours), len(theirs))
        return distinct and fewer >= _FEWEST and 2 * len(ours & theirs) > fewer


def merged(digests: Iterable[Digest]) -> Digest:
    each = list(digests)
    least = sorted(number for digest in each for number in digest.least)[:_SAMPLE]
    total = sum(digest.total for digest in each) % 2**64
    return Digest(sum(digest.records for digest in each), total, tuple(least))
