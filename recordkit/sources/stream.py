"""Sources that can only be read from the start. They are spooled once, when first needed."""

import weakref
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from recordkit.account import Account
from recordkit.columns import Batch
from recordkit.errors import InputError
from recordkit.format.encode import encode
from recordkit.format.layout import Layout
from recordkit.sources.frames import Frames, FrameSource, FrameSpool
from recordkit.sources.source import Request, Source, digest
from recordkit.sources.traits import Traits
from recordkit.text import some
from recordkit.threads import read_ahead

_MOST_SKIPPED = 100_000


class Faults(list[str]):
    """The policy for bad rows: raise at the first, or list them. A reader also adds what it has to say."""

    def __init__(self, skip: bool) -> None:
        self._skip, self.warnings, self.account = skip, list[str](), Account()

    def add(self, message: str, remedy: str = "Fix it", what: str = "rows") -> None:
        if not self._skip:
            raise InputError(
                f"{message}\n{remedy}, or pass --on-error skip to leave such {what} out."
            )
        self.append(message)
        if len(self) > _MOST_SKIPPED:
            raise InputError(
                f"Over {_MOST_SKIPPED:,} rows are bad, such as:\n" + some(self, 3, "\n")
            )


class StreamSource(FrameSource):
    """Reading waits for first use, so that a conversion can say what to do with bad rows."""

    _loaded: tuple[Frames, Traits, int] | None = None
    _stopped_early = False

    @abstractmethod
    def _read(self, faults: Faults, limit: int | None) -> tuple[Layout, Iterable[Batch]]:
        """Go through the input for its layout. Return that, and the records.

        A source that stops after `limit` records sets `_stopped_early`.
        """

    def _doubt(self) -> str:
        """Return the doubt about its splits, which is known before anything is read."""
        return ""

    def _describe(self) -> Traits:
        """Return what there is to say, once all the records have been read."""
        return Traits()

    def _prepared(self, request: Request) -> Source:
        request.check(Traits(doubt=self._doubt()))
        self._load(request.skip, request.limit)
        return self

    def _load(self, skip: bool, limit: int | None) -> None:
        if self._loaded and (not self._stopped_early or (limit and limit <= len(self._loaded[0]))):
            return
        self._loaded, self._stopped_early = None, False
        faults, spool = Faults(skip), FrameSpool()
        layout, batches = self._read(faults, limit)
        for batch in read_ahead(batches):
            spool.append(encode(layout, batch))
        frames = Frames(layout, [spool.finish()])
        remedy = "Fix them, or pass --on-error skip."
        traits = self._describe()
        traits = replace(
            traits,
            account=traits.account + faults.account,
            faults=list(faults),
            remedy=remedy,
            warnings=[*dict.fromkeys(faults.warnings), *traits.warnings],
            notes=[*traits.notes, *["Reading stopped at --limit."] * self._stopped_early],
        )
        self._loaded = frames, frames.traits(traits), spool.crc

    def _ready(self) -> tuple[Frames, Traits, int]:
        if not self._loaded:
            self._load(False, None)
        assert self._loaded
        return self._loaded

    _stored = property(lambda self: self._ready()[0])
    _traits = property(lambda self: self._ready()[1])
    schema = property(lambda self: self._stored.layout.schema)

    def fingerprint(self) -> str:
        splits = [self._traits.splits] if self._traits.splits else []
        return digest(self.schema, len(self), self._ready()[2], *splits)

    def __getstate__(self) -> dict[str, Any]:
        return {"_loaded": self._ready()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # It has kept only its records, so no request can change how its files are read.
        own = weakref.ref(self)
        vars(self).update(state, _prepared=lambda request: own())
