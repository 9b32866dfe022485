"""Calls to fsspec: one client for each store, retries, and errors that hold no secret."""

import json
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

from recordkit.errors import InputError, OptionError, StoreError
from recordkit.storage.hub import Hub, follow_proxies

Result = TypeVar("Result")

ATTEMPTS = 8
CONNECTIONS = 48  # To one store.
_FIRST_WAIT, _PATIENCE = 0.1, 30  # Seconds. Clients make some attempts of their own within each.
_LONGEST_WAIT = 64  # Times the first.
_STREAMING = 3  # A training run has this many times the attempts and the patience.
_SILENCE = 15  # Seconds without a byte. The S3 client has the same limit.
_LASTING = PermissionError, IsADirectoryError, NotImplementedError, ValueError, TypeError, EOFError
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}
_PROTOCOL = re.compile(r"([\w+.-]+)://")
_SETTING = re.compile(
    r"AWS_|GOOGLE_|GCSFS_|GCE_|CLOUDSDK_|STORAGE_EMULATOR_|HF_|AZURE_|SSL_CERT_|HOME$"
    r"|.*_(PROXY|proxy|CA_BUNDLE)$"
)
# The variable that names each file of credentials, and where the file is otherwise. The Hub's
# client reads its token for each request.
_CREDENTIAL_FILES = {
    "s3": {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"},
    "gcs": {
        "GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud/application_default_credentials.json"
    },
}
_REFUSAL_TYPE = re.compile(r"Credential|Authenticat|Unauthorized|Token|ProfileNotFound")
# S3 gives these with the status 400. A reply to HEAD has no body, so its code is that number.
_S3_REFUSALS = "400", "ExpiredToken", "InvalidToken", "TokenRefreshRequired"
_SECRET_NAME = re.compile(r"(?i)secret|token|passw|access_?key|account_?key|_key$")
_SECRET_IN_A_URL = re.compile(r"(?<=://)[^/\s]*@|(?<=\w)\?[^\s'\"]*=[^\s'\"]*")


class RefusedError(StoreError):
    """The credentials do not allow it. A store that may not be listed says so of a missing file too."""


class _StatusError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"{status} {reason}")
        self.status = status


def _connect(store: str, *owner: object) -> Any:
    import fsspec.config

    # Also the inner links of a chain must not come from fsspec's own cache of clients.
    options: dict[str, Any] = {
        name: {"skip_instance_cache": True} for name in _PROTOCOL.findall(store)
    }
    if "hf" in options and "endpoint" not in fsspec.config.conf.get("hf", {}):
        options["hf"]["endpoint"] = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
    try:
        system, _ = fsspec.core.url_to_fs(store, skip_instance_cache=True, **options)
    except ImportError as error:
        extra = _EXTRAS.get(store.partition(":")[0])
        cure = f'Install recordkit with its extra: pip install ".[{extra}]".' if extra else error
        raise OptionError(f"{store} needs a package that is not installed. {cure}") from None
    except ValueError as error:
        raise OptionError(f"Cannot use {store}: {scrubbed(error)}. Check the URL.") from None
    # fsspec compares clients by this. Equal ones would share whatever is cached for either.
    system._fs_token_ = os.urandom(16).hex()
    if store.startswith("hf://"):
        return Hub(system)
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
        system.s3.meta.events.register("after-call.s3.ListObjectsV2", _check_listing)
    if store.startswith(("gs://", "gcs://")):
        system.session_kwargs = {"raise_for_status": _raise_at_once} | system.session_kwargs
    system.dircache.use_listings_cache = False  # Other machines write what this one lists.
    return system


def _check_listing(parsed: dict[str, Any], **_: object) -> None:
    """botocore takes an empty reply for the last page of a listing."""
    if parsed.keys() <= {"ResponseMetadata"}:
        raise ConnectionError("the listing was cut off")


async def _raise_at_once(answer: Any) -> None:
    """gcsfs would try bad credentials for half a minute, and log a traceback for either status."""
    if answer.status in (401, 416):
        answer.release()
        raise _StatusError(answer.status, answer.reason)


# The last is this process's. A child must not even drop the clients of its parent, since closing
# one would disturb the sockets that they share.
_connected = [lru_cache(maxsize=64)(_connect)]
os.register_at_fork(after_in_child=lambda: _connected.append(lru_cache(maxsize=64)(_connect)))


