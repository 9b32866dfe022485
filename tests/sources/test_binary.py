import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from tests.oracles import everything, examples


@pytest.mark.slow
@given(
    bits=st.integers(1, 70),
    byte_order=st.sampled_from(["little", "big"]),
    bit_order=st.sampled_from(["little", "big"]),
    padding=st.sampled_from(["start", "end"]),
    header=st.integers(0, 9),
)
def test_every_way_of_packing_gives_the_same_records(
    new_folder, bits, byte_order, bit_order, padding, header
):
    random, folder = np.random.default_rng(bits), new_folder()
    floats, grids = random.random((7, 3), "f4"), random.integers(0, 2, (7, bits), "u1")
    spare = (-bits % 8, 0) if padding == "start" else (0, -bits % 8)
    records = [
        row.astype(">f4" if byte_order == "big" else "<f4").tobytes()
        + b"xyz"
        + np.packbits(np.pad(grid, spare, constant_values=1), bitorder=bit_order).tobytes()
        for row, grid in zip(floats, grids, strict=True)
    ]
    for name, part in (("run[1]a.bin", records[:4]), ("run[1]b.bin", records[4:])):
        (folder / name).write_bytes(b"h" * header + b"".join(part))
    source = rk.sources.Binary(
        folder / "run*.bin",
        layout=f"x:float32[3],skip[3],y:bits[{bits}]",
        byte_order=byte_order,
        bit_order=bit_order,
        bit_padding=padding,
        header_bytes=header,
    )
    split = rk.convert(source, folder / "out", split="train=1", shuffle=False)["train"]
    assert examples(split.files) == [
        {"x": row.tolist(), "y": [np.packbits(grid).tobytes()]}
        for row, grid in zip(floats, grids, strict=True)
    ]
    assert np.array_equal(everything(split)["y"], grids)


def test_a_partial_record_is_refused_with_the_arithmetic_or_skipped_on_request(tmp_path):
    (tmp_path / "run3.bin").write_bytes(bytes(128_117))
    source = rk.sources.Binary(tmp_path / "run3.bin", layout="f:float32[14],y:bits[80,80,80]")
    with pytest.raises(
        rk.InputError, match="128,117 bytes is 2 records of 64,056 bytes, with 5 left"
    ):
        rk.convert(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    dataset = rk.convert(source, tmp_path / "out", on_error="skip")
    assert sum(map(len, dataset.values())) == 2
    assert "5 left over" in (tmp_path / "out" / "manifest.json").read_text()


def test_refuses_missing_empty_and_repeated_files(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "one").write_bytes(b"1")
    for names, cause in (["nope*"], "no such"), (["empty"], "no records"), (["one", "o*"], "twice"):
        with pytest.raises(rk.InputError, match=cause):
            rk.sources.Binary([tmp_path / name for name in names], layout="a:uint8")
