"""Calls to fsspec: one client for each store, retries, and errors that hold no secret."""

import os
import random
import re
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from recordkit.errors import OptionError, StoreError

Result = TypeVar("Result")

ATTEMPTS = 8
CONNECTIONS = 48  # To one store.
_FIRST_WAIT, _PATIENCE = 0.1, 30  # Seconds. Clients make some attempts of their own within each.
_LONGEST_WAIT = 64  # Times the first.
_STREAMING = 3  # A training run has this many times the attempts and the patience.
_SILENCE = 15  # Seconds without a byte. The S3 client has the same limit.
_LASTING = PermissionError, IsADirectoryError, NotImplementedError, ValueError, TypeError, EOFError
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_SECRET_NAME = re.compile(r"(?i)secret|token|passw|access_?key|account_?key|_key$")
_SECRET_IN_A_URL = re.compile(r"(?<=://)[^/\s]*@|(?<=\w)\?[^\s'\"]*=[^\s'\"]*")


@lru_cache(maxsize=64)
def _connect(store: str, *owner: object) -> Any:
    import fsspec

    try:
        system, _ = fsspec.core.url_to_fs(store, skip_instance_cache=True)
    except ImportError as error:
        extra = _EXTRAS.get(store.partition(":")[0])
        cure = f'Install recordkit with its extra: pip install ".[{extra}]".' if extra else error
        raise OptionError(f"{store} needs a package that is not installed. {cure}") from None
    except ValueError as error:
        raise OptionError(f"Cannot use {store}: {scrubbed(error)}. Check the URL.") from None
    if store.startswith(("http://", "https://")):
        # A server that compresses what it sends applies a range to the compressed bytes.
        system.kwargs["headers"] = system.kwargs.get("headers", {}) | {
            "Accept-Encoding": "identity"
        }
        import aiohttp

        limits = aiohttp.ClientTimeout(sock_connect=_SILENCE, sock_read=_SILENCE)
        system.client_kwargs = {"timeout": limits} | system.client_kwargs
    if store.startswith(("s3://", "s3a://")):  # Its default of 10 would leave a network idle.
        system.config_kwargs = {"max_pool_connections": CONNECTIONS} | system.config_kwargs
    system.dircache.use_listings_cache = False  # Other machines write what this one lists.
    return system


def _client(store: str) -> Any:
    import fsspec.config

    settings = [item for item in os.environ.items() if item[0].startswith("AWS_")]
    owner = os.getpid(), repr(fsspec.config.conf), *settings
    shared = _connect(store, *owner)
    # A client that is not asynchronous may hold one connection, which threads cannot share.
    return shared if shared.async_impl else _connect(store, *owner, threading.get_ident())


def call(
    store: str,
    url: str,
    doing: str,
    request: Callable[[Any], Result],
    stop: threading.Event | None = None,
) -> Result:
    """Return `request(filesystem)`, trying again after an error that may pass.

    A missing file raises `FileNotFoundError`. Any other failure is a `StoreError`, so that an
    outage is never taken for a bad record and skipped. A caller that can `stop` it waits longer.
    """
    import tenacity

    def truth(error: BaseException) -> BaseException:
        """The HTTP client gives every failure as a missing file, with the truth as its cause."""
        return error.__cause__ if url.startswith("http") and error.__cause__ else error

    def wait(state: Any) -> float:
        # tenacity's own jitter would draw from `random`, and so disturb a program that seeds it.
        longest = _FIRST_WAIT * min(2**state.attempt_number, _LONGEST_WAIT)
        return float(longest * random.SystemRandom().random())

    more, stop = _STREAMING if stop else 1, stop or threading.Event()
    attempts = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: _may_pass(truth(error))),
        stop=tenacity.stop_after_attempt(more * ATTEMPTS)
        | (tenacity.stop_after_attempt(2) & tenacity.stop_after_delay(more * _PATIENCE))
        | tenacity.stop_when_event_set(stop),
        wait=wait,
        sleep=stop.wait,  # type: ignore[arg-type]
        reraise=True,
    )
    try:
        return attempts(lambda: request(_client(store)))
    except (OptionError, EOFError):
        raise
    except Exception as error:  # Each client has errors of its own.
        if _is_missing(cause := truth(error)):
            raise FileNotFoundError(2, "no such file or bucket", url) from None
        cure = (
            "the credentials and their rights" if _is_refused(cause) else "the URL and the server"
        )
        raise StoreError(f"Cannot {doing} {url}: {scrubbed(cause)}. Check {cure}.") from None


def _is_missing(error: BaseException) -> bool:
    return isinstance(error, FileNotFoundError) or getattr(error, "status", None) == 404


def _is_refused(error: BaseException) -> bool:
    denied = isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)
    return denied or "Credential" in type(error).__name__


def _may_pass(error: BaseException) -> bool:
    lasting = isinstance(error, _LASTING) or _is_missing(error) or _is_refused(error)
    return isinstance(error, Exception) and not lasting


def scrubbed(error: BaseException) -> str:
    """Return a client's complaint, less any credentials that it quotes."""
    import fsspec.config

    text = str(getattr(error, "strerror", None) or error) or type(error).__name__
    settings = [*os.environ.items()]
    settings += [item for each in fsspec.config.conf.values() for item in dict(each).items()]
    for name, value in settings:
        if (name == "key" or _SECRET_NAME.search(name)) and len(str(value)) > 3:
            text = text.replace(str(value), "***")
    return _SECRET_IN_A_URL.sub("", text).strip().rstrip(".")[:500]
