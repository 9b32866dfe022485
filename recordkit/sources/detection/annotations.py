"""What a layout says of its images, before any image is opened."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from recordkit.account import Account, left_out, total
from recordkit.dataset.split_names import Splits, splits_of_tree, words_in
from recordkit.sources.detection.survey import Survey
from recordkit.storage.paths import PathLike


class Loss(NamedTuple):
    """A kind of thing that is left out, as the account tells it."""

    unit: str
    reason: str
    remedy: str = ""


_CORRECT = "Correct or remove them."
UNKNOWN_CLASS = Loss("box", "of an unknown class", "Add the class, or correct the number.")
NO_AREA = Loss("box", "with no area, or a side under a pixel", _CORRECT)
OUTSIDE = Loss("box", "outside the image", _CORRECT)
NO_IMAGE = Loss("file", "of labels with no image", "Add the images, or remove the labels.")
LISTED_ONLY = Loss("name", "listed with no image", "Add the images, or remove the names.")


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    label: str
    place: object  # Its line, id or number in the file.
    flag: bool = False


@dataclass(slots=True)
class Item:
    """An image with its boxes. `size` is the height and width that its annotation states."""

    split: str
    name: str
    path: PathLike
    origin: str = ""  # The file that holds its boxes.
    boxes: list[Box] = field(default_factory=list)
    size: tuple[float, float] | None = None
    mask: PathLike | None = None


@dataclass
class Annotations:
    """A reader fills this in."""

    place: str  # What the format counts boxes by, as in "line 3".
    flag: str = ""  # The field for `Box.flag`.
    in_fractions: bool = False  # Of the sides of the upright image. Otherwise in pixels.
    has_boxes: bool = True
    items: list[Item] = field(default_factory=list)
    classes: dict[str, None] = field(default_factory=dict)
    splits: Splits = field(default_factory=Splits)  # Only its origins and its doubt are read.
    named_for: str = ""
    files: Survey = field(default_factory=Survey)
    faults: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    losses: dict[Loss, list[str]] = field(default_factory=lambda: defaultdict(list))

    def lose_box(self, loss: Loss, origin: object, place: object) -> None:
        self.losses[loss].append(f"{origin} ({self.place} {place})")

    def splits_of_folders(self, names: Sequence[str]) -> Sequence[str]:
        """Return each image's split, or nothing if the folders in its name show none."""
        splits = splits_of_tree(names)
        self.splits = Splits(origins=self.splits.origins | splits.origins, doubt=splits.doubt)
        folders = {name.rpartition("/")[0] for name in names}
        lone = {word for folder in folders for word in words_in(folder)[-1:] or [""]}
        self.named_for = lone.pop() if len(lone) == 1 and not splits.of else ""
        return splits.of

    def add(self, items: Iterable[Item], split: str, root: object) -> None:
        """Take a folder's images. If the user gave it for a `split`, they all go there."""
        items = [*items]
        if split:
            if len(own := dict.fromkeys(item.split for item in items)) > 1:
                self.warnings.append(f"{split} gets all of {root}: {', '.join(own)}.")
            for item in items:
                item.split = split
            self.named_for = ""
            self.splits = Splits(origins=self.splits.origins | {split: str(root)})
        self.items += items

    def account(self) -> Account:
        lost = (left_out(e.unit, e.reason, names, e.remedy) for e, names in self.losses.items())
        return total([*lost, self.files.account()])
