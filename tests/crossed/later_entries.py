"""The axis `later`: how an appended batch differs from the first. Each entry appends one."""

from dataclasses import replace

from tests.crossed.dividing_entries import WHOLE
from tests.crossed.schema_entries import TAGS, numbers


def alike(world):
    world.append(world.batch())


def few_classes(world):
    world.append(world.batch(classes=world.classes[1:3]))


def new_class(world):
    world.append(world.batch(classes=world.classes[:0:-1]))


def text_class(world):
    """Classes that were numbers, perhaps, are joined by one that is not."""
    world.append(world.batch(classes=["3+", str(world.classes[1])]), refusal="label", or_right=True)


def class_order(world):
    world.append(world.batch(classes=world.classes[2::-1], tags=tuple(TAGS[::-1])))


def no_options(world):
    """The dataset knows its label, features and shorter side."""
    world.append(world.batch(options={}))


def narrower_types(world):
    columns = {
        "weight": numbers("int64", lambda rng, n: n),
        "count": numbers("uint8", lambda rng, n: n % 100),
    }
    world.append(world.batch(changed=columns))


def narrower_values(world):
    """No gaps, and lists of one length."""
    columns = {
        "age": numbers("int64", lambda rng, n: n),
        "tokens": numbers("int64", lambda rng, n: [n, 1], (2,)),
    }
    world.append(world.batch(changed=columns))


def _refuse_counts(world, dtype, value):
    batch = world.batch(changed={"count": numbers(dtype, lambda rng, n: value)})
    world.append(batch, refusal="count")


def out_of_range(world):
    if world.open().schema["count"].dtype.startswith("u"):
        _refuse_counts(world, "int16", -1)
    else:
        _refuse_counts(world, "uint64", 2**63 + 1)


def fraction(world):
    _refuse_counts(world, "float64", 0.5)


def null_struct(world):
    def draw(rng, n):
        return {"age": n, "home": {"city": "Oslo"}} if n % 2 else None

    person = replace(world.columns["person"], draw=draw)
    world.append(world.batch(changed={"person": person}), refusal="person", or_right=True)


def test_file(world):
    """Its groups are new, so nothing speaks against the file's name."""
    group = numbers("int64", lambda rng, n: 1000 + n)
    world.append(world.batch({"test": 8}, in_dict=False, changed={"group": group}))


def given_train(world):
    """A group that lies in another split must stay there."""
    batch = world.batch({"train": 12}, in_dict=True)
    world.append(batch, refusal=world.model.group_by, or_right=True)


def stratified(world):
    batch = world.batch({WHOLE: 12}, in_dict=False)
    anew = {"split": {"train": 0.7, "eval": 0.3}} if world.source.is_train else {}
    world.append(batch, refusal=world.model.group_by, or_right=True, stratify="label", **anew)


def many_small(world):
    """Stratified appends of one record for each class favour no class in the long run."""
    model, is_stratified = world.model, "stratify" in world.options
    old = len(model.splits["train"])
    for _ in range(10 if is_stratified else 2):
        world.append(world.batch({WHOLE: 3}, in_dict=False))
    if is_stratified:
        labels = [model.records[key]["label"] for key in model.splits["train"][old:]]
        counts = [labels.count(str(label)) for label in world.classes[:3]]
        assert max(counts) - min(counts) <= 5, f"New records in train, by class: {counts}"


LATER = {
    entry.__name__: entry
    for entry in (
        alike,
        few_classes,
        new_class,
        text_class,
        class_order,
        no_options,
        narrower_types,
        narrower_values,
        out_of_range,
        fraction,
        null_struct,
        test_file,
        given_train,
        stratified,
        many_small,
    )
}
