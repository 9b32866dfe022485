import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from tests.oracles import everything, payloads


@pytest.mark.slow
@given(
    count=st.integers(4, 300),
    weights=st.lists(st.integers(1, 9), min_size=1, max_size=4),
    shards=st.integers(1, 6),
    how=st.sampled_from([{}, {"stratify": "kind"}, {"group_by": "group"}]),
    shuffle=st.booleans(),
)
def test_splits_are_disjoint_complete_and_of_the_size_asked(
    new_folder, count, weights, shards, how, shuffle
):
    kinds = np.random.default_rng(count).integers(0, 3, count) ** 2
    arrays = {"id": np.arange(count), "kind": kinds, "group": np.arange(count) % 23}
    split = {f"s{i}": weight / sum(weights) for i, weight in enumerate(weights)}
    dataset = rk.convert(arrays, new_folder(), split=split, shards=shards, shuffle=shuffle, **how)
    found = {name: everything(dataset[name]) for name in split}
    assert sorted(np.concatenate([b["id"] for b in found.values()])) == list(range(count))
    for name, batch in found.items():
        sizes = [len(payloads([file])) for file in dataset[name].files]
        assert min(sizes) >= max(1, max(sizes) - 1)
        assert shuffle or (np.diff(batch["id"]) > 0).all()
        if "group_by" in how:
            others = [b["group"] for other, b in found.items() if other != name]
            assert not any(np.isin(batch["group"], groups).any() for groups in others)
        elif min(split.values()) * count >= 1:
            assert abs(len(batch["id"]) - split[name] * count) < 1
        for kind in (0, 1, 4) if "stratify" in how else ():
            fair = (kinds == kind).mean() * len(batch["id"])
            assert abs((batch["kind"] == kind).sum() - fair) <= max(1, len(split) - 1)
    assert max(len(s.files) for s in dataset.values()) == min(
        shards, max(map(len, dataset.values()))
    )


@pytest.mark.parametrize(
    ("split", "sizes"),
    [
        (None, [90, 10]),
        ("train=70%, val=20.5%, test=9.5%", [70, 21, 9]),
        ("eval=7,train=rest", [7, 93]),
        ("eval=1,train=rest", [1, 99]),
        ("train=rest,eval=.25", [75, 25]),
        ({"a": 60, "b": 40}, [60, 40]),
        ({"a": 0.999, "b": 0.001}, [99, 1]),
    ],
)
def test_fractions_percentages_and_counts(tmp_path, split, sizes):
    assert (
        list(map(len, rk.convert({"x": np.arange(100)}, tmp_path, split=split).values())) == sizes
    )


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        ("train=0.8,eval=0.1", "sum to 0.9"),
        ("train=80,eval=10", "sum to 90"),
        ("train=100,eval=rest", "every split a record"),
        ("train=0.9,eval=10", "not both"),
        ("a=rest,b=rest", "Only one"),
        ("a=0.5,A=0.5", "twice"),
        ("a=1.0,b=0", "above zero"),
        ("0.9,0.1", "Write it like"),
        ("../x=1", "cannot be called"),
        ("all=1", "TFDS"),
    ],
)
def test_refuses_what_would_leave_records_out(tmp_path, split, cause):
    with pytest.raises(rk.InputError, match=cause):
        rk.convert({"x": np.arange(100)}, tmp_path, split=split)


def test_the_shuffle_is_global_and_follows_the_seed(new_folder):
    def first_shard(seed):
        dataset = rk.convert({"id": np.arange(10_000)}, new_folder(), seed=seed, shards=9)
        return everything(dataset["train"][:1000])["id"]

    assert np.bincount(first_shard(0) // 1000).min() > 60
    assert np.array_equal(first_shard(0), first_shard(0))
    assert (first_shard(0) == first_shard(1)).mean() < 0.01
