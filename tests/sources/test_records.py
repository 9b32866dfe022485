import itertools

import numpy as np
import pytest

import recordkit as rk
from recordkit.sources import records
from tests.oracles import as_lists, every_kind, everything, examples


@pytest.fixture
def read(new_folder, monkeypatch):
    monkeypatch.setattr(records, "_SAMPLES_IN_A_CHUNK", 2)

    def convert(reader, on_error="fail", **options):
        source = rk.sources.Records(reader, **options)
        return rk.convert(source, new_folder(), split="train=1", shuffle=False, on_error=on_error)[
            "train"
        ]

    return convert


IMAGES, LABELS = np.arange(30, dtype="u1").reshape(5, 2, 3), np.arange(5)
NAMES = {"names": ["image", "label"]}


def reusing_a_buffer():
    buffer = np.empty((2, 3), "u1")
    for image, label in zip(IMAGES, LABELS, strict=True):
        buffer[:] = image
        yield {"image": buffer, "label": label}


@pytest.mark.parametrize(
    ("reader", "options"),
    [
        (reusing_a_buffer, {}),
        (reusing_a_buffer(), {}),
        (lambda: reusing_a_buffer, {}),
        (list(zip(IMAGES, range(5), strict=True)), NAMES),
        (
            [
                list(zip(IMAGES[part], LABELS[part], strict=True))
                for part in (slice(3), slice(3, 5))
            ],
            NAMES,
        ),
        ([(IMAGES[:3], LABELS[:3]), (IMAGES[3:], LABELS[3:])], NAMES | {"batched": True}),
        ([{"image": IMAGES.tolist(), "label": LABELS}], {"schema": "image:uint8[2,3],label:int64"}),
    ],
)
def test_samples_and_batches_from_any_reader(read, reader, options):
    split = read(reader, **options)
    assert str(split.schema) == "image:uint8[2,3],label:int64"
    assert examples(split.files) == [
        {"image": [IMAGES[i].tobytes()], "label": [i]} for i in range(5)
    ]


def test_the_schema_is_inferred_from_all_samples(read):
    samples = [{"n": 1, "tags": [], "raw": b"a\0", "pair": [1, 2], "late": None}] * 3
    split = read([*samples, {"n": 0.5, "tags": ["é", ""], "raw": b"", "pair": [3], "late": True}])
    assert str(split.schema) == "n:float64,tags:string[?],raw:bytes,pair:int64[?],late:bool"
    found = examples(split.files)
    assert found[0] == {"n": [np.float64(1).tobytes()], "tags": [], "raw": [b"a\0"], "pair": [1, 2]}
    assert (found[3]["tags"], found[3]["late"]) == (["é".encode(), b""], [1])


def test_every_kind_of_field_with_a_given_schema(read, tmp_path):
    original = rk.convert(every_kind(), tmp_path)["train"]
    found, expected = everything(read(original, schema=original.schema)), everything(original)
    assert {n: as_lists(c) for n, c in found.items()} == {
        n: as_lists(c) for n, c in expected.items()
    }


def test_classes_by_name_and_encoded_images(read):
    schema = {
        "image": rk.Field("uint8", (None, None, 1), encoding="image"),
        "label": rk.Field("int64", classes=["cat", "dog"]),
    }
    split = read([(IMAGES[0], "dog"), (IMAGES[1].T, 0)], schema=schema)
    assert [(r["image"][..., 0].tolist(), r["label"]) for r in split] == [
        (IMAGES[0].tolist(), 1),
        (IMAGES[1].T.tolist(), 0),
    ]


@pytest.mark.parametrize(
    ("good", "bad", "schema", "cause"),
    [
        (1, "one", None, "is text, not a number"),
        ([1, 2], 3, None, "has the shape"),
        (IMAGES[0], IMAGES[0].T, None, r"has the shape \(3, 2\)"),
        (1, 2**70, None, "holds int"),
        (1, {"a": 1}, None, "holds dict"),
        ([1.0], [2**60 + 1, 0.5], None, "mixes numbers"),
        ("a", "\ud800", None, "is not valid Unicode"),
        (1, 300, "x:uint8", "is 300, which does not fit uint8"),
        (1, -1, "x:uint64", "is -1"),
        (1, 1.5, "x:int64", "is 1.5"),
        (1, float("nan"), "x:int64", "is nan"),
        (0.1, 1e39, "x:float32", r"is 1e\+39"),
        ([1, 0], [1, 2], "x:bits[2]", "is 2"),
        ([1, 0], [1], "x:int8[2]", "has the shape"),
        (1, None, "x:int8", "is missing"),
    ],
)
def test_a_sample_that_does_not_fit_is_named_or_skipped(read, good, bad, schema, cause):
    samples = [{"x": good}] * 3 + [{"x": bad}, {"x": good}]
    with pytest.raises(rk.InputError, match=f"Sample 3: 'x' {cause}"):
        read(samples, schema=schema)
    assert len(read(samples, schema=schema, on_error="skip")) == 4


def test_other_keys_and_a_used_iterator_are_refused(read, tmp_path):
    with pytest.raises(rk.InputError, match="Sample 1: 'lable' is not among"):
        read([{"label": 1}, {"lable": 1}])
    source = rk.sources.Records(iter([{"x": 1}, {"x": "a"}, {"x": 2}]))
    for cause in "Sample 1", "partly used":
        with pytest.raises(rk.InputError, match=cause):
            rk.convert(source, tmp_path)


def test_limit_stops_an_endless_reader_and_does_not_shorten_a_later_conversion(new_folder):
    source = rk.sources.Records(lambda: ({"n": n} for n in itertools.count()))
    for limit in 5, 20:
        assert sum(map(len, rk.convert(source, new_folder(), limit=limit).values())) == limit


@pytest.mark.parametrize("before", [0, 1, 5000])
def test_nan_among_text_is_missing(tmp_path, before):
    values = [float("nan")] * before + ["x", float("nan"), "z"]
    for source in rk.sources.Records({"s": value} for value in values), {"s": values}:
        split = rk.convert(source, tmp_path, split="train=1", shuffle=False, overwrite=True)[
            "train"
        ]
        assert [record["s"] for record in split] == [None] * before + ["x", None, "z"]


def test_a_dataframe_gives_its_rows(tmp_path):
    import pandas as pd

    frame = pd.DataFrame({"a": [1, 2], "s": ["x", None]})
    for reader in frame, [frame]:
        split = rk.convert(
            rk.sources.Records(reader), tmp_path, split="train=1", shuffle=False, overwrite=True
        )
        assert list(split["train"]) == [{"a": 1, "s": "x"}, {"a": 2, "s": None}]


def test_an_unsupported_type_is_named(tmp_path):
    import torch

    tensor = torch.ones(2, dtype=torch.bfloat16)
    for make in (lambda: rk.sources.Records([{"x": tensor}])), (lambda: {"x": tensor}):
        with pytest.raises(rk.InputError, match=r"'x' is torch\.bfloat16"):
            rk.convert(make(), tmp_path)


def test_a_later_dimension_that_varies_is_explained(tmp_path):
    clips = [{"clip": np.zeros((2, n))} for n in (9, 10)]
    with pytest.raises(rk.InputError, match=r"\(2, 10\).*Only the first dimension may vary"):
        rk.convert(rk.sources.Records(clips), tmp_path / "out")
