"""What is particular to Dask: connecting, checking every worker, and how much to keep in flight."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from typing import Any

from recordkit.errors import OptionError, RecordkitError
from recordkit.parallel.workers import PackedTask, other_version, version
from recordkit.storage.client import scrubbed

log = logging.getLogger("recordkit")

_SECONDS_BETWEEN_COUNTS = 10


@contextmanager
def connected(address: str) -> Iterator[Executor]:
    """Yield an executor on the Dask scheduler at an address."""
    try:
        from distributed import Client
        from distributed.comm import get_address_host
    except ImportError:
        raise OptionError(
            '--scheduler needs Dask. Install recordkit with its extra: pip install ".[dask]".'
        ) from None
    try:
        usable = "@" not in address and get_address_host(address)
    except ValueError:
        usable = False
    if not usable:
        raise OptionError(
            "Write --scheduler as tcp://HOST:PORT. Dask's configuration holds any keys."
        )
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise RecordkitError(
            f"Cannot reach a Dask scheduler at {address}: {scrubbed(error)}. "
            "Check the address, and that `dask scheduler` runs there."
        ) from None
    # These would log a traceback for a loss that we report anyway.
    loggers = [logging.getLogger(f"distributed.{name}") for name in ("client", "batched")]
    with ExitStack() as stack:
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield stack.enter_context(client).get_executor(pure=False)


def _version_probe() -> Callable[[], str | None]:
    def probe() -> str | None:  # A local function travels whole, so it needs nothing installed.
        try:
            return str(__import__("recordkit").__version__)
        except ImportError:
            return None

    return probe


class Cluster:
    """The client behind an executor from `Client.get_executor`."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._threads, self._counted = 0, -float("inf")

    @classmethod
    def behind(cls, executor: Executor | None) -> "Cluster | None":
        client = getattr(executor, "_client", None)
        return cls(client) if hasattr(client, "nthreads") else None

    def in_flight(self) -> int:
        """Return how many tasks keep the workers busy. Workers may come and go."""
        if time.monotonic() - self._counted > _SECONDS_BETWEEN_COUNTS:
            with self._reachable():
                self._threads = sum(self._client.nthreads().values())
            self._counted = time.monotonic()
        return max(8, 2 * self._threads)

    def check_workers(self, trial: PackedTask) -> None:
        """Raise unless every worker has this version, and can run a task that does nothing."""
        with self._reachable():
            versions = self._client.run(_version_probe(), on_error="ignore")
        for worker, theirs in versions.items():
            if theirs != version():
                raise other_version(worker, theirs, version())
        if not versions:
            log.warning("The scheduler has no workers yet. The work starts when one joins.")
            return
        sealed = trial.sealed()
        with self._reachable():
            results = self._client.run(sealed, on_error="return")
        for worker, result in results.items():
            # A worker that has just died is no fault: the others take its share.
            if isinstance(result, Exception) and not isinstance(result, OSError):
                raise RecordkitError(f"{worker}: {result}")

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, AttributeError):  # A client that has closed raises these.
            raise LostError from None


class LostError(Exception):
    """The connection to the scheduler is gone."""
