"""`pad=` in every loader, and the lists that a transform returns."""

import pickle
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk

ROWS = [
    {
        "id": n,
        "tokens": [*range(1, n % 7 + 1)],
        "boxes": np.full((n % 3, 4), n, "f4"),
        "words": ["a", "bé"][: n % 3],
    }
    for n in range(21)
]


def framework(name, **own):
    def load(*arguments, **options):
        return import_module(f"recordkit.{name}").load(*arguments, **options, **own)

    return pytest.param(load, id="-".join([name, *map(str, own.values())]), marks=pytest.mark.slow)


PYTHON = [rk.Loader, framework("torch", num_workers=1), framework("tensorflow", engine="indexed")]
LOADERS = [*PYTHON, framework("tensorflow", engine="graph"), framework("paddle")]
pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:No ccache found")


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    return rk.convert(rk.sources.Records(ROWS), folder, split="train=1", shuffle=False)["train"]


def by_hand(rows, width, value):
    width = width or max(map(len, rows))
    return [[*row[:width], *[value] * (width - len(row))] for row in rows]


@pytest.mark.parametrize("load", LOADERS)
def test_every_loader_gives_rectangles_and_one_warning(lists, load, caplog):
    pad, values = {"tokens": 4, "boxes": None, "words": None}, {"boxes": -1}
    loader = load(lists, 4, pad=pad, pad_value=values, remainder="pad")
    blank = {"tokens": [], "boxes": np.zeros((0, 4)), "words": []}
    for _ in range(2):
        for at, batch in zip(range(0, 21, 4), loader, strict=True):
            rows = [*ROWS, blank, blank, blank][at : at + 4]
            tokens, boxes = [r["tokens"] for r in rows], [r["boxes"].tolist() for r in rows]
            assert np.asarray(batch["tokens"]).tolist() == by_hand(tokens, 4, 0)
            assert np.asarray(batch["tokens_length"]).tolist() == [min(len(t), 4) for t in tokens]
            assert np.asarray(batch["boxes"]).tolist() == by_hand(boxes, None, [-1] * 4)
            assert np.asarray(batch["boxes_length"]).tolist() == [*map(len, boxes)]
            words = np.array(batch["words"], object)
            words = [[w if isinstance(w, str) else w.decode() for w in row] for row in words]
            assert words == by_hand([r["words"] for r in rows], None, "")
    (warning,) = caplog.messages
    assert "6 of 'tokens' to 4, among the 21 " in warning
    if hasattr(loader, "element_spec"):
        assert loader.element_spec["tokens"].shape == (4, 4)
        assert loader.element_spec["boxes"].shape.as_list() == [4, None, 4]


@settings(max_examples=30)
@given(st.integers(1, 9), st.none() | st.integers(1, 8), st.integers(-5, 5), st.booleans())
def test_padding_equals_that_of_plain_lists(lists, size, width, value, has_kernel):
    with pytest.MonkeyPatch.context() as patch:
        if not has_kernel:
            patch.setattr("recordkit.loader.padding.native", SimpleNamespace(copy_spans=None))
        options = {"pad": {"tokens": width}, "pad_value": value, "shuffle": True}
        for batch in rk.Loader(lists, size, **options):
            rows = [ROWS[n]["tokens"] for n in batch["id"]]
            assert batch["tokens"].tolist() == by_hand(rows, width, value)
            assert isinstance(batch["boxes"], rk.Ragged)


def test_a_look_warns_of_the_rows_that_it_cut(lists, caplog):
    next(iter(rk.Loader(lists, 7, pad={"tokens": 2})))
    assert "4 of 'tokens' to 2, among the 7 " in caplog.text


@pytest.mark.slow
def test_x_can_name_the_lengths_and_those_of_y_stay_out_of_it(lists):
    load = partial(import_module("recordkit.torch").load, lists, 4, pad=True)
    x, y = next(iter(load(x=["tokens", "tokens_length"], y="id")))
    assert x["tokens_length"].tolist() == y.tolist() == [0, 1, 2, 3]
    assert "tokens_length" not in next(iter(load(y="tokens")))[0]


@pytest.mark.slow
def test_keras_can_weigh_a_loss_for_each_token_by_the_padded_rows(lists):
    options = {"pad": {"tokens": 6}, "remainder": "pad", "x": "id", "y": "tokens"}
    *_, (_, y, weights) = import_module("recordkit.tensorflow").load(lists, 4, **options)
    loss = import_module("keras").losses.SparseCategoricalCrossentropy(reduction="sum")
    assert float(loss(y, np.full((4, 6, 8), 1 / 8), weights)) == pytest.approx(6 * np.log(8))


