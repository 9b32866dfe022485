"""What an append takes over from its dataset: the schema, the splits and some of the options."""

from dataclasses import replace
from fractions import Fraction
from typing import NoReturn

from recordkit.columns import Ints
from recordkit.dataset.dataset import Dataset, contents_of
from recordkit.dataset.split_names import DEFAULT_SHARES, is_test, spelled_as_in, words_in
from recordkit.errors import DamagedDatasetError, OptionError
from recordkit.format.layout import Layout
from recordkit.format.manifest import check_split_name
from recordkit.schema import compressed_names
from recordkit.sources.fit_to_dataset import Fitted
from recordkit.sources.source import Source
from recordkit.write.compress import IN_BYTES
from recordkit.write.options import Options
from recordkit.write.splits import Shares, fractions_of, parse_split


def fitted(
    source: Source,
    dataset: Dataset,
    options: Options,
    rows: Ints | None = None,
    layout: Layout | None = None,
) -> Source:
    """Return some rows with the dataset's names for splits, in its schema or that of `layout`."""
    manifest, named = contents_of(dataset).manifest, source._traits.named_for
    home = spelled_as_in(list(dataset), named) if named and not options.split else ""
    # A file called train.csv is also what a dataset's train and eval are usually made from.
    belongs = home in (manifest.given_splits if named == "train" else [*dataset, "test"])
    layout = layout or manifest.layout_of(manifest.version)
    return Fitted(source, layout, list(dataset), rows, home if belongs else "")


def inherited(options: Options, dataset: Dataset, source: Source) -> Options:
    """Return the options with those of the dataset that go on applying, or refuse them."""
    manifest, traits = contents_of(dataset).manifest, source._traits
    first, grouped = manifest.shards[0], manifest.group_by
    if options.compression not in (None, first.compression):
        raise OptionError(f"{dataset.path} is not compressed, and all its shards must be alike.")
    stored = {*compressed_names(dataset.schema)}
    if options.compress is not None and (others := stored ^ {*options.compress}):
        raise OptionError(
            f"{dataset.path} was made with{'out' * (min(others) not in stored)} --compress "
            f"{min(others)}, and all its records must be alike. Leave the option out: an append takes "
            "the dataset's. To change that, make a copy with `recordkit convert tfrecord`."
        )
    for name in (n for n in options.raw or () if dataset.schema[n].encoding not in IN_BYTES):
        raise OptionError(
            f"{dataset.path} was made without --raw {name}, and all its records must be alike. Leave "
            "the option out: an append takes the dataset's. To change that, make a copy with "
            "`recordkit convert tfrecord`."
        )
    options = replace(options, compress=None, raw=None, pack=None)
    if grouped and (options.stratify or options.group_by not in (None, grouped)):
        given = (
            f"--stratify {options.stratify}"
            if options.stratify
            else f"--group-by {options.group_by}"
        )
        raise OptionError(
            f"{dataset.path} was made with --group-by {grouped}, and {given} would part its groups. "
            "Leave that out: an append takes the dataset's."
        )
    options = replace(options, compression=first.compression, text_index=bool(first.text_index))
    if options.split_by or manifest.options.get("split_by"):
        return _with_rule(options, dataset, source)
    stratified = None if grouped else manifest.options.get("stratify")
    if traits.splits and not (options.split or traits.default_split):
        # Nothing is divided, so the dataset's own options have nothing to act on.
        same = (options.group_by, options.stratify) == (grouped, stratified)
        return replace(options, group_by=None, stratify=None) if same else options
    if not (options.group_by or options.stratify):
        options = replace(options, group_by=grouped, stratify=stratified)
    if traits.splits or options.split:
        return options
    # A publisher's training records never go into the publisher's test split.
    apart = manifest.given_splits if traits.named_for == "train" else ()
    sizes = {name: len(split) for name, split in dataset.items() if name not in apart}
    sizes = sizes or {"train": 1}
    return replace(
        options, split={n: Fraction(size, sum(sizes.values())) for n, size in sizes.items()}
    )


def _with_rule(options: Options, dataset: Dataset, source: Source) -> Options:
    """Take over --split-by with all that decides a record's split under it."""
    manifest = contents_of(dataset).manifest
    if not (split_by := manifest.options.get("split_by")):
        if options.rule[0] == "value" and not manifest.group_by:
            return options  # It only says which split each new record is for, as train=PATH does.
        raise OptionError(
            f"{dataset.path} was made without --split-by, so its records do not follow "
            f"{options.split_by}. Leave that out, or convert everything anew."
        )

    def refuse(ours: str, theirs: str) -> NoReturn:
        raise OptionError(
            f"{dataset.path} was made with --split-by {split_by}{ours}, which {theirs} contradicts. "
            "Leave that out: an append takes the dataset's."
        )

    if options.split_by not in (None, split_by):
        refuse("", f"--split-by {options.split_by}")
    if options.stratify or options.group_by:
        refuse("", "--stratify" if options.stratify else "--group-by")
    options, (shares, seed) = replace(options, split_by=str(split_by)), _shares_and_seed(dataset)
    if (rule := options.rule[0]) == "value":
        return refuse("", "--split") if options.split else options
    typed = _typed(shares)
    if options.split and _meaning(options.split, rule) != _meaning(shares, rule):
        refuse(f" and --split {typed}", f"--split {_typed(options.split)}")
    if rule == "hash" and options.seed not in (0, seed):  # 0 is what it is when it is not given.
        refuse(f" and --seed {seed}", f"--seed {options.seed}")
    keeps_test = any(map(is_test, dataset)) and not any(map(is_test, shares))
    for split in () if options.split else source._traits.splits:
        if words_in(split) != ["train"] and not (is_test(split) and keeps_test):
            raise OptionError(
                f"{dataset.path} was made with --split-by {split_by}, and the new records are given "
                f"for {split}. To divide them by that rule all the same, pass --split {typed}."
            )
    return replace(options, split=shares, seed=seed if rule == "hash" else options.seed)


def _shares_and_seed(dataset: Dataset) -> tuple[Shares, int]:
    saved = contents_of(dataset).manifest.options
    try:
        shares: Shares = {
            check_split_name(name): None
            if text == "rest"
            else Fraction(text)
            if "/" in text
            else int(text)
            for name, text in saved["split"] or ()
        }
        return shares or parse_split(DEFAULT_SHARES), int(saved["seed"])
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        raise DamagedDatasetError(
            f"{dataset.path}: its manifest does not give the shares and the seed of --split-by."
        ) from None


def _meaning(shares: Shares, rule: str) -> object:
    has_counts = any(isinstance(share, int) for share in shares.values())
    parts = [*(shares if has_counts else fractions_of(shares)).items()]
    return sorted(parts) if rule == "hash" else parts


def _typed(shares: Shares) -> str:
    return ",".join(
        f"{name}={float(share) if isinstance(share, Fraction) else share or 'rest'}"
        for name, share in shares.items()
    )
