"""Taking hold of an output, so that no other conversion writes to it meanwhile."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from recordkit.errors import HOW_TO_RESUME, OptionError, RecordkitError
from recordkit.storage.local import exclusive
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location
from recordkit.write.bucket import Bucket
from recordkit.write.workspace import LocalFolder, Workspace


def check_can_overwrite(folder: Location, overwrite: bool) -> None:
    if overwrite and not medium_of(folder).can_rename:
        raise OptionError(
            f"--overwrite cannot replace {folder} safely, since an object store has no rename. "
            + Bucket.afresh
        )


@contextmanager
def holding(folder: Any) -> Iterator[Workspace[Any]]:
    try:
        if medium_of(folder).can_rename:
            with exclusive(folder.absolute(), "conversion"):
                yield LocalFolder(folder.absolute())
        else:
            yield Bucket(folder)
    except OSError as error:
        cure = (
            "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Put that right"
        )
        raise RecordkitError(
            f"Cannot write {error.filename or folder}: {error.strerror or error}. "
            f"{cure}. {HOW_TO_RESUME}"
        ) from None
