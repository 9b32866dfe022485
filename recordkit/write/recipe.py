"""What a conversion records of itself in recipe.json, and whether an earlier record is the same."""

import hashlib
import importlib
import json
import os
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from fractions import Fraction
from typing import Any

import numpy as np

from recordkit.dataset.recipe import Entry
from recordkit.sources.description import Unopened, describe, image_files, reopened
from recordkit.sources.path_source import PathSource
from recordkit.sources.source import Source, digest
from recordkit.storage.paths import absolute, is_path, is_url
from recordkit.storage.snapshot import Snapshot, pattern_for, snapshot

# Where and how a conversion runs says nothing of what it makes.
_OF_THE_RUN = "output", "workers", "executor", "scheduler", "progress"
_OF_THE_OUTPUT = "resume", "overwrite", "if_changed"
_SECRETS = re.compile(r"(?is)(https?://)(?:[^/?#]*@)?([^?#]*).*|\?[\w-]+=.*")
_COMPARED = "release", "source", "inputs", "source_options", "options"


class Recording:
    """One call of `convert`. Its files are marked before they are read, so no change is missed."""

    def __init__(self, given: Any, options: Mapping[str, Any]) -> None:
        self._given, self._output = given, absolute(options["output"])
        self._described = described = describe(given)
        self._since, self._compares = time.time_ns(), options["if_changed"]
        kept = {n: v for n, v in options.items() if n not in (*_OF_THE_RUN, *_OF_THE_OUTPUT)}
        self._map_file = ""
        if isinstance(kept["map"], str):
            file, colon, function = kept["map"].rpartition(":")
            self._map_file = str(absolute(file)) if file else ""
            kept["map"] = self._map_file + colon + function
        self._objects = {} if described else {"source": f"a Python {type(given).__name__}"}
        self._is_cut = False
        self.entry: Entry = {
            "release": importlib.import_module("recordkit").__version__,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "source": described and described.kind,
            "inputs": self._plain("inputs", described.inputs if described else []),
            "source_options": self._each_plain(described.options if described else {}),
            "options": self._each_plain(kept),
            "output": self._plain("output", self._output),
        }
        self.entry |= {"python_objects": self._objects, "urls_cut": self._is_cut}
        self._paths = described.paths if described else []
        self._is_remote = any(map(is_url, self._paths))
        self._files = self._snapshot(self._paths) if described else None
        self._code = _content_digest(self._map_file) if self._map_file else ""

    def _each_plain(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._plain(name, value) for name, value in sorted(options.items())}

    def _plain(self, name: str, value: Any) -> Any:
        """Return a value as JSON holds it. Of any other object only the type is kept."""
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if value is None or isinstance(value, int | float):
            return value
        if is_path(value) or isinstance(value, Fraction):
            text = str(value)
            safe = _SECRETS.sub(r"\1\2", text) if is_url(text) else text
            self._is_cut |= safe != text
            return safe
        if isinstance(value, Mapping):
            return {str(key): self._plain(name, each) for key, each in value.items()}
        if isinstance(value, list | tuple | range | set | frozenset):
            return [self._plain(name, each) for each in value]
        self._objects[name] = f"a Python {'function' if callable(value) else type(value).__name__}"
        return f"<{self._objects[name]}>"

    def _snapshot(self, paths: list[str]) -> Snapshot | None:
        """A store is asked only where the answer is wanted, and only if the user has named one."""
        if any(map(is_url, paths)) and not (self._compares and self._is_remote):
            return None
        return snapshot(paths, self._output)

    def _fingerprint(self, followed: Snapshot | None) -> str | None:
        if not (self._files and followed) or self._objects or self._code is None:
            return None
        return digest(self._files.digest, followed.digest, self._code)

    def has_same_files(self, earlier: Entry) -> bool:
        """Say, without opening the source, whether it would certainly make the same again."""
        followed = earlier.get("followed")
        if not (isinstance(followed, list) and self._is_alike(earlier)):
            return False
        fingerprint = self._fingerprint(self._snapshot([*map(str, followed)]))
        return fingerprint is not None and fingerprint == earlier.get("fingerprint")

    def has_same_records(self, earlier: Entry) -> bool:
        """Say the same after `finish`, which is when a Python object has a fingerprint."""
        fingerprint = self.entry["fingerprint"]
        return bool(fingerprint and fingerprint == earlier.get("fingerprint")) and self._is_alike(
            earlier
        )

    def asks_for_same_fields(self, earlier: Entry) -> bool:
        """Say whether no option that decides types and classes differs from an earlier entry's."""
        options = earlier.get("options")
        same = (
            isinstance(options, dict) and options.get("classes") == self.entry["options"]["classes"]
        )
        return same and earlier.get("source_options") == self.entry["source_options"]

    def _is_alike(self, earlier: Entry) -> bool:
        # As text, since the order of splits and classes counts.
        return all(json.dumps(self.entry[key]) == json.dumps(earlier.get(key)) for key in _COMPARED)

    def opened(self) -> Any:
        """Return what to convert. A source that is older than its files does not stand for them."""
        opened_at = self._described.opened_at if self._described else None
        if isinstance(self._given, Unopened):
            self._given = self._given.make()
        elif self._files and opened_at is not None:
            if not self._is_remote and self._files.changed_at < opened_at:
                self._since = opened_at
            elif self._compares and (fresh := reopened(self._given)) is not None:
                self._given = fresh
            else:
                self._files = None
        return self._given

    def finish(self, prepared: Source, followed: Iterable[str]) -> None:
        """Complete the entry, now that it is known which other files the inputs have led to."""
        fingerprint, others = None, list[str]()
        if self._files:
            known = {*self._files.files, *self._paths}
            images = [file for file in image_files(self._given) if not _is_in(file, known)]
            if self.entry["source_options"].get("captions"):
                images += [f"{os.path.splitext(file)[0]}.txt" for file in images]
            read = {str(absolute(path)) for path in prepared._traits.inputs}
            others = sorted({*followed, *map(pattern_for, images), *read} - known)
            found = self._snapshot(others)
            if found and found.changed_at < self._since:
                fingerprint = self._fingerprint(found)
        elif self._compares and self._is_told_by_content():
            fingerprint = digest(prepared.fingerprint(), prepared.schema, prepared._traits.splits)
        self.entry |= {"followed": self._plain("followed", others), "fingerprint": fingerprint}
        self.entry["paths"] = self._plain("paths", self._paths)

    def _is_told_by_content(self) -> bool:
        """A function, or the code of a subclass, may have changed what the same files give."""
        parts = self._given.values() if isinstance(self._given, Mapping) else [self._given]
        has_code = self._map_file or any(isinstance(part, PathSource) for part in parts)
        return [*self._objects] == ["source"] and not has_code


def files_have_changed(entry: Entry) -> bool:
    """Say whether a version's local inputs, or its --map file, are known to be other than they were."""
    groups = entry.get("paths"), entry.get("followed")
    if not (entry.get("fingerprint") and all(isinstance(each, list) for each in groups)):
        return False
    paths = [[*map(str, each or ())] for each in groups]
    if any(is_url(path) for each in paths for path in each):
        return False
    file = str(entry["options"].get("map") or "").rpartition(":")[0]
    found = (snapshot(each, absolute(entry["output"])) for each in paths)
    now = digest(*(each and each.digest for each in found), _content_digest(file) if file else "")
    return bool(now != entry["fingerprint"])


def _is_in(file: str, known: set[str]) -> bool:
    return file in known or os.path.abspath(file) in known


def _content_digest(path: str) -> str | None:
    with suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None
