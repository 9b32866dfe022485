"""The Hugging Face Hub's fsspec client, made to ask anew for what may have changed."""

import os
import posixpath
import sys
from typing import Any

_PAGE = 1000  # The entries that one request lists.

_proxies: dict[str, str] = {}  # The variables as they last were.


def follow_proxies() -> None:
    """Close the library's one session if it may have been made under other proxies."""
    now = {name: os.environ[name] for name in os.environ if name.lower().endswith("_proxy")}
    if now != _proxies:
        from huggingface_hub import close_session

        _proxies.clear()
        _proxies.update(now)
        close_session()  # The next request opens another.


class Hub:
    """The client keeps every listing for good, and reads 5 MB for any range. Threads can share this."""

    def __init__(self, system: Any) -> None:
        self._system = system

    def __getattr__(self, name: str) -> Any:
        return getattr(self._system, name)

    def _resolved(self, at: str) -> Any:
        try:
            return self._system.resolve_path(at)
        except FileNotFoundError:
            self._system.invalidate_cache()  # Or the repository would be missing for good.
            raise

    def info(self, at: str) -> Any:
        if not (place := self._resolved(at)).path:
            return self._system.info(at)
        name = place.unresolve()
        folder = posixpath.dirname(name)
        if len(self._system.dircache.get(folder, ())) > _PAGE:
            return self._system.info(name, refresh=True, expand_info=True)
        for entry in self.ls(folder):
            if entry["name"] == name:
                return entry
        raise FileNotFoundError(at)

    def exists(self, at: str) -> bool:
        try:
            return bool(self.info(at))
        except FileNotFoundError:
            return False

    def ls(self, at: str, detail: bool = True) -> Any:
        from huggingface_hub.errors import EntryNotFoundError

        self._resolved(at)
        try:
            return self._system.ls(at, detail=detail, refresh=True)
        except (
            EntryNotFoundError
        ) as error:  # Older clients let it out if the parent is missing too.
            raise FileNotFoundError(at) from error

    def find(self, at: str, detail: bool) -> Any:
        self._resolved(at)
        return self._system.find(at, detail=detail, refresh=True)

    def cat_file(self, at: str, start: int, end: int) -> Any:
        self._resolved(at)
        # With a size of its own, the file does not end where an old listing says.
        with self._system.open(at, "rb", cache_type="none", size=sys.maxsize) as file:
            file.seek(start)
            return file.read(end - start)
