"""`bucket_by` is an order: it keeps the loader's promises, and leaves little padding."""

import json
import os
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit.loader.orders import bucketed
from tests.oracles import flip, ids


def with_lengths(folder, lengths, **options):
    offsets = np.append(0, np.cumsum(lengths))
    tokens = pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], "i4"))
    # The other field's size says nothing of the list's.
    text = ["x" * (n * 37 % 300) for n in range(len(lengths))]
    table = pa.table({"id": np.arange(len(lengths)), "tokens": tokens, "text": text})
    return rk.convert(table, folder, split="train=1", **options)["train"]


@pytest.fixture(scope="module")
def long_tailed(tmp_path_factory):
    lengths = np.random.default_rng(0).lognormal(3.5, 1, 40_000).astype(int) + 1
    return with_lengths(tmp_path_factory.mktemp("long"), lengths, shuffle=False, shards=8)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return with_lengths(tmp_path_factory.mktemp("small"), np.arange(203) * 7 % 50, shards=3)


def ranks_of(split, size, world, state=None, **options):
    options = {"bucket_by": "tokens", "world_size": world} | options
    loaders = [rk.Loader(split, size, rank=rank, **options) for rank in range(world)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def real_ids(steps):
    return [n for step in steps for b in step for n in b["id"][b.get("__mask__", slice(None))]]


@pytest.mark.parametrize("shuffle", [True, "stream", False])
def test_there_is_little_padding_and_ranks_have_like_lengths(long_tailed, shuffle):
    loaders = ranks_of(long_tailed, 32, 2, shuffle=shuffle, pad=True, fields=["id", "tokens"])
    steps = list(zip(*loaders, strict=True))
    assert sorted(real_ids(steps)) == list(range(40_000))
    batches = [batch for step in steps for batch in step]
    real = sum(batch["tokens_length"].sum() for batch in batches)
    assert real > 0.9 * sum(batch["tokens"].size for batch in batches)
    means = np.array([[batch["tokens_length"].mean() for batch in step] for step in steps])
    assert np.quantile(means.max(1) / means.min(1), 0.9) < 1.1
    if shuffle:  # Batches do not come from short to long.
        assert abs(np.corrcoef(means[:300, 0], np.arange(300))[0, 1]) < 0.2


def test_the_first_batch_needs_only_a_part_of_the_split(tmp_path):
    split = with_lengths(tmp_path, np.arange(6000) % 9, shuffle=False, shards=4)
    flip(split.files[-1], offset=os.path.getsize(split.files[-1]) // 2)
    batches = iter(rk.Loader(split, 2, bucket_by="tokens"))
    assert len(next(batches)["id"]) == 2
    with pytest.raises(rk.DamagedDatasetError):
        list(batches)


@settings(max_examples=40)
@given(
    st.sampled_from([True, "stream", False]),
    st.sampled_from(["keep", "pad"]),
    st.lists(st.tuples(st.integers(2, 9), st.integers(1, 3), st.integers(0, 3)), max_size=2),
    st.tuples(st.integers(2, 9), st.integers(1, 3)),
)
def test_resuming_with_any_batch_sizes_gives_each_record_once(small, shuffle, end, stops, last):
    options, seen, state = {"shuffle": shuffle, "remainder": end, "lanes": 4}, [], None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bucketed, "POOL_STEPS", 5)
        for size, world, count in stops:
            loaders = ranks_of(small, size, world, state, **options)
            seen += real_ids(islice(zip(*loaders, strict=True), count))
            state = loaders[0].state_dict(batches=count)
        loaders = ranks_of(small, *last, state, **options)
        assert sorted(seen + real_ids(zip(*loaders, strict=True))) == list(range(203))
        for resumed, fresh in zip(loaders, ranks_of(small, *last, **options), strict=True):
            fresh.set_epoch(1)  # The next epoch is in buckets of the new size.
            assert ids(resumed) == ids(fresh)


def test_what_is_dropped_is_not_always_the_longest(small):
    loader = rk.Loader(small, 16, shuffle=True, bucket_by="tokens", remainder="drop")
    epochs = [ids(loader) for _ in range(8)]
    assert len({*map(tuple, epochs)}) == 8
    assert set().union(*epochs) == set(range(203))


@pytest.mark.parametrize(("field", "key"), [("text", len), ("id", int)])
def test_a_text_or_a_number_can_give_the_length(small, field, key):
    loader = rk.Loader(small, 7, bucket_by=field)
    found = [key(value) for batch in loader for value in batch[field]]
    assert found == sorted(map(key, small[field]))


def test_a_field_that_gives_no_length_and_a_state_without_buckets_are_refused(small):
    with pytest.raises(rk.InputError, match=r"'words' is not stored.*made from.*id, tokens, text"):
        rk.Loader(small, 4, bucket_by="words")
    with pytest.raises(rk.InputError, match="Set shuffle and bucket_by"):
        ranks_of(small, 4, 1, rk.Loader(small, 4).state_dict())
