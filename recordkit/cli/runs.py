"""Opening a finished run, and the dataset that goes with it."""

from recordkit.dataset.dataset import Dataset, main_split
from recordkit.dataset.opening import open_dataset
from recordkit.dataset.split import Split
from recordkit.errors import InputError
from recordkit.format.manifest import MANIFEST
from recordkit.storage.paths import local_path, location
from recordkit.train.folder import RunFolder
from recordkit.train.problem import eval_split
from recordkit.train.settings import Settings, as_trained_on


def open_run(run: str) -> tuple[RunFolder, Settings]:
    folder = RunFolder(local_path(run))
    if (saved := folder.settings()) is None:
        raise InputError(f"{run} is not a run. Give a folder that `recordkit train` wrote.")
    return folder, saved


def training_data(saved: Settings, moved_to: str | None = None) -> Dataset:
    place = location(saved.dataset)
    if moved_to is None and not (place / MANIFEST).exists() and not place.exists():
        raise InputError(f"The dataset is no longer at {place}. Give its place with --dataset.")
    return as_trained_on(open_dataset(moved_to or place), saved)


def splits_to_score(dataset: Dataset, name: str | None) -> list[Split]:
    """Return the split that is named, or else those to try in turn."""
    usual = [dataset.get("test"), eval_split(dataset), main_split(dataset)]
    return [dataset[name]] if name else list(dict.fromkeys(s for s in usual if s is not None))
