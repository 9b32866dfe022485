"""Where the name of a member parts into its record's stem and its field's ending."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial

from recordkit.storage.finding import why_passed_over

IMAGES = ("jpg", "jpeg", "png", "ppm", "pgm", "pbm", "bmp", "tif", "tiff", "webp", "gif")
CLASSES = "cls", "cls2", "class"

_COMPRESSED = re.compile(r"[a-z][^.]*\.(gz|bz2|xz|zst|lz4)")
_DOCUMENT = re.compile(r"(?i)(readme|licen[cs]e|citation|copying)\.(md|txt|rst|cff|html|pdf)")
_META = re.compile(r"__[^/]*/|__[^/.]*__\.")
_DOTS = re.compile(r"(?<![^/])\.\.?/")
_ORDINARY = re.compile(r"([^\W_][^/]*/)*[^\W_][^/.]*\.(jpe?g|png|cls|json|npy)")
_FEW = 8  # More endings than this are names, unless there are yet more records.


def passed_over(names: Sequence[str]) -> dict[int, str]:
    """Say why each member that belongs to no record does not."""
    unusual = [n for n, name in enumerate(names) if not _ORDINARY.fullmatch(name)]
    # A folder that holds everything hides nothing, whatever it is called.
    top = names[0].partition("/")[0] + "/" if names else ""
    start = len(top) if all(name.startswith(top) for name in names) else 0
    reasons = {n: why for n in unusual if (why := _why_not(names[n], start))}
    documents = [n for n in unusual if _DOCUMENT.fullmatch(names[n].rpartition("/")[2])]
    stems = Counter(name[: first_dot(name)] for name in names) if documents else Counter()
    alone = (n for n in documents if stems[names[n][: first_dot(names[n])]] == 1)
    return dict.fromkeys(alone, "about the data") | reasons


def _why_not(name: str, start: int) -> str | None:
    if _META.match(name):
        return "of WebDataset's own metadata"
    has_ending = 0 < first_dot(name) < len(name) - 1
    return why_passed_over(_DOTS.sub("", name[start:])) or (
        None if has_ending else "with no ending"
    )


def first_dot(name: str) -> int:
    return name.find(".", name.rfind("/") + 1)


def find_cuts(archives: Sequence[Sequence[str]]) -> list[list[int]]:
    """Return the dot at which each name's ending starts.

    It is the first, unless what follows tells records apart, as in `cat.0.jpg`, and not fields, as
    in `0001.seg.png`.
    """
    cuts = [[*map(first_dot, names)] for names in archives]

    def parted() -> Iterator[tuple[int, int, str, str]]:
        for archive, names in enumerate(archives):
            for member, (name, cut) in enumerate(zip(names, cuts[archive], strict=True)):
                yield archive, member, name[:cut], name[cut + 1 :].lower()

    while any("." in ending for *_, ending in parted()):
        records: dict[tuple[int, str], set[str]] = defaultdict(set)
        for archive, _, stem, ending in parted():
            records[archive, stem].add(ending)
        moved = {key: wrong for key, wrong in _no_endings(records) if wrong}
        for archive, member, stem, ending in parted():
            if ending in moved.get((archive, stem), ()):
                cuts[archive][member] = archives[archive][member].index(".", len(stem) + 1)
        if not moved:
            break
    return cuts


def _no_endings(
    records: dict[tuple[int, str], set[str]],
) -> Iterator[tuple[tuple[int, str], set[str]]]:
    """Yield each record's endings that start with a part of a stem."""
    roles = Counter(role for own in records.values() for role in {*map(_role, own)})
    plain = {ending for own in records.values() for ending in own if _is_plain(ending)}
    numbers = sum(role[:1].isdigit() for role in roles)
    stems = (stem.rpartition("/")[2] for _, stem in records)
    counted = len(records) > 1 and all(re.search(r"\d", stem) for stem in stems)
    few = len(roles) <= max(_FEW, len(records))

    def is_field(role: str) -> bool:
        if role[:1].isdigit():  # As the frames 0001.0.jpg and 0001.1.jpg of every record.
            return roles[role] == len(records) > 1 and (counted or numbers == 1)
        recurs = roles[role] >= max(min(2, len(records)), len(records) / 2)
        return recurs and (few or counted)

    fields = {*filter(is_field, roles)}
    for key, own in records.items():
        sure = {ending for ending in own if _is_plain(ending) or _role(ending) in fields}
        # Beside those, even a rare ending is one. But `3.5.jpg` is no part of `3.jpg`.
        numbered = {e for e in own - sure if e[:1].isdigit() and e.partition(".")[2] in plain}
        yield key, numbered if sure else own


def _role(ending: str) -> str:
    """Return `seg` for `seg.png`."""
    return ending.rpartition(".")[0]


def _is_plain(ending: str) -> bool:
    return "." not in ending or bool(_COMPRESSED.fullmatch(ending))


def alternatives(
    counts: Counter[str], holders: Callable[[str], Iterable[Hashable]]
) -> dict[str, list[str]]:
    """Return the endings of images that stand in for each other, by the field that they make.

    `holders` gives the records that have an ending. No record has two alternatives.
    """
    by_role: dict[str, list[str]] = defaultdict(list)
    for ending, _ in counts.most_common():
        if ending.rpartition(".")[2] in IMAGES:
            by_role[_role(ending)].append(ending)
    apart = partial(_never_together, holders)
    found = {f"{r}.image".lstrip("."): apart(each) for r, each in by_role.items() if each[1:]}
    return {field: each for field, each in found.items() if each[1:] and field not in counts}


def _never_together(holders: Callable[[str], Iterable[Hashable]], endings: list[str]) -> list[str]:
    taken, found = set[Hashable](), []
    for ending in endings:
        if taken.isdisjoint(own := set(holders(ending))):
            taken |= own
            found.append(ending)
    return found
