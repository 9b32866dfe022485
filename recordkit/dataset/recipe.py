"""recipe.json: how each version was made. It is read as untrusted input, and nothing in it is run.

The manifest does not list it. Each entry names the checksum of its version's manifest, and is
believed only beside that manifest.
"""

import json
from contextlib import suppress
from typing import Any, TypeAlias

from recordkit.format.manifest import Manifest
from recordkit.storage.paths import Location

RECIPE_FILE = "recipe.json"
MANIFEST_CHECKSUM = "manifest_crc32c"

Entry: TypeAlias = dict[str, Any]

_FORMAT = "recordkit recipe"
_START = json.dumps({"format": _FORMAT}, indent=1).removesuffix("\n}").encode()
_MOST_BYTES = 256_000_000


def dump_recipe(entries: dict[int, Entry]) -> bytes:
    return json.dumps({"format": _FORMAT, "versions": entries}, indent=1).encode() + b"\n"


def is_our_recipe(path: Location) -> bool:
    """Tell our file, even if it is wiped or cut short, from a user's of the same name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(200)
    return _FORMAT.encode() in start or _START.startswith(start.strip(b"\0"))


def stored_entries(folder: Location) -> dict[int, Entry]:
    """Return all that the file says, by version. A missing or damaged file says nothing."""
    path = folder / RECIPE_FILE
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        if path.is_file() and path.stat().st_size <= _MOST_BYTES:
            content = json.loads(path.read_bytes())
            if content["format"] == _FORMAT:
                return {int(number): {**entry} for number, entry in content["versions"].items()}
    return {}


def read_recipe(folder: Location, manifest: Manifest, checksum: str) -> dict[int, Entry]:
    """Return the entries that belong to a manifest, which ends in `checksum`."""
    checksums = [version.crc32c or checksum for version in manifest.versions] or [checksum]
    stored = stored_entries(folder)
    return {
        number: stored[number]
        for number, own in enumerate(checksums, 1)
        if stored.get(number, {}).get(MANIFEST_CHECKSUM) == own
    }
