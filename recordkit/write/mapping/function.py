"""The user's function: how it gets to a worker, and what tells it from another."""

import hashlib
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from recordkit.columns import Batch
from recordkit.errors import InputError, OptionError
from recordkit.parallel.workers import dumps
from recordkit.sources.source import digest
from recordkit.storage.paths import unreadable

_LOADING = threading.Lock()


@dataclass
class Function:
    """`content` is the text of `file`, which defines `name`; or, with no file, a pickle."""

    content: bytes
    fingerprint: str
    file: str = ""
    name: str = ""
    _loaded: Callable[[Batch], Any] | None = None

    @classmethod
    def of(cls, given: Any) -> "Function":
        """Check the option. None of the user's code runs yet."""
        if callable(given):
            try:
                return cls(dumps(given, None), _fingerprint(given))
            except Exception as error:  # An object's own __reduce__ may raise anything.
                raise OptionError(
                    f"The function of map cannot be sent to other processes: {error}. Let it open "
                    "files and connections itself, or put it in a file and pass 'FILE.py:FUNCTION'."
                ) from None
        file, _, name = given.rpartition(":") if isinstance(given, str) else ("", "", "")
        if not file or not name.isidentifier():
            raise OptionError(
                f"--map takes FILE.py:FUNCTION, or in Python a function, not {given!r}."
            )
        try:
            text = Path(file).read_bytes()
        except OSError as error:
            raise unreadable(file, error) from None
        return cls(text, digest(text, name), os.path.abspath(file), name)

    def loaded(self, accepts: Callable[[Any], bool] = callable) -> Callable[[Batch], Any]:
        """Return the function itself. A file runs once in each process."""
        with _LOADING:
            if self._loaded is None:
                try:
                    found = self._run_file() if self.file else pickle.loads(self.content)
                except (Exception, SystemExit) as error:
                    what = self.file or "the function of map"
                    raise InputError(f"Cannot load {what}:\n{users_traceback(error)}") from None
                if not accepts(found):
                    raise OptionError(f"{self.file} defines no function {self.name!r}.")
                self._loaded = found
            return self._loaded

    def _run_file(self) -> Any:
        if (folder := os.path.dirname(self.file)) not in sys.path:
            sys.path.append(folder)
        module = ModuleType(f"recordkit_map_{self.fingerprint}")
        module.__file__, sys.modules[module.__name__] = self.file, module
        exec(compile(self.content, self.file, "exec"), vars(module))
        return getattr(module, self.name, None)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None}


def users_traceback(error: BaseException) -> str:
    """Return the traceback from where the user's code begins."""
    frames, ours = error.__traceback__, os.path.dirname(__file__)
    while frames and os.path.dirname(frames.tb_frame.f_code.co_filename) == ours:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _fingerprint(value: object) -> str:
    """Return a hash of code and of the values that it uses, which is the same in every process.

    A pickle is not: it has the order of sets, and the file names of a notebook's cells. Code that
    can be imported counts with its module's file.
    """
    import cloudpickle

    total, seen = hashlib.blake2b(digest_size=16), dict[int, object]()

    def add(item: object) -> None:
        Hasher(SimpleNamespace(write=total.update)).dump(item)

    class Hasher(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, item: Any) -> int | None:
            if type(item) is str:
                total.update(ascii(item).encode())
            elif type(item) in (set, frozenset):
                add(sorted(map(_fingerprint, item)))
            elif isinstance(item, FunctionType | CodeType | ModuleType | type):
                total.update(ascii(getattr(item, "__name__", "")).encode())
                if id(item) not in seen:
                    seen[id(item)] = item
                    add(_parts(item))
            else:
                return None
            return 0

    add(value)
    return total.hexdigest()


def _parts(item: Any) -> object:
    if isinstance(item, CodeType):
        return item.co_code, item.co_consts, item.co_names, item.co_exceptiontable
    if module := item if isinstance(item, ModuleType) else _importable_from(item):
        with suppress(OSError):
            return Path(getattr(module, "__file__", None) or "").read_bytes()
        return None
    if isinstance(item, type):
        return item.__bases__, {n: v for n, v in vars(item).items() if n not in _BOOKKEEPING}
    known = item.__globals__
    used = {name: known[name] for name in _names(item.__code__) if name in known}
    return item.__code__, used, item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item)


_BOOKKEEPING = "__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"


def _importable_from(item: Any) -> ModuleType | None:
    found = module = sys.modules.get(item.__module__) if item.__module__ != "__main__" else None
    for name in item.__qualname__.split("."):
        found = getattr(found, name, None)
    return module if found is item or item.__module__ == "builtins" else None


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()
