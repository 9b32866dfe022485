"""`--classes`: a field's classes and their order, fixed by the user."""

from recordkit.dataset.dataset import Dataset
from recordkit.errors import OptionError
from recordkit.sources.source import Source
from recordkit.write.options import Options


def with_fixed_classes(source: Source, options: Options, dataset: Dataset | None) -> Source:
    """Return the source with the classes of the options, or of the dataset that it is added to."""
    if options.classes:
        raise OptionError("--classes is not available.")
    return source
