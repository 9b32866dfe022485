"""Each kernel, with each instruction set, beside its NumPy reference and the format's definition."""

import os
from functools import partial
from importlib import import_module

import google_crc32c
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from recordkit.columns import object_array
from recordkit.errors import BadRecordError
from recordkit.format import wire
from recordkit.format.encode import encode
from recordkit.format.features import Features
from recordkit.format.layout import Layout
from recordkit.format.wanted import WantedFeatures
from recordkit.native import reference
from tests.oracles import framed

try:
    compiled = import_module("recordkit.native._kernels")
except ImportError:
    if os.environ.get("CI"):
        raise
    pytest.skip("the kernels were not built", allow_module_level=True)

SETS = compiled.instruction_sets()
sizes = st.integers(1, 70) | st.sampled_from([784, 4095, 4096, 4099, 10_001])
seeds, shifts = st.integers(0, 2**32), st.integers(0, 33)


@pytest.fixture(params=SETS)
def kernels(request):
    compiled.use(request.param)
    yield compiled
    compiled.use(SETS[-1])


def placed(shape, dtype, shift):
    """Return an array at an odd address, which ends where its allocation does."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.full(shift + size, 0xAB, np.uint8)[shift:].view(dtype).reshape(shape)


def shard(random, count, size, shift):
    data = placed(count * (size + 16), "u1", shift)
    data[:] = np.frombuffer(b"".join(framed(random.bytes(size)) for _ in range(count)), "u1")
    return data


def gathered(module, files, size, picks, spans, shift, check=True):
    rows = len(picks[0])
    columns = tuple(
        (at, n, cast, placed((rows, n), "f4" if cast else "u1", shift)) for at, n, cast in spans
    )
    return module.gather(files, size + 16, *picks, columns, check), [c[3] for c in columns]


@given(size=sizes, rows=st.integers(0, 23), seed=seeds, shift=shifts)
def test_gather_copies_and_casts(kernels, size, rows, seed, shift):
    random = np.random.default_rng(seed)
    files = tuple(shard(random, 5, size, shift) for _ in range(3))
    picks = random.integers(0, 3, rows), random.integers(0, 5, rows), random.permutation(rows)
    at = int(random.integers(0, size))
    spans = [(0, size + 16, False), (12 + at, size - at, True), (12 + at, 1, False)]
    expected = np.empty((rows, size + 16), "u1")
    for owner, record, place in zip(*picks, strict=True):
        expected[place] = files[owner].reshape(5, -1)[record]
    for module in kernels, reference:
        damaged, columns = gathered(module, files, size, picks, spans, shift)
        assert damaged == -1
        for (at, count, _), column in zip(spans, columns, strict=True):
            assert np.array_equal(column, expected[:, at : at + count])


@given(size=sizes, seed=seeds, shift=shifts, where=st.floats(0, 1), bit=st.integers(0, 7))
def test_gather_names_the_first_damaged_frame(kernels, size, seed, shift, where, bit):
    random = np.random.default_rng(seed)
    data, records = shard(random, 11, size, shift), random.permutation(11)
    bad = random.choice(11, 2, replace=False)
    data.reshape(11, -1)[records[bad], round(where * (size + 15))] ^= 1 << bit
    picks = np.zeros(11, "i8"), records, np.arange(11)
    for module in kernels, reference:
        assert gathered(module, (data,), size, picks, [(12, size, False)], 0)[0] == bad.min()
        assert gathered(module, (data,), size, picks, [(12, size, False)], 0, False)[0] == -1


@given(widths=st.lists(sizes, max_size=4), rows=st.integers(0, 11), seed=seeds, shift=shifts)
def test_frame_writes_tfrecords(kernels, widths, rows, seed, shift):
    random = np.random.default_rng(seed)
    pieces = tuple(
        random.integers(0, 256, (random.choice([1, rows]), n + 3), "u1")[
            :: random.choice([1, -1]), 3:
        ]
        for n in widths
    )
    payloads = [b"".join(p[row % len(p)].tobytes() for p in pieces) for row in range(rows)]
    for module in kernels, reference:
        module.frame(out := placed((rows, sum(widths) + 16), "u1", shift), pieces)
        assert out.tobytes() == b"".join(map(framed, payloads))


@given(count=sizes, rows=st.integers(0, 5), seed=seeds, shift=shifts)
def test_unpack_bits_equals_numpy(kernels, count, rows, seed, shift):
    packed = placed((rows, (count + 7) // 8), "u1", shift)
    packed[:] = np.random.default_rng(seed).integers(0, 256, packed.shape)
    for module in kernels, reference:
        module.unpack_bits(packed, count, out := placed((rows, count), "f4", shift))
        assert np.array_equal(out, np.unpackbits(packed, axis=1, count=count))


@pytest.mark.parametrize("shift", [0, 1, 4, 20])
@pytest.mark.parametrize("count", [1024, 1029, 300_003])
def test_outputs_large_enough_for_streaming_stores(kernels, count, shift):
    random, rows = np.random.default_rng(count), 9_000_000 // (4 * count) + 1
    packed = random.integers(0, 256, (rows, (count + 7) // 8), "u1")
    kernels.unpack_bits(packed, count, out := placed((rows, count), "f4", shift))
    assert np.array_equal(out, np.unpackbits(packed, axis=1, count=count))
    data = shard(random, 3, count, shift)
    picks = np.zeros(rows, "i8"), np.arange(rows) % 3, np.arange(rows)
    damaged, (floats,) = gathered(kernels, (data,), count, picks, [(12, count, True)], shift)
    assert damaged == -1
    assert np.array_equal(floats, data.reshape(3, -1)[picks[1], 12:-4])


HUGE = 2**63 - 1


@pytest.mark.parametrize(
    "change",
    [
        *({"size": size} for size in (0, 15, -24, HUGE)),
        *({"owners": [owner]} for owner in (1, -1, HUGE)),
        *({"records": [record]} for record in (2, -1, HUGE, 2**61)),
        *({"places": [place]} for place in (1, -1, HUGE)),
        *({"span": span} for span in ((-1, 4), (21, 4), (0, 0), (0, -4), (HUGE, 4), (4, HUGE))),
        {"places": [0, 0]},
        {"records": np.zeros(2, "i4")},
        {"cast": True},
        {"out": b"read-only"},
        {"file": np.zeros(23, "u1")},
        {"file": np.zeros(96, "u1")[::2]},
    ],
    ids=str,
)
def test_gather_refuses_what_lies_outside_its_buffers(change):
    def call(size=24, owners=(0,), records=(1,), places=(0,), span=(20, 4), cast=False, **arrays):
        file, out = arrays.get("file", np.zeros(48, "u1")), arrays.get("out", np.zeros(4, "u1"))
        picks = map(np.array, (owners, records, places))
        return compiled.gather((file,), size, *picks, ((*span, cast, out),), False)

    assert call() == -1
    with pytest.raises((ValueError, IndexError, BufferError)):
        call(**change)


@pytest.mark.parametrize(
    ("out", "piece"),
    [((2, 19), (2, 4)), ((2, 21), (2, 4)), ((2, 20), (3, 4)), ((2, 15), (2, 1)), ((40,), (2, 4))],
)
def test_frame_refuses_pieces_that_do_not_fit(out, piece):
    with pytest.raises(ValueError, match=r"frame|piece"):
        compiled.frame(np.zeros(out, "u1"), (np.zeros(piece, "u1"),))


@pytest.mark.parametrize(
    ("count", "floats"), [(16, 31), (16, 48), (0, 0), (-8, 8), (HUGE, 8), (17, 17)]
)
def test_unpack_bits_refuses_rows_that_do_not_fit(count, floats):
    with pytest.raises(ValueError, match="same rows"):
        compiled.unpack_bits(np.zeros(4, "u1"), count, np.zeros(floats, "f4"))


def test_file_marks_are_those_of_stat(tmp_path):
    (tmp_path / "é").touch()
    os.utime(tmp_path / "é", ns=(-5, -1_500_000_007))
    paths = tuple(os.fsencode(tmp_path / name) for name in ("é", "missing", ""))
    assert compiled.file_marks(paths) == reference.file_marks(paths)
    assert compiled.file_marks(paths)[24:48] == bytes(24) != compiled.file_marks(paths)[:24]
    assert compiled.file_marks(()) == b""
    with pytest.raises(TypeError):
        compiled.file_marks(("text",))


@given(st.lists(st.integers(0, 40) | st.sampled_from([0, 20_000, 300_000]), max_size=12), seeds)
def test_spans_are_read_as_slices_of_the_file(tmp_path_factory, steps, seed):
    data = np.random.default_rng(seed).integers(0, 256, 700_000, "u1")
    data.tofile(path := tmp_path_factory.getbasetemp() / "spans")
    starts, ends = np.cumsum(steps[: len(steps) // 2 * 2], dtype="i8").reshape(-1, 2).T.copy()
    expected = b"".join(data[a:b].tobytes() for a, b in zip(starts, ends, strict=True))
    with open(path, "rb") as file:
        for module in compiled, reference:
            out = placed(int((ends - starts).sum()), "u1", 1)
            assert out[: module.read_spans(file.fileno(), starts, ends, out)].tobytes() == expected
            for wrong in ([0], [len(out) + 1]), ([5], [2]), ([0, 1], [1]), ([-9], [-8]):
                with pytest.raises(OSError):
                    module.read_spans(file.fileno(), *map(np.array, wrong), out)


@given(
    shape=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    ways=st.tuples(*[st.booleans()] * 3),
    shift=shifts,
)
def test_place_blocks_takes_any_strides(shape, ways, shift):
    (mirrored, turned, floats), random = ways, np.random.default_rng(shift)
    blocks = random.integers(-99, 99, (*shape, 8, 8), "i2")[:, :: -1 if mirrored else 1]
    blocks = blocks.transpose(1, 0, 3, 2) if turned else blocks
    factors = random.integers(-2, 3, (8, 8)).astype("f4" if floats else "i2")
    outs = [np.zeros((8 * len(blocks), 8 * blocks.shape[1], 3), factors.dtype) for _ in range(2)]
    for module, out in zip((compiled, reference), outs, strict=True):
        module.place_blocks(blocks, factors, out[..., 1])
    assert np.allclose(*outs, atol=1e-3)
    with pytest.raises(ValueError):
        compiled.place_blocks(blocks, factors, np.zeros((9, 8), factors.dtype))


@given(size=st.just(0) | sizes, so_far=st.integers(0, 2**32 - 1), seed=seeds, shift=shifts)
def test_crc32c_carries_on_from_any_crc(kernels, size, so_far, seed, shift):
    data = placed(size, "u1", shift)
    data[:] = np.random.default_rng(seed).integers(0, 256, size)
    assert kernels.crc32c(data, so_far) == google_crc32c.extend(so_far, data.tobytes())


@given(size=st.just(0) | sizes, page=st.integers(4, 40) | st.just(1024), seed=seeds, shift=shifts)
def test_page_crcs_are_those_of_each_page(kernels, size, page, seed, shift):
    data = placed(size, "u1", shift)
    data[:] = np.random.default_rng(seed).integers(0, 256, size)
    expected = [google_crc32c.value(data[at : at + page].tobytes()) for at in range(0, size, page)]
    for module in kernels, reference:
        assert np.frombuffer(module.page_crcs(data, page), "u4").tolist() == expected
        with pytest.raises(ValueError):
            module.page_crcs(data, 0)


@given(seed=seeds, shift=shifts, count=st.integers(0, 20))
def test_spans_and_bounds_are_those_that_numpy_takes(seed, shift, count):
    random = np.random.default_rng(seed)
    lengths = random.integers(0, 9, (3, 5))
    files = tuple(placed(total, "u1", shift) for total in lengths.sum(1))
    for file in files:
        file[:] = random.integers(0, 256, len(file))
    owners, records = random.integers(0, 3, count), random.integers(0, 5, count)
    compiled.index_bounds(
        (*lengths.cumsum(1),), owners, records, bounds := np.empty((2, count), "i8")
    )
    ends = lengths.cumsum(1)[owners, records]
    assert bounds.tolist() == [(ends - lengths[owners, records]).tolist(), ends.tolist()]
    compiled.copy_spans(
        files, owners, *bounds, out := placed(lengths[owners, records].sum(), "u1", 1)
    )
    assert out.tobytes() == b"".join(
        files[n][a:b].tobytes() for n, a, b in zip(owners, *bounds, strict=True)
    )


@pytest.mark.parametrize(
    "span", [(1, 0, 2), (-1, 0, 2), (0, -1, 1), (0, 3, 5), (0, 3, 1), (0, 0, 3), (0, 0, 1)]
)
def test_a_span_outside_its_buffers_is_refused(span):
    with pytest.raises(ValueError, match="do not fit"):
        compiled.copy_spans((bytes(4),), *np.array([span]).T.copy(), bytearray(2))
    with pytest.raises(ValueError, match="out of range"):
        compiled.index_bounds((bytes(8),), np.array([0]), np.array([1]), np.empty((2, 1), "i8"))


def test_mutated_examples_give_what_the_general_parser_gives():
    def outcome(read):
        try:
            values, offsets = read()
        except BadRecordError as error:
            return error.index, error.reason
        return [np.asarray(each).tobytes() for each in values], offsets.tolist()

    columns = {"b": object_array([b"xy"]), "f": np.ones((1, 2), "f4"), "i": np.array([300])}
    schema = rk.Schema.parse("b:bytes,f:float32[2],i:int64")
    kinds = {name.encode(): wire.list_tag(field.encoding) for name, field in schema.items()}
    whole, random, quick = (
        encode(Layout(schema, False), columns)[0][12:-4],
        np.random.default_rng(0),
        0,
    )
    for _ in range(300):
        payload = whole[: random.choice([len(whole)] * 3 + [random.integers(1, len(whole))])].copy()
        payload[random.integers(len(payload))] = random.choice([0, 2, 10, 18, 26, 98, 128, 255])
        data = np.frombuffer(framed(whole.tobytes()) + framed(payload.tobytes()), "u1").copy()
        frames = rk.Ragged(data, np.array([0, len(whole) + 16, len(data)]))
        quick += len((wanted := WantedFeatures(frames, kinds))._found)
        for key, kind in kinds.items():
            general = outcome(lambda: Features(frames).values(key, kind))  # noqa: B023
            assert outcome(partial(wanted.values, key)) == general
    assert quick > 100 or not rk.native.find_values
