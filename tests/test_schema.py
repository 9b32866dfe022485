import numpy as np
import pytest

import recordkit as rk


def test_parses_a_layout_as_people_type_it():
    schema = rk.Schema.parse(" features : Float32[14], label:bits[80, 80x80],n:uint8, t:str[?],")
    assert dict(schema) == {
        "features": rk.Field(np.float32, (14,)),
        "label": rk.Field("bits", (80, 80, 80)),
        "n": rk.Field("uint8"),
        "t": rk.Field(str, (None,)),
    }
    assert rk.Schema.parse(str(schema)) == schema


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ("", "NAME:TYPE"),
        ("float32[3]", "NAME:TYPE"),
        ("a:float[3]", "float32"),
        ("a:uint8[0]", "1 or more"),
        ("a:uint8[-1]", "Cannot read"),
        ("a:uint8[3", "Cannot read"),
        ("a:uint8,a:int8", "twice"),
        ("a:uint8[2,?]", "first dimension"),
        ("a:uint8[50000,50000]", "2 GiB"),
        ("__mask__:bool", "double underscores"),
    ],
)
def test_refuses_a_bad_layout_with_its_cause(layout, cause):
    with pytest.raises(rk.InputError, match=cause):
        rk.Schema.parse(layout)


def test_ragged_indexes_like_a_list_of_arrays():
    rows = [[0, 1], [], [2], [3, 4, 5]]
    ragged = rk.Ragged(np.arange(6), np.array([0, 2, 2, 3, 6]))
    assert ragged[-1].tolist() == rows[-1]
    for index in (slice(1, 4), slice(3, 1), slice(None, None, -2)):
        assert [row.tolist() for row in ragged[index]] == rows[index]
    assert [row.tolist() for row in ragged[[3, 0, 3]]] == [rows[3], rows[0], rows[3]]
