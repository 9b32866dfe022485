"""`detection_targets` gives what torchvision's detectors take."""

from importlib import import_module

import numpy as np
import pytest

import recordkit as rk
from recordkit.errors import OptionError

pytestmark = pytest.mark.slow

SCHEMA = {
    "boxes": rk.Field("float64", (None, 4), role="boxes"),
    "labels": rk.Field("uint8", (None,), follows="boxes"),
    "crowd": rk.Field("bool", (None,), follows="boxes"),
    "words": rk.Field("string", (None,), follows="boxes"),
    "tokens": rk.Field("int64", (None,)),
}
ROWS = [
    {
        "boxes": np.arange(4.0 * n).reshape(n, 4),
        "labels": [255, 0, 3][:n],
        "crowd": [True, False, True][:n],
        "words": ["a"] * n,
        "tokens": [1] * 5,
    }
    for n in (0, 0, 3, 0, 1)
]


@pytest.fixture(scope="module")
def rkt():
    return import_module("recordkit.torch")


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    source, folder = rk.sources.Records(ROWS, schema=SCHEMA), tmp_path_factory.mktemp("boxes")
    return rk.convert(source, folder, split="train=1", shuffle=False)["train"]


@pytest.mark.parametrize("pad", [None, True, {"boxes": 7}])
@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_each_image_gets_its_own_boxes(rkt, split, pad, remainder):
    for load in rkt.load, rk.Loader:
        batches = load(split, 2, pad=pad, remainder=remainder)
        targets = [target for batch in batches for target in rkt.detection_targets(batch)]
        for target, row in zip(targets, ROWS + ROWS[:1] * (remainder == "pad"), strict=True):
            types = {name: str(tensor.dtype)[6:] for name, tensor in target.items()}
            assert types == {"boxes": "float32", "labels": "int64", "crowd": "bool"}
            assert np.array_equal(target["boxes"], row["boxes"])
            assert target["labels"].tolist() == [label + 1 for label in row["labels"]]
            assert target["crowd"].tolist() == row["crowd"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": ["tokens"]}, "has no 'boxes', only tokens"),
        ({"fields": ["boxes"]}, "has no 'labels'"),
        ({"x": "tokens", "y": "boxes"}, "not a tuple"),
        ({"x": ["boxes", "labels"], "pad": True}, "no 'boxes_length'"),
        ({"pad": {"boxes": 2}}, "one whole number for each"),
    ],
)
def test_a_batch_that_does_not_fit_is_refused(rkt, split, options, message):
    (batch,) = rkt.load(split, 5, **options)
    with pytest.raises(OptionError, match=message):
        rkt.detection_targets(batch)
