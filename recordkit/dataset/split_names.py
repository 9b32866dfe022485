"""What splits are called, and the one rule that finds them in the names of files, folders and arrays."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

from recordkit.text import some

DEFAULT_SHARES = {"train": 0.9, "eval": 0.1}
EVAL_NAMES = ("eval", "val", "validation", "valid", "dev", "evaluation")  # The first found is used.

_SPELLINGS = {
    "train": "train training trn trainval traindev",
    "val": "val valid validation validate dev devel development",
    "eval": "eval evaluation",
    "test": "test testing tst t10k",
}
_PLAIN = {word: plain for plain, words in _SPELLINGS.items() for word in words.split()}
_FILLERS = "set data dataset image images img imgs split final files"
_WORD = re.compile(rf"({'|'.join(_PLAIN)})(?:{_FILLERS.replace(' ', '|')})?")
_TOKEN = re.compile(r"(?i:t10k)|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
_RUN_TOGETHER = re.compile(r"(?i)(?<![a-z])([xy])(train|test|val|valid)(?![a-z])")
_OFTEN_CLASSES = "train", "training", "valid", "dev", "development"

# Release 0.2.0 knew these words, and kept their spelling. Its users' programs ask for those names.
_KEPT = ("train", "training", "test", "testing", *EVAL_NAMES)
_KEPT_IN_A_FILE = re.compile(rf"(?<![a-z])({'|'.join(_KEPT[:-1])})(?![a-z])")


@dataclass(frozen=True)
class Splits:
    """The split of each name, or none at all. A `doubt` says why the names cannot be trusted."""

    of: Sequence[str] = ()
    origins: dict[str, str] = field(default_factory=dict)  # Where each split is, in words.
    doubt: str = ""
    level: int | None = None  # In a tree, the depth of the folders that are the splits.

    @classmethod
    def named(
        cls, splits: Sequence[str], names: Sequence[str], level: int | None = None
    ) -> "Splits":
        places: dict[str, dict[str, None]] = {}
        for split, name in zip(splits, names, strict=True):
            places.setdefault(split, {})[name] = None
        return cls(splits, {s: some([*each], 3) for s, each in places.items() if s}, "", level)


def words_in(name: str) -> list[str]:
    """Return the plain name of each split that a name mentions."""
    matches = (_WORD.fullmatch(token.lower()) for token in _TOKEN.findall(name))
    return [_PLAIN[match[1]] for match in matches if match]


def is_test(split: str) -> bool:
    return words_in(split)[:1] == ["test"]


def in_usual_order(splits: Iterable[str]) -> list[str]:
    """Return train first and test last."""
    return sorted(dict.fromkeys(splits), key=lambda s: (words_in(s) != ["train"]) + is_test(s))


def without_split(name: str) -> str:
    """Return `x` for `x_train`, and `images` for `train_images`."""
    name = _RUN_TOGETHER.sub(r"\1_\2", name)
    for token in _TOKEN.finditer(name):
        if token[0].lower().removesuffix("set") in _PLAIN:
            after = re.sub(r"(?i)^([_\W]*set(?![a-z]))?[_\W]*", "", name[token.end() :])
            before = re.sub(r"(?i)(?<![a-z])final[_\W]*$", "", name[: token.start()])
            return without_split(before + after if after else before.rstrip("_-./ "))
    return name


def _rest(name: str) -> frozenset[str]:
    """Return the words of a name that say neither a split, nor something as empty as "data"."""
    tokens = (token.lower() for token in _TOKEN.findall(name))
    return frozenset(t for t in tokens if not _WORD.fullmatch(t) and t not in _FILLERS.split())


def _telling(words: Sequence[list[str]]) -> list[str]:
    """Return each name's first word, less those that all the names have."""
    shared, found = reduce(and_, map(Counter, words)), []
    for own in words:
        left = Counter(own) - shared
        found.append(next((word for word in own if left[word]), ""))
    return found


def _unclear(named: Collection[str], others: Collection[str]) -> Splits:
    beside = f", beside others ({some(sorted(others), 3)})" if others else ""
    return Splits(doubt=f"These may be named for splits ({some(sorted(named), 3)}){beside}.")


