"""What splits are called, for every source and for training."""

import re

HELD_OUT = "test"
DEFAULT_SHARES = {"train": 0.9, "eval": 0.1}
EVAL_NAMES = ("eval", "val", "validation", "valid", "dev", "evaluation")  # The first found is used.

_WORDS = ("train", "training", "test", "testing", *EVAL_NAMES)
# Files called "evaluation" have always been one split with the rest, and datasets keep their bytes.
_IN_A_FILE_NAME = re.compile(
    rf"(?<![a-z])({'|'.join(w for w in _WORDS if w != 'evaluation')})(?![a-z])"
)


def is_split_folder(name: str) -> bool:
    """Say whether a folder of images is named for a split, in any letter case."""
    return name.lower() in _WORDS


def split_words(name: str) -> list[str]:
    """Return the words in the name of a TFRecord file or folder that stand for a split."""
    return _IN_A_FILE_NAME.findall(name)
