import gzip
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordkit.format import framing, scan, spans
from tests.oracles import framed


@given(st.lists(st.binary(max_size=300), min_size=1, max_size=30))
def test_frames_are_those_of_the_definition(payloads):
    frames = framing.frame(spans.from_objects(payloads)).copy()
    assert framing.all_intact(frames)
    assert frames.values.tobytes() == b"".join(map(framed, payloads))


@pytest.mark.parametrize("sizes", [(5, 5, 5), (0, 9, 3)])
def test_one_crc_call_finds_every_flipped_bit(sizes):
    frames = spans.from_objects([framed(bytes(range(size))) for size in sizes])
    for bit in range(8 * len(frames.values)):
        broken = frames.copy()
        broken.values[bit // 8] ^= 1 << bit % 8
        assert not framing.all_intact(broken, spans.one_length(frames))
        record = np.searchsorted(frames.offsets, bit // 8, "right") - 1
        assert [number for number, _ in framing.damaged(broken)] == [record]


@given(st.lists(st.binary(max_size=60), min_size=1, max_size=20), st.data())
def test_a_scan_loses_only_the_damaged_record(payloads, data):
    frames = list(map(framed, payloads))
    bad = data.draw(st.integers(0, len(frames) - 1))
    broken = bytearray(frames[bad])
    broken[data.draw(st.integers(0, len(broken) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    content = b"".join([*frames[:bad], broken, *frames[bad + 1 :]])
    parts = list(scan.scan(content[at : at + 7] for at in range(0, len(content), 7)))
    kept = [f.tobytes() for part in parts if isinstance(part, scan.Block) for f in part.frames]
    assert kept == frames[:bad] + frames[bad + 1 :]
    gaps = [(part.offset, part.size) for part in parts if isinstance(part, scan.Gap)]
    assert gaps == [(sum(map(len, frames[:bad])), len(broken))]


def test_inflates_every_member_and_notices_a_cut():
    content = gzip.compress(b"") + gzip.compress(bytes(3 << 20)) + zlib.compress(b"end")
    assert b"".join(scan.inflate(iter([content]))) == bytes(3 << 20) + b"end"
    with pytest.raises(scan.StreamError, match="cut short"):
        list(scan.inflate(iter([content[:-1]])))
