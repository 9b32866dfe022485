"""What an append takes over from its dataset: the schema, the splits and some of the options."""

from dataclasses import replace
from fractions import Fraction

from recordkit.columns import Ints
from recordkit.dataset.dataset import Dataset, contents_of
from recordkit.dataset.split_names import spelled_as_in
from recordkit.errors import OptionError
from recordkit.schema import compressed_names
from recordkit.sources.fit_to_dataset import Fitted
from recordkit.sources.source import Source
from recordkit.write.options import Options


def fitted(source: Source, dataset: Dataset, options: Options, rows: Ints | None = None) -> Source:
    """Return some rows of the source, in the dataset's schema and with its names for splits."""
    manifest, named = contents_of(dataset).manifest, source._traits.named_for
    home = spelled_as_in(list(dataset), named) if named and not options.split else ""
    # A file called train.csv is also what a dataset's train and eval are usually made from.
    belongs = home in (manifest.given_splits if named == "train" else [*dataset, "test"])
    layout = manifest.layout_of(manifest.version)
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
    options = replace(options, compress=None)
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