def _settings(store: str) -> Iterator[object]:
    """Yield all that a client reads only when it is made."""
    import fsspec.config

    yield repr(fsspec.config.conf)
    yield from [(name, os.environ.get(name)) for name in os.environ if _is_setting(name)]
    for protocol in _PROTOCOL.findall(store):
        files = _CREDENTIAL_FILES.get(_EXTRAS.get(protocol, ""), {})
        names = [os.environ.get(variable, usual) for variable, usual in files.items()]
        token = fsspec.config.conf.get(protocol, {}).get("token")  # For GCS, it may name a file.
        for name in [*names, token] if isinstance(token, str) else names:
            try:
                status = os.stat(os.path.expanduser(name))
            except OSError:
                continue
            yield name, status.st_ino, status.st_size, status.st_ctime_ns


@lru_cache(maxsize=4096)
def _is_setting(name: str) -> bool:
    return bool(_SETTING.match(name))


def _client(store: str) -> Any:
    """Return a client that this process made under the present settings. It equals no other."""
    connect, owner = _connected[-1], (os.getpid(), *_settings(store))
    shared = connect(store, *owner)
    if isinstance(shared, Hub):
        follow_proxies()
        return shared
    if shared.async_impl:
        return shared
    return connect(store, *owner, threading.get_ident())  # It may hold just one connection.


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

    def truth(error: BaseException) -> BaseException:
        """The HTTP client gives every failure as a missing file, with the truth as its cause."""
        return error.__cause__ if url.startswith("http") and error.__cause__ else error

    try:
        return _retried(lambda: request(_client(store)), lambda e: _may_pass(truth(e)), stop)
    except (OptionError, InputError, EOFError):
        raise
    except Exception as error:  # Each client has errors of its own.
        if _is_missing(cause := truth(error)):
            raise FileNotFoundError(2, "no such file or bucket", url) from None
        failure = f"Cannot {doing} {url}: {scrubbed(cause)}."
        if not _is_refused(cause):
            raise StoreError(f"{failure} Check the URL and the server.") from None
        name = " A store may also refuse a name that is missing." if doing == "read" else ""
        raise RefusedError(f"{failure} Check the credentials and their rights.{name}") from None


def _retried(
    attempt: Callable[[], Result],
    may_pass: Callable[[Exception], bool],
    stop: threading.Event | None,
) -> Result:
    """tenacity would leave a thread-local in a cycle for each request.

    Python 3.11.7 hangs if it collects one while a profiler takes a sample, as Dask's does.
    """
    more, stop = _STREAMING if stop else 1, stop or threading.Event()
    deadline, made = time.monotonic() + more * _PATIENCE, 0
    while True:
        made += 1
        try:
            return attempt()
        except Exception as error:
            is_late = made > 1 and time.monotonic() >= deadline
            if made >= more * ATTEMPTS or is_late or stop.is_set() or not may_pass(error):
                raise
        # A draw from `random` itself would disturb a program that seeds it.
        stop.wait(_FIRST_WAIT * min(2**made, _LONGEST_WAIT) * random.SystemRandom().random())


def status_of(error: BaseException) -> int | None:
    """Return the HTTP status behind an error. Each client keeps it in another place."""
    for each in error, error.__cause__:
        for holder in each, getattr(each, "response", None):
            if isinstance(holder, dict):  # From botocore.
                return holder.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
            for name in "status", "status_code", "code":
                if isinstance(status := getattr(holder, name, None), int):
                    return status
    return None


def _is_missing(error: BaseException) -> bool:
    missing = isinstance(error, FileNotFoundError) or status_of(error) == 404
    return missing and not _is_refused(
        error
    )  # The Hub's client calls a private repository missing.


def _is_refused(error: BaseException) -> bool:
    answer = getattr(error.__cause__, "response", None)
    return (
        isinstance(error, PermissionError)
        or status_of(error) in (401, 403, 407)
        or bool(_REFUSAL_TYPE.search(type(error).__name__))
        or (type(error).__name__ == "RefreshError" and not getattr(error, "retryable", False))
        or (isinstance(answer, dict) and answer.get("Error", {}).get("Code") in _S3_REFUSALS)
        or str(error).startswith(("Forbidden", "530 "))  # From gcsfs, and from FTP.
    )


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, json.JSONDecodeError):  # A reply that was cut off.
        return True
    lasting = isinstance(error, (*_LASTING, InputError)) or _is_missing(error) or _is_refused(error)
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
