"""Lists of objects go in as a list for each member, and come out as pyarrow had them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit.sources.arrow import json_lines

WHOLE = {"split": "train=1", "shuffle": False}
USER, BOT = {"role": "user", "n": 1}, {"role": "bot", "n": 2, "call": {"name": "f"}}

CALLS = st.fixed_dictionaries({}, optional={"name": st.none() | st.just("f"), "k": st.just(2.5)})
MESSAGES = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", None])},
    optional={"n": st.integers(0, 9), "call": st.none() | CALLS.filter(bool)},
)
CHATS = st.lists(st.none() | st.lists(st.none() | MESSAGES, max_size=3), min_size=1, max_size=6)


def table(chats):
    return pa.table({"id": range(len(chats)), "chat": chats})


def as_arrow_has_them(*groups):
    return pa.array([chat for chats in groups for chat in chats]).to_pylist()


def chats_in(split):
    return split.to_arrow()["chat"].to_pylist()


@pytest.mark.slow
@settings(max_examples=60, deadline=None)
@given(CHATS, st.booleans())
def test_chats_come_back_whichever_line_first_shows_a_member(new_folder, chats, is_nested):
    rows = [{"a": {"chat": chat}} if is_nested else {"chat": chat} for chat in chats]
    folder = new_folder()
    folder.mkdir(exist_ok=True)
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_lines, "_FIRST_BLOCK", 1)
        patch.setattr(json_lines, "_BLOCK", 1)
        dataset = rk.convert(rk.sources.Jsonl(folder / "a.jsonl"), folder / "out", **WHOLE)
    assert dataset["train"].to_arrow().to_pylist() == pa.array(rows).to_pylist()


@pytest.mark.slow
@settings(max_examples=60, deadline=None)
@given(CHATS, CHATS)
def test_given_splits_share_the_members_of_both(new_folder, first, second):
    for items in ([item for chat in each for item in chat or ()] for each in (first, second)):
        assume(not items or any(items))  # Nulls alone do not say that they stand for objects.
    folder = new_folder()
    folder.mkdir(exist_ok=True)
    pq.write_table(table(first), folder / "a.parquet")
    given = {"train": rk.sources.Parquet(folder / "a.parquet"), "eval": table(second)}
    dataset = rk.convert(given, folder / "out", shuffle=False)
    assert chats_in(dataset["train"]) + chats_in(dataset["eval"]) == as_arrow_has_them(
        first, second
    )


def test_each_member_is_a_list_even_if_all_have_one_length(tmp_path):
    dataset = rk.convert(table([[USER, USER]] * 3), tmp_path / "a", **WHOLE)
    assert str(dataset.schema) == "id:int64,chat.role:string[?],chat.n:int64[?]"
    assert dataset["train"][0]["chat.role"].tolist() == ["user", "user"]


@pytest.mark.parametrize("more", [[[USER]], [[BOT], None], [[]], [None], [[BOT, USER], []]])
def test_appended_objects_may_lack_a_member_that_was_null_before(tmp_path, more):
    first = [[USER, BOT], None]
    rk.convert(table(first), tmp_path / "a", **WHOLE)
    dataset = rk.convert(table(more), tmp_path / "a", append=True)
    assert chats_in(dataset["train"]) == as_arrow_has_them(first, more)


def test_appended_objects_cannot_lack_a_member_that_was_never_null(tmp_path):
    rk.convert(table([[USER]] * 2), tmp_path / "a", **WHOLE)
    with pytest.raises(rk.RecordkitError, match=r"chat\.n"):
        rk.convert(table([[{"role": "bot"}]]), tmp_path / "a", append=True)


def test_members_are_picked_and_one_that_no_field_holds_is_named(tmp_path):
    pq.write_table(table([[USER | {"calls": [{"a": 1}]}]]), file := tmp_path / "a.parquet")
    with pytest.raises(
        rk.InputError, match=r"'chat.calls' holds lists of lists of structs.*--drop"
    ):
        len(rk.sources.Parquet(file))
    for options, names in [
        ({"drop": "chat.calls"}, ["id", "chat.role", "chat.n"]),
        ({"drop": "chat"}, ["id"]),
        ({"fields": "chat.role"}, ["chat.role"]),
        ({"fields": "chat", "drop": "chat.calls", "rename": {"chat": "c"}}, ["c.role", "c.n"]),
    ]:
        assert [*rk.sources.Parquet(file, **options).schema] == names