def splits_of_files(paths: Sequence[str]) -> Splits:
    """Find the splits of files that hold records, or of arrays. A folder counts before a file."""
    parts = [path.split("/") for path in paths]
    depth = 0
    while all(len(path) > depth + 1 and path[depth] == parts[0][depth] for path in parts):
        depth += 1
    names = ["/".join(path[depth:]) for path in parts]
    # `Xval` is a split beside `Xtrain`. By itself, it may be a value of x.
    if any("val" not in word.lower() for name in names for _, word in _RUN_TOGETHER.findall(name)):
        parts = [_RUN_TOGETHER.sub(r"\1_\2", path).split("/") for path in paths]
    splits = _telling([words_in("/".join(path[depth:])) for path in parts])
    if all(splits):
        return Splits.named(splits, names)
    # Beside names that say nothing, a word in a longer name of a folder is there by chance.
    kept = ([f for f in path[depth:-1] if not _rest(f)] + path[-1:] for path in parts)
    splits = _telling([words_in("/".join(path)) for path in kept])
    if set(splits) <= {"", "train"}:
        return Splits()
    named = {name for name, split in zip(names, splits, strict=True) if split}
    others = set(names) - named
    alike = len({_rest(name) for name in names}) == 1 and "train" not in splits
    if alike and all("data" in name.lower() for name in others):  # As adult.data and adult.test.
        return Splits.named([split or "train" for split in splits], names)
    return _unclear(named, others)


def splits_of_tree(names: Sequence[str]) -> Splits:
    """Find the splits of images. Here a folder may also be a class, and a file has any name."""
    parts = [name.split("/") for name in names]
    for level in range(max(map(len, parts), default=1) - 1):
        folders = [path[level] if len(path) > level + 1 else "" for path in parts]
        deep = {path[level] for path in parts if len(path) > level + 2}
        verdict = _of_folders(sorted(set(folders) - {""}), deep, level)
        if isinstance(verdict, Splits):
            return verdict
        if verdict:
            return Splits.named(
                [verdict.get(f, "") for f in folders], [f"{f}/" for f in folders], level
            )
    files = [path[-1] for path in parts]
    if (
        files
        and all(map(words_in, files))
        and len({_rest(f.rpartition(".")[0]) for f in files}) == 1
    ):
        splits = _telling([*map(words_in, files)])
        return Splits.named(splits, files) if all(splits) else Splits()
    return Splits()


def _of_folders(folders: list[str], deep: set[str], level: int) -> dict[str, str] | Splits:
    """Return the split of each folder, or none, or a doubt. Those in `deep` hold more folders."""
    is_plain = all(folder.lower() in _KEPT for folder in folders)
    if is_plain and not level:
        return {folder: folder.lower() for folder in folders}
    words = zip(folders, _telling([*map(words_in, folders)]), strict=True)
    named = {folder: word for folder, word in words if word}
    others = set(folders) - named.keys()
    alike = max(
        Counter(rest for rest, _ in {(_rest(f), w) for f, w in named.items()}).values(), default=0
    )
    if named and not others:
        return named if deep or len({*map(_rest, named)}) == 1 else _unclear(named, ())
    # One folder called train may well be a class, unless it has classes under it.
    bare = (f for f in named if not _rest(f))
    if alike > 1 or any(f.lower() not in _OFTEN_CLASSES or (f in deep and not level) for f in bare):
        return _unclear(named, others)
    return {}


def kept_spelling(name: str) -> str | None:
    """Return the split that the name of a TFRecord file has always stood for."""
    return next(reversed(_KEPT_IN_A_FILE.findall(name.lower())), None)


def spelled_as_in(known: Sequence[str], name: str) -> str:
    """Return a dataset's own name for a split: `validation` for `val`, say."""
    alike = [each for each in known if words_in(each) == words_in(name) and each.isalpha()]
    return alike[0] if name not in known and name.isalpha() and words_in(name) and alike else name
