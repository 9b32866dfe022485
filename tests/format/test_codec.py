import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit.dataset.split import view_of
from recordkit.schema import NUMBERS
from tests.oracles import Columns, as_lists, every_kind, everything, examples


def stored(source, folder, **options):
    return rk.convert(source, folder, split="train=1", shuffle=False, **options)["train"]


@pytest.mark.slow
@settings(max_examples=150)
@given(
    dtype=st.sampled_from(NUMBERS),
    shape=st.lists(st.integers(1, 6), max_size=3),
    count=st.integers(1, 9),
    byte_order=st.sampled_from("<>"),
    memory_order=st.sampled_from("CF"),
    name=st.text("aé/ .:", min_size=1, max_size=3) | st.just("long" * 40),
)
def test_any_numbers_come_back_bit_for_bit(
    new_folder, dtype, shape, count, byte_order, memory_order, name
):
    size = count * int(np.prod(shape)) * np.dtype(dtype).itemsize
    values = np.frombuffer(np.random.default_rng(size).bytes(size), dtype).reshape(count, *shape)
    given_as = values.astype(values.dtype.newbyteorder(byte_order), order=memory_order)
    split = stored({name: given_as}, new_folder())
    found = everything(split)[name]
    assert (found.dtype, found.shape, found.tobytes()) == (dtype, values.shape, values.tobytes())
    for example, row in zip(examples(split.files), values, strict=True):
        if dtype == "float32":
            np.testing.assert_array_equal(np.array(example[name], "f4"), row.reshape(-1))
        elif not shape and values.dtype.kind in "iu" and dtype != "uint64":
            assert example == {name: [int(row)]}
        else:
            assert example == {name: [row.tobytes()]}


@pytest.mark.slow
@given(st.lists(st.integers(1, 11), min_size=1, max_size=3))
def test_bits_and_bools_are_packed_high_bit_first(new_folder, shape):
    values = np.random.default_rng(shape).random((5, *shape)) < 0.5
    pillow_style = (values * np.uint8(255)).view(bool)
    arrays = {"bits": values.astype("f8"), "flags": pillow_style, "one": pillow_style.flat[:5]}
    split = stored(rk.sources.Arrays(arrays, bits="bits"), new_folder())
    for example, row, one in zip(examples(split.files), values, values.flat, strict=False):
        packed = [np.packbits(row).tobytes()]
        assert example == {"bits": packed, "flags": packed, "one": [int(one)]}
    batch = everything(split)
    assert (batch["bits"].dtype, batch["flags"].dtype, batch["one"].dtype) == ("f4", bool, bool)
    assert np.array_equal(batch["bits"], values)
    assert np.array_equal(batch["flags"], values)


@pytest.mark.slow
@given(st.lists(st.tuples(st.text(max_size=45), st.text(max_size=9)), min_size=1, max_size=40))
def test_short_strings_keep_the_fixed_layout(new_folder, rows):
    first, second = map(list, zip(*rows, strict=True))
    folder = new_folder()
    split = stored({"a": first, "id": np.arange(len(rows)), "b": second}, folder)
    assert view_of(split).store.layout.fixed
    assert examples(split.files) == [
        {"a": [a.encode()], "b": [b.encode()], "id": [i]} for i, (a, b) in enumerate(rows)
    ]
    assert [(record["a"], record["b"]) for record in split] == rows
    assert rk.verify(folder) == []


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 7, 200])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_every_kind_of_field_reads_right_in_protobuf_and_here(tmp_path, count, compression):
    source = every_kind(count)
    split = stored(source, tmp_path, compression=compression, shards=min(count, 3))
    for i, example in enumerate(examples(split.files)):
        for name, field in source.schema.items():
            if field.optional and not source.columns[f"__has_{name}__"][i]:
                assert name not in example
                assert split[i][name] is None
                continue
            value = source.columns[name][i : i + 1]
            value = value.values if isinstance(value, rk.Ragged) else value
            if field.encoding in ("raw", "packed"):
                assert example[name] == [
                    (np.packbits(value) if name == "flags" else value).tobytes()
                ]
            else:
                assert example[name] == as_lists(value.reshape(-1))
    rows = np.random.default_rng(0).integers(0, count, 50)
    expected = source.take(rows)
    expected["grid"] = np.unpackbits(expected["grid"], axis=1, count=12).reshape(-1, 3, 4)
    assert {n: as_lists(c) for n, c in split[rows].items()} == {
        n: as_lists(c) for n, c in expected.items()
    }
    assert all(len(column) == 0 for column in split[[]].values())
    assert rk.verify(tmp_path) == []


def test_opaque_records_are_stored_as_they_are(tmp_path):
    records = np.array([b"", b"\xff\0", b"anything"], object)
    source = Columns({"record": rk.Field("bytes", encoding="record")}, {"record": records})
    assert everything(stored(source, tmp_path))["record"].tolist() == records.tolist()


@pytest.mark.parametrize(
    ("field", "column", "cause"),
    [
        (rk.Field("uint8"), np.array([300, 1]), "must be uint8"),
        (rk.Field("float32", [3]), np.zeros((2, 4), "f4"), r"shape \(3,\)"),
        (rk.Field("int64", classes="ab"), np.array([0, 2]), "Record 1 .* classes are 0 to 1"),
        (rk.Field("string"), np.array(["a", None], object), "neither text nor bytes"),
    ],
)
def test_a_column_that_does_not_fit_its_field_is_never_cast(tmp_path, field, column, cause):
    with pytest.raises(rk.InputError, match=cause):
        stored(Columns({"x": field}, {"x": column}), tmp_path / "out")
    assert not (tmp_path / "out").exists()
