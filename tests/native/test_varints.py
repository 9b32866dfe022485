"""Lists of integers, through the kernels and through their twin, beside protobuf."""

import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessages

import recordkit as rk
from recordkit import native
from recordkit.columns import offsets_of
from recordkit.errors import BadRecordError
from recordkit.format import wire
from recordkit.format.decode import decode
from recordkit.format.layout import Layout
from tests.oracles import framed

needs_kernels = pytest.mark.skipif(not native.read_varints, reason="the kernels are not in use")

proto = FileDescriptorProto(name="varints.proto", syntax="proto3")
proto.message_type.add(name="Int64List").field.add(
    name="value",
    number=1,
    type=FieldDescriptorProto.TYPE_INT64,
    label=FieldDescriptorProto.LABEL_REPEATED,
)
Int64List = GetMessages([proto])["Int64List"]


def delimited(tag, content):
    return bytes([tag]) + wire.varint(len(content)) + content


def read(lists, dtype):
    """Decode an Example for each serialized Int64List."""
    entries = [delimited(10, b"x") + delimited(18, delimited(26, each)) for each in lists]
    frames = [framed(delimited(10, delimited(10, entry))) for entry in entries]
    data = np.frombuffer(b"".join(frames), "u1").copy()
    schema = rk.Schema({"x": rk.Field(dtype, (None,), encoding="int64_list")})
    offsets = offsets_of(np.array([len(frame) for frame in frames]))
    return decode(Layout(schema, False), rk.Ragged(data, offsets), ["x"])["x"]


@pytest.fixture(params=[pytest.param("kernels", marks=needs_kernels), "twin"])
def way(request, monkeypatch):
    if request.param == "twin":
        monkeypatch.setattr(native, "read_varints", None)
    return request.param


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])
def test_what_protobuf_wrote_is_read(way, dtype, monkeypatch):
    if way == "kernels":
        monkeypatch.delattr("recordkit.format.wanted.WantedFeatures.values")
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    for _ in range(20):
        rows = [[limits.min, limits.max]]
        for length in random.choice([0, 1, 2, 31, 64, 65, 200], 5):
            numbers = random.integers(limits.min, limits.max, length, endpoint=True)
            rows.append((numbers >> random.integers(0, limits.bits, length)).tolist())
        column = read([Int64List(value=row).SerializeToString() for row in rows], dtype)
        assert [row.tolist() for row in column] == rows
        assert (column.values.dtype, column.values.flags.writeable) == (dtype, True)


def test_any_bytes_are_read_or_refused_as_protobuf_does(way):
    random, refused = np.random.default_rng(0), 0
    for _ in range(300):
        size = random.integers(1, 150)
        goes_on = random.random(size) < random.choice([0.2, 0.6, 0.8, 1])
        packed = delimited(
            10, (random.integers(0, 128, size) | goes_on << 7).astype("u1").tobytes()
        )
        try:
            expected = list(Int64List.FromString(packed).value)
        except DecodeError:
            refused += 1
            with pytest.raises(BadRecordError) as caught:
                read([b"", packed], "int64")
            assert (caught.value.index, caught.value.reason) == (1, "is not a tf.train.Example")
        else:
            assert read([b"", packed], "int64")[1].tolist() == expected
    assert 50 < refused < 250


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("bool", 2), ("int8", -129), ("uint8", 256), ("uint16", -1), ("int32", 1 << 31)],
)
def test_a_number_that_the_dtype_cannot_hold_is_named(way, dtype, number):
    lists = [Int64List(value=row).SerializeToString() for row in ([0, 1], [], [1, number, 0])]
    with pytest.raises(BadRecordError) as caught:
        read(lists, dtype)
    assert caught.value.index == 2
    assert caught.value.reason == f"has a value of 'x' that is out of range: {number}"


@needs_kernels
def test_the_kernels_stay_within_their_buffers():
    for size in range(1, 150):
        whole = np.ones(size, "u1"), np.array([0]), np.array([size])
        native.count_varints(*whole, offsets := np.empty(2, "i8"))
        assert offsets.tolist() == [0, size]
        for room in size - 1, size, size + 1:
            assert native.read_varints(*whole, 0, 1, np.empty(room, "i2")) == (room == size)
    for start, end in (-1, 2), (3, 2), (0, 5):
        outside = bytes(4), np.array([start]), np.array([end])
        with pytest.raises(ValueError, match="do not fit"):
            native.count_varints(*outside, np.empty(2, "i8"))
        with pytest.raises(ValueError, match="do not fit"):
            native.read_varints(*outside, 0, 1, np.empty(9, "i8"))
