import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import recordkit as rk
from recordkit.kinds import KINDS, kind_of
from tests.oracles import Columns

EXAMPLES = {
    "Kind": rk.Field("uint8", (9, 10)),
    "ClassNumbers": rk.Field("int8", classes=["a", "b"]),
    "BoolArray": rk.Field("bool", (9, 10)),
    "Bits": rk.Field("bits", (9, 10)),
    "Pixels": rk.Field("uint8", (9, 10, 3), encoding="pixels"),
    "ImageFiles": rk.Field("uint16", (9, 10, 2), encoding="image"),
    "MaskPixels": rk.Field("int16", (9, 10), role="mask"),
    "MaskFiles": rk.Field("uint8", (9, 10, 1), encoding="image", role="mask"),
}

# These define the wire format: what a field's encoding can be, and which kind each one is.
MAY_TEST_AN_IMAGES_ENCODING = {"schema.py", "kinds/image_kinds.py"}
NAMES = r"""["'](image|pixels)["']"""
TEST_OF_AN_ENCODING = re.compile(
    rf"\.encoding\s*([=!]=|(not )?in)\s*[(\[{{]?([\"']\w+[\"'],\s*)*{NAMES}"
    rf"|{NAMES}\s*([=!]=|(not )?in)[\s(\[{{]*[\w.\[\]]+\.encoding"
    r"|(?<![.\w])is_image\((?!self)"
)


def test_only_the_wire_format_tests_an_images_encoding():
    root = Path(rk.__file__).parent
    files = {path.relative_to(root).as_posix(): path for path in root.rglob("*.py")}
    testing = {name for name, path in files.items() if TEST_OF_AN_ENCODING.search(path.read_text())}
    assert testing == MAY_TEST_AN_IMAGES_ENCODING, "Ask kind_of(field) instead."


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if not kind.is_boxes], ids=lambda kind: kind.__name__
)
@pytest.mark.parametrize("unpack", [True, False])
def test_each_kind_is_stored_and_delivered_in_the_types_that_it_states(kind, unpack, tmp_path):
    field = EXAMPLES[kind.__name__]
    own = kind_of(field)
    assert type(own) is kind
    dtype, shape = own.stored_type()
    column = np.ones((2, *shape), dtype)
    if own.holds_files:
        column[:] = own.stored_file(np.ones(field.shape, field.dtype))
    split = rk.convert(Columns({"a": field}, {"a": column}), tmp_path, split="train=1")["train"]
    (batch,) = rk.Loader(split, 2, unpack=unpack)
    assert (batch["a"].dtype, batch["a"].shape[1:]) == own.delivered_type(unpack)


def test_a_field_is_pickled_without_its_kind():
    asked, fresh = rk.Field("bits", (3,)), rk.Field("bits", (3,))
    kind_of(asked)
    assert pickle.dumps(asked) == pickle.dumps(fresh)
    assert b"kind" not in pickle.dumps(asked)
    for twin in pickle.loads(pickle.dumps(asked)), copy.copy(asked):
        assert twin == asked
        assert kind_of(twin).field is twin
