"""Tasks on their way to another process, and what that process checks before it runs one."""

import io
import os
import pickle
import platform
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from recordkit.errors import RecordkitError, StoreError
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import absolute, location

# Like `Pickler.reducer_override`: how to pickle an object, or NotImplemented for the usual way.
Reducer = Callable[[Any], Any]

_LOCAL_PROBES, _REMOTE_PROBES = 1000, 4


def version() -> str:
    return str(sys.modules["recordkit"].__version__)


def other_version(worker: str, theirs: str | None, ours: str) -> RecordkitError:
    found = f"has recordkit {theirs}" if theirs else "cannot import recordkit"
    return RecordkitError(f"The worker {worker} {found}. Install version {ours} on every worker.")


def unseen(path: object, cause: str | Exception) -> RecordkitError:
    why = str(getattr(cause, "strerror", cause)).rstrip(".")
    return RecordkitError(
        f"A worker on {platform.node()} cannot see {path}: {why}. Every worker needs the input and "
        "the output at the same paths, or at URLs for which it has credentials."
    )


@dataclass(frozen=True)
class VisibleFiles:
    """Files that a worker must see as the driver does: each with its size, or None for a folder."""

    files: tuple[tuple[str, int | None], ...]
    token: bytes  # Tells one job from the next, so that a worker checks once for each.

    @classmethod
    def of(cls, paths: Sequence[str]) -> "VisibleFiles":
        most = _REMOTE_PROBES if medium_of(*paths).has_latency else _LOCAL_PROBES
        sample = dict.fromkeys([*paths[:: len(paths) // most + 1], *paths[-1:]])
        files = [path for path in map(absolute, sample) if path.exists()]
        sizes = [path.stat().st_size if path.is_file() else None for path in files]
        return cls(tuple(zip(map(str, files), sizes, strict=True)), os.urandom(8))

    def brief(self) -> "VisibleFiles":
        return VisibleFiles(self.files[:1] + self.files[1:][-1:], self.token)


@lru_cache(maxsize=16)
def _check(visible: VisibleFiles) -> None:
    for path, size in visible.files:
        try:
            found = location(path).stat().st_size
            if medium_of(path).can_map and not os.access(Path(path), os.R_OK):
                raise unseen(path, "it may not read it")
        except (OSError, StoreError) as error:
            raise unseen(path, error) from None
        if size not in (None, found):
            raise unseen(path, f"it finds {found:,} bytes there, not {size:,}")


def dumps(value: object, reducer: Reducer | None) -> bytes:
    """Pickle, also classes that were defined in a script or a notebook."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            reduced = reducer(item) if reducer else NotImplemented
            return super().reducer_override(item) if reduced is NotImplemented else reduced

    Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def _open(sender: str, visible: VisibleFiles, task: bytes, nonce: bytes) -> Any:
    if sender != version():
        raise other_version(f"on {platform.node()}", version(), sender)
    _check(visible)
    return pickle.loads(task)(lambda _: None)


@dataclass(frozen=True)
class _Call:
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, self.arguments


@dataclass(frozen=True)
class PackedTask:
    """Calling it runs the task. It is packed only if it does leave this process."""

    task: Callable[[Callable[[int], None]], Any]
    visible: VisibleFiles
    reducer: Reducer | None

    def __call__(self) -> Any:
        return self.task(lambda _: None)

    def sealed(self) -> Any:
        """Return a callable that a scheduler can pass on without having recordkit.

        No two are equal, so an executor that caches results still runs each.
        """
        call = _Call((version(), self.visible, dumps(self.task, self.reducer), os.urandom(8)))
        return partial(pickle.loads, pickle.dumps(call))

    def __reduce__(self) -> tuple[Any, ...]:
        sealed = self.sealed()
        return partial, (sealed.func, *sealed.args)