def test_fields_can_name_the_lengths(lists):
    batch = next(iter(rk.Loader(lists, 2, pad=True, fields=["tokens", "tokens_length"])))
    assert [*batch] == ["tokens", "tokens_length"]


def test_rows_that_happen_to_be_alike_can_be_padded(tmp_path):
    split = rk.convert({"tokens": np.ones((5, 2), "i4")}, tmp_path, split="train=1")["train"]
    assert next(iter(rk.Loader(split, 2, pad={"tokens": 3})))["tokens"].tolist() == [[1, 1, 0]] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad": 512}, "a length for each field"),
        ({"pad": {"id": 3}}, "'id' is int64, so it cannot be padded. The lists: tokens, boxes"),
        ({"pad": {"token": 3}}, "'token' is not among the fields"),
        ({"pad": {"tokens": 0}}, "whole number of 1 or more"),
        ({"pad": {"tokens": 10**12}}, "over 16 GB"),
        ({"pad": {"tokens": 3}, "pad_value": 0.5}, "int64, which cannot be padded with 0.5"),
        ({"pad": True, "pad_value": -1}, "'words' holds text"),
        ({"pad": {"tokens": 3}, "pad_value": {"boxes": 1}}, "names 'boxes', and pad does not"),
        ({"pad_value": -1}, "nothing to fill"),
        (
            {"pad": True, "pad_value": {"box": 1}, "transform": lambda r, rng: r},
            "not among the padded",
        ),
        ({"transform": lambda record: record}, r"called as fn\(record, rng\)"),
        ({"pad": True, "transform": lambda r, rng: r | {"boxes_length": 1}}, "of that name"),
        ({"pad": {"new": 3}, "transform": lambda r, rng: r}, "the transform gives only"),
    ],
)
def test_what_cannot_be_padded_is_refused(lists, options, message):
    with pytest.raises(rk.RecordkitError, match=message):
        next(iter(rk.Loader(lists, 4, **options)))


def made_lists(record, rng):
    """The first batch of two has only empty lists, or lists of one length."""
    n = int(record["id"])
    return {
        "late": [0.5] * (n // 5),
        "alike": np.arange(1 + n // 5, dtype="i2"),
        "pairs": [[n, n]] * (n // 5),
        "boxes": record["boxes"].tolist()[1:],
        "id": [n] * (n // 5),
        "fixed": [n, n],
    }


@pytest.mark.parametrize("load", PYTHON)
def test_the_lists_of_a_transform_have_one_type_and_form_in_every_batch(lists, load):
    types = {"late": "f8", "alike": "i2", "pairs": "i8", "boxes": "f4", "id": "i8"}
    for at, batch in zip(range(0, 21, 2), load(lists, 2, transform=made_lists), strict=True):
        right = [made_lists(row, None) for row in ROWS[at : at + 2]]
        assert np.asarray(batch["fixed"]).tolist() == [row["fixed"] for row in right]
        for name, dtype in types.items():
            assert np.asarray(batch[name].values).dtype == dtype
            found = [np.asarray(batch[name][row]).tolist() for row in range(len(right))]
            assert found == [np.asarray(row[name]).tolist() for row in right]
        assert batch["boxes"].values.shape[1:] == (4,)


def longer_late(record, rng):
    return {"tokens": [1] * (2 + (record["id"] > 400)), "half": 0.5 if record["id"] > 450 else 1}


def test_a_field_that_changes_only_later_is_an_error_with_the_remedy(numbered):
    split = numbered(500)
    with pytest.raises(rk.InputError, match=r"record 401 .* pad=\{'tokens': None\}"):
        list(rk.Loader(split, 4, transform=longer_late))
    with pytest.raises(rk.InputError, match=r"record 451 .*'half' of float64.*int64"):
        list(rk.Loader(split, 4, transform=longer_late, pad={"tokens": None}))
    loader = rk.Loader(split[:450], 4, transform=longer_late, pad={"tokens": None})
    widths = [batch["tokens"].shape[1] for batch in pickle.loads(pickle.dumps(loader))]
    assert widths == [2] * 100 + [3] * 13
