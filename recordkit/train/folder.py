"""The files of a run. The checkpoint is the truth, and the others are derived from it."""

import csv
import io
import json
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from recordkit.columns import Array
from recordkit.errors import DamagedDatasetError, InputError, OptionError
from recordkit.storage.local import LOCK_FILE, write_atomically
from recordkit.train.history import Progress
from recordkit.train.problem import Problem
from recordkit.train.settings import Settings

RUN_VERSION = 1
_FILES = (
    "checkpoint.npz",
    "model.keras",
    "metrics.csv",
    "curves.png",
    "summary.json",
    "settings.json",
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.roc = path, path / "roc.png"
        self.checkpoint, self.model, self.metrics, self.curves, self.summary, self._settings = (
            path / name for name in _FILES
        )

    @contextmanager
    def reading(self, file: Path) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise DamagedDatasetError(
                f"{file} cannot be read ({error}). Restore it, or train again with --overwrite."
            ) from None

    def settings(self) -> Settings | None:
        """Return the saved settings, if the folder holds a run."""
        if not self._settings.is_file():
            return None
        with self.reading(self._settings):
            content = json.loads(self._settings.read_bytes())
            if content["run_version"] > RUN_VERSION:
                raise InputError(
                    f"{self.path} has run version {content['run_version']}. Upgrade recordkit."
                )
            return Settings(**content["settings"])

    def check_free(self, overwrite: bool) -> None:
        """Refuse a folder that holds anything, unless it is a run that may be replaced."""
        names = {path.name for path in self.path.iterdir() if path.suffix != ".tmp"}
        names -= {".DS_Store", LOCK_FILE}
        ours = self._settings.is_file() and b"run_version" in self._settings.read_bytes()
        if ours and not overwrite:
            raise OptionError(f"{self.path} holds a run. Pass --resume to go on, or --overwrite.")
        if not ours and (names & {*_FILES, "best"} if overwrite else names):
            raise OptionError(f"{self.path} holds other files. Give the run a folder of its own.")

    def clear(self) -> None:
        files = [self.path / name for name in _FILES[:-1]]
        for path in *files, self.roc, *self.path.glob("best/step-*.keras"):
            path.unlink(missing_ok=True)

    def problem(self) -> Problem | None:
        """Return what the model takes and gives. Runs of releases before 0.4 do not say."""
        with self.reading(self._settings):
            saved = json.loads(self._settings.read_bytes()).get("problem")
            return Problem.from_json(saved) if saved else None

    def write_settings(
        self, settings: Settings, problem: Problem, environment: dict[str, Any]
    ) -> None:
        content = {
            "run_version": RUN_VERSION,
            "settings": asdict(settings),
            "environment": environment,
            "problem": problem.to_json(),
        }
        write_atomically(self._settings, json.dumps(content, indent=1).encode())

    @contextmanager
    def _saved(self) -> Iterator[Any]:
        path = self.checkpoint
        with self.reading(path), open(path, "rb") as file, np.load(file) as saved:
            yield saved

    def progress(self) -> Progress:
        if not self.checkpoint.exists():
            return Progress()
        with self._saved() as saved:
            return Progress(**json.loads(saved["progress"].tobytes()))

    def variables(self) -> list[Array]:
        with self._saved() as saved:
            return [saved[f"arr_{number}"] for number in range(len(saved.files) - 1)]

    def _model_at(self, step: int) -> Path:
        return self.path / "best" / f"step-{step:08d}.keras"

    def save_model(self, model: Any, step: int) -> None:
        """Write a model that the next checkpoint will list as kept."""
        aside = self._model_at(step).with_name("step-unfinished.keras")
        aside.parent.mkdir(exist_ok=True)
        model.save(aside)
        with open(aside, "rb") as file:
            os.fsync(file.fileno())
        aside.replace(self._model_at(step))

    def save(self, progress: Progress, variables: Sequence[Array]) -> None:
        stream = io.BytesIO()
        text = np.frombuffer(json.dumps(asdict(progress)).encode(), np.uint8)
        np.savez(stream, *variables, progress=text)
        write_atomically(self.checkpoint, stream.getvalue())
        self.derive(progress, progress.kept[:1] == [progress.step])

    def derive(self, progress: Progress, new_best: bool = True) -> None:
        """Bring the other files into line with a checkpoint."""
        if not progress.history:
            return
        if new_best:
            write_atomically(self.model, self._model_at(progress.kept[0]).read_bytes())
        kept = set(map(self._model_at, progress.kept))
        for path in {*self.path.glob("best/step-*.keras"), *self.path.glob("*.*.*.tmp")} - kept:
            path.unlink()
        text = io.StringIO()
        columns = {
            key: key if key in ("step", "train_loss") else f"eval_{key}"
            for key in progress.history[0]
        }
        csv.writer(text, lineterminator="\n").writerows(
            [columns.values(), *([row.get(key) for key in columns] for row in progress.history)]
        )
        write_atomically(self.metrics, text.getvalue().encode(), sync=False)
