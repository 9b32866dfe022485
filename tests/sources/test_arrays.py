import numpy as np
import pytest

import recordkit as rk
from tests.oracles import everything

VALUES = np.arange(5 * 6 * 7, dtype=">i4").reshape(5, 6, 7)


@pytest.mark.parametrize("values", [VALUES, np.asfortranarray(VALUES), VALUES.astype("<c8")])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_reads_every_way_that_numpy_saves(tmp_path, save, values):
    path = tmp_path / "arr_0.data"
    with open(path, "wb") as file:
        save(file, values)
    rows = np.array([4, 0, 0, 3, 1, 2])
    assert np.array_equal(rk.sources.Arrays(path).take(rows)["arr_0"], values[rows])


@pytest.mark.parametrize(
    ("labels", "classes", "codes"),
    [
        (np.array([[2], [0], [2]], "u1"), ("0", "1", "2"), [2, 0, 2]),
        (np.array([1.0, 0.0, 1.0]), ("0", "1"), [1, 0, 1]),
        (np.array([1, -1, 1]), ("-1", "1"), [1, 0, 1]),
        (np.array(["dog", "cat", "dog"]), ("cat", "dog"), [1, 0, 1]),
        (np.array([True, False, True]), ("0", "1"), [1, 0, 1]),
    ],
)
def test_a_label_becomes_a_class_field(tmp_path, labels, classes, codes):
    source = rk.sources.Arrays({"y": labels}, label="y")
    split = rk.convert(source, tmp_path, split="train=1", shuffle=False)["train"]
    assert split.schema["y"].classes == classes
    assert everything(split)["y"].tolist() == codes


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ({"a": np.zeros(3), "b": np.zeros(4)}, {}, "a has 3, b has 4"),
        ({"a": np.zeros((3, 0))}, {}, "cannot be stored"),
        ({"a": np.zeros(0)}, {}, "no rows"),
        ({"a": 5}, {}, "single value"),
        ({"a": [1, "x"]}, {}, "int, str objects"),
        ({"a": np.zeros(3, "M8[s]")}, {}, "datetime64"),
        ({"a": np.ma.masked_equal([1, 2], 2)}, {}, "masked"),
        ({"a": np.eye(3)}, {"label": "a"}, "one-hot"),
        ({"a": np.array([0.5, 1])}, {"label": "a"}, "whole numbers"),
        ({"a": np.eye(3)}, {"bits": "b"}, "no field 'b'"),
        ({"a": np.diag([1, 1, 255])}, {"bits": "a"}, "Record 2 .* holds 255"),
    ],
)
def test_refuses_arrays_with_the_cause(tmp_path, arrays, options, cause):
    with pytest.raises(rk.InputError, match=cause):
        rk.convert(rk.sources.Arrays(arrays, **options), tmp_path)


def test_refuses_damaged_and_pickled_files(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    np.savez(tmp_path / "a.npz", a=VALUES)
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    npy, npz = (tmp_path / "a.npy").read_bytes(), (tmp_path / "a.npz").read_bytes()
    for content, cause in [
        (npy[:-1], "cut short"),
        (npy + npy, "More was saved"),
        (npy[:30], "header is damaged"),
        (b"1,2,3\n", "not a .npy"),
        (npz[:-30], "not a whole .npz"),
        (npz[:400] + b"\xff" + npz[401:], "Bad CRC"),
        ((tmp_path / "objects.npy").read_bytes(), "pickled"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(rk.InputError, match=f"bad.*{cause}"):
            rk.sources.Arrays(tmp_path / "bad")
