"""What splits are called, and the one rule that finds them in the names of files, folders and arrays."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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

# What differs among the parts of one set: the words before their numbers, hashes, and endings.
_PART_WORDS = "part|shard|batch|chunk|piece|file|vol|volume|day|of"
_OF_PARTS = re.compile(
    r"(?i)(?<![a-z\d])([\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(?=[a-f]*\d)[\da-f]{6,}|[a-f]{8,}"
    r"|(?![a-z\d]*(train|val|test|dev))(?=[a-z]*\d+[a-z]+\d)[a-z\d]{8,}"
    rf"|({_PART_WORDS})(s|[_\W]?[a-z]{{1,2}})?(?![a-z])\d*|(19|20)\d\d[-\dT:Z]*)(?![a-z\d])"
    r"|\.(gz|gzip|bz2|xz|zstd?|snappy|lz4|tar|[ct]sv|jsonl?|parquet|(tf)?rec(ords?)?)\b"
)
# A number that names a set of its own, as in train_r1 and test_v2.
_SET_TOKEN = re.compile(rf"(?i:(?:[rv]|round|version|task|phase|stage)\d+)|{_TOKEN.pattern}")
_FOLD = re.compile(r"(?i)fold[_\W]?\d+|\d+[_\W]?fold(?!er)(?:[_\W]?\d+)?")
_MAYBE_FOLD = re.compile(r"(?i)(?<![a-z])(?:cv|split|seed|run|trial|rep|repeat)[_\W]?\d+")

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
    joins: bool = False  # The doubt is that one word stands for several sets.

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


@dataclass(frozen=True)
class _Set:
    """What a path says of its set. The parts of one set say the same, but for their `numbers`."""

    split: str
    words: tuple[str, ...]  # Of the file or folder that has the split's word.
    above: tuple[str, ...] = ()  # The words of the folders above that.
    fold: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()  # They may be those of folds.


def _set_of(split: str, path: str) -> _Set:
    parts = path.split("/")
    at = next((n for n, part in enumerate(parts) if split in words_in(part)), 0)
    own, (stem, _, ending) = parts[at], parts[at].rpartition(".")
    is_language = len(ending) == 2 and ending.isalpha() and ending != "pq"  # As in train.de.
    if at == len(parts) - 1 and stem and not words_in(ending) and not is_language:
        own = stem
    # A partition such as day=3 holds a part of a table.
    above = _OF_PARTS.sub(" ", " ".join(part for part in parts[:at] if "=" not in part))
    return _Set(
        split,
        tuple(word.lower() for word in _SET_TOKEN.findall(_OF_PARTS.sub(" ", own))),
        tuple(_SET_TOKEN.findall(above.lower())),
        tuple(_FOLD.findall("/".join(parts[: at + 1]))),
        (*_FOLD.findall(path), *_MAYBE_FOLD.findall(path), *re.findall(r"\d+", above)),
    )


def _of_fields(split: str, path: str) -> _Set:
    """As `_set_of`, where the other words of a name are those of a field or a class."""
    found = _set_of(split, path)
    words = [word for word in found.words if split in words_in(word)][:1]
    numbers = (*_FOLD.findall(path), *_MAYBE_FOLD.findall(path))
    return _Set(split, tuple(words), (), found.fold, numbers)


def _varying(sets: Collection[_Set], what: Callable[[_Set], object]) -> set[str]:
    """Return the splits whose sets differ in something."""
    counts = Counter(split for split, _ in {(each.split, what(each)) for each in sets})
    return {split for split, count in counts.items() if count > 1}


def _names_of(sets: Collection[_Set]) -> dict[_Set, str]:
    """Name each set for its split; or, where a split has several, by the words that differ."""
    several = _varying(sets, lambda each: each.words)
    lettered = several - _varying(sets, lambda each: tuple(w for w in each.words if len(w) > 1))
    if lettered == {"train"}:  # As train_a and train_b, which are parts. Two test sets are not.
        several -= lettered
    names = {each: each.split for each in sets}
    for split in several:
        own = [each for each in sets if each.split == split]
        shared = set.intersection(*({*each.words} for each in own))
        for each in own:
            names[each] = "_".join(w for w in each.words if w not in shared or words_in(w))
    return names


def _kept_apart(sets: Sequence[_Set], names: Sequence[str], level: int | None = None) -> Splits:
    """Join the parts of each set, and no others. Doubt those that have no plain names."""
    distinct = {*sets}
    named = _names_of(distinct)
    folds = _varying(distinct, lambda each: each.fold)
    if len(numbered := _varying(distinct, lambda each: each.numbers)) > 1:
        folds |= numbered
    meanings = Counter(name for name, _ in {(name, each.split) for each, name in named.items()})
    unnamed = {s.split for s, name in named.items() if meanings[name] > 1 or len(name) > 50}
    if unclear := folds or unnamed | _varying(distinct, lambda each: each.above):
        split = in_usual_order(sorted(unclear))[0]
        places = sorted({n for n, each in zip(names, sets, strict=True) if each.split == split})
        what = "folds, which share their records" if folds else "different sets"
        return Splits(
            doubt=f"Several are named for {split} ({some(places, 3)}), and may be {what}. "
            "Take one at a time, or name each.",
            joins=True,
        )
    return Splits.named([named[each] for each in sets], names, level)


def splits_of_files(paths: Sequence[str]) -> Splits:
    """Find the splits of files that hold records. A folder counts before a file.

    Numbered parts are joined. Sets that only share a word stay apart, or are doubted.
    """
    return _of_paths(paths, _set_of)


def splits_of_fields(names: Sequence[str]) -> Splits:
    """Find the splits of arrays or files that each hold a field, as `x_train` and `y_train` do."""
    return _of_paths(names, _of_fields)


def _of_paths(paths: Sequence[str], set_of: Callable[[str, str], _Set]) -> Splits:
    parts = [path.split("/") for path in paths]
    depth = 0
    while all(len(path) > depth + 1 and path[depth] == parts[0][depth] for path in parts):
        depth += 1
    names = ["/".join(path[depth:]) for path in parts]
    # `Xval` is a split beside `Xtrain`. By itself, it may be a value of x.
    if any("val" not in word.lower() for name in names for _, word in _RUN_TOGETHER.findall(name)):
        parts = [_RUN_TOGETHER.sub(r"\1_\2", path).split("/") for path in paths]
    spaced = ["/".join(path[depth:]) for path in parts]
    splits = _telling(words := [*map(words_in, spaced)])
    if all(splits):
        return _kept_apart([*map(set_of, splits, spaced)], names)
    if all(words) and not any(splits):  # One word in all, as in train_sft and train_gen.
        found = _kept_apart([*map(set_of, (own[0] for own in words), spaced)], names)
        return found if len(found.origins) != 1 else Splits()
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
            return _at_level(parts, level, verdict)
    files = [path[-1] for path in parts]
    if (
        files
        and all(map(words_in, files))
        and len({_rest(f.rpartition(".")[0]) for f in files}) == 1
    ):
        splits = _telling([*map(words_in, files)])
        return _kept_apart([*map(_of_fields, splits, names)], files) if all(splits) else Splits()
    return Splits()


def _at_level(parts: Sequence[list[str]], level: int, splits: Mapping[str, str]) -> Splits:
    """Return the splits of a tree's files, given that of each folder at one level."""
    paths = ["/".join(path[: level + 1]) if len(path) > level + 1 else "" for path in parts]
    folders = {path: path.rpartition("/")[2] for path in paths if path}
    below = {path[level + 1] for path in parts if len(path) > level + 2}
    sets = [_set_of(splits[own], f"{path}/") for path, own in folders.items()]
    if len(below) < 2:  # The folders above may be the classes.
        marks = map(_MAYBE_FOLD.findall, folders)
        sets = [replace(s, above=(), numbers=(*m,)) for s, m in zip(sets, marks, strict=True)]
    found = _kept_apart(sets, [f"{path}/" for path in folders])
    if found.doubt or (len(found.origins) == 1 and len(splits) > 1):
        return found if found.doubt else Splits()
    split_of = dict(zip(folders, found.of, strict=True))
    shown = [f"{folders.get(path, '')}/" for path in paths]
    return Splits.named([split_of.get(path, "") for path in paths], shown, level)


def _of_folders(folders: list[str], deep: set[str], level: int) -> dict[str, str] | Splits:
    """Return the split of each folder, or none, or a doubt. Those in `deep` hold more folders."""
    is_plain = all(folder.lower() in _KEPT for folder in folders)
    if is_plain and not level:
        return {folder: folder.lower() for folder in folders}
    words = zip(folders, _telling([*map(words_in, folders)]), strict=True)
    named = {folder: word for folder, word in words if word}
    firsts = {folder: words_in("".join(_TOKEN.findall(folder)[:1])) for folder in folders}
    if not named and len(folders) > 1 and len(deep) == len(folders) and all(firsts.values()):
        return {folder: own[0] for folder, own in firsts.items()}  # As train_sft and train_gen.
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
