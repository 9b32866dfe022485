"""Which records the checks sample, and all that they find in them.

Hashing the content of every record would slow a conversion by a tenth or more. But two random
samples of about the square root of a split's size have enough records in common to tell.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from recordkit.schema import Schema
from recordkit.write.checks.class_spread import odd_classes
from recordkit.write.checks.halves import halves
from recordkit.write.checks.overlap import overlaps
from recordkit.write.checks.roles import class_labels, content_of, is_bulky, marks_gaps_with_nan
from recordkit.write.checks.sampled import Sample, Sampling, joined
from recordkit.write.plan import Plan, ShardSpec

_MATCHES = 36  # Expected between the samples of a split and of its copy.
_WHOLE, _WHOLE_BYTES = 1024, 4_000_000  # So small a split is sampled whole.
_MOST = 1 << 16  # Of a split. In larger samples, hashes of 32 bits would match by chance.
_FOR_HALVES = 128
_FIELDS = 16  # The most of one role. They are spread over a wider table.


def samplings(plan: Plan) -> dict[ShardSpec, Sampling]:
    """Return what each shard's task is to sample. It depends only on the plan."""
    sizes = Counter[str]()
    for spec in plan.shards:
        sizes[spec.split] += len(spec.places)
    compares = bool(plan.division.given) and len(sizes) > 1
    if not (names := _fields(plan.layout.schema, compares)):
        return {}
    whole = min(_WHOLE if compares else _FOR_HALVES, _WHOLE_BYTES // plan.record_bytes)
    enough = min(math.isqrt(_MATCHES * max(sizes.values())), _MOST) if compares else 32
    wanted, passed, found = max(whole, enough), Counter[str](), {}
    for spec in plan.shards:
        size, before, total = len(spec.places), passed[spec.split], sizes[spec.split]
        passed[spec.split] += size
        if plan.options.shuffle:  # The first records are a random sample, and lie together.
            count = among = min(wanted - before, size)
        else:
            share = wanted * (before + size) // total - wanted * before // total
            count, among = min(share, size), size
        if count > 0:
            found[spec] = Sampling(plan.layout, names, count, among, f"{spec.split} {spec.number}")
    return found


def _fields(schema: Schema, compares: bool) -> tuple[str, ...]:
    gappy = [name for name, f in schema.items() if f.optional or marks_gaps_with_nan(f)]
    roles = [gappy if len(gappy) > 1 else []]
    if compares:
        content = content_of(schema)
        roles += [content, [name for name in content if is_bulky(schema[name])]]
    spread = (role[n] for role in roles for n in _spread(len(role)))
    return tuple(dict.fromkeys([*spread, *(class_labels(schema) if compares else ())]))


def _spread(count: int) -> list[int]:
    return [*map(int, np.linspace(0, count - 1, _FIELDS))] if count > _FIELDS else [*range(count)]


def findings(
    plan: Plan, samples: Mapping[str, Sample], records: Mapping[str, int], adds: bool
) -> Iterator[str]:
    """Yield warnings about the records of each split. If it `adds`, the dataset has others too."""
    schema, given = plan.layout.schema, plan.division.given
    yield from overlaps(schema, samples, records, given)
    # A given split may lack a field that the others have.
    pooled = joined([sample for split, sample in samples.items() if split not in given])
    groups = [pooled, *(samples[split] for split in given if split in samples)]
    yield from [warning for each in groups if len(each) for warning in halves(schema, each)][:1]
    if not adds:
        yield from odd_classes(plan, samples)
