"""Ranges from S3 through obstore, which takes a fraction of the CPU that s3fs does.

s3fs still finds the endpoint, the region and the credentials, so both clients agree on them. Which
of the two reads a file's ranges follows from the settings, and never from a failure.
"""

import math
import multiprocessing
import os
import re
import sys
import threading
import urllib.request
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from recordkit.storage import replies
from recordkit.storage.client import status_of

# With any other option, such as a key for SSE-C, s3fs reads the ranges.
_KEYS = "aws_access_key_id", "aws_secret_access_key", "aws_session_token"
_CLIENT_OPTIONS = {"endpoint_url", "region_name", "use_ssl", *_KEYS}
_CONFIG_OPTIONS = {"max_pool_connections", "region_name", "retries", "s3"}
_READ_ARGUMENTS = {"SSECustomerKey", "ExpectedBucketOwner", "RequestPayer", "IfMatch"}
_S3_OPTIONS = {"addressing_style": "path"}.items()
# Variables that only one of the clients obeys.
_ONE_SIDED = re.compile(r"AWS_(PROXY_|S3_EXPRESS|SERVER_SIDE_|SSE_)")
_AMAZON = re.compile(r"https://s3(\.[a-z]+(-[a-z]+)+-\d+)?\.amazonaws\.com")
# Access points and directory buckets have rules of their own, and obstore refuses some names.
_PLAIN_PATH = re.compile(r"(?!.*--)[a-z0-9.-]+(/(?!\.\.?(/|$))[^/?\x00-\x1f\x7f]+)+")
_REFUSAL = re.compile(r"<Code>(ExpiredToken|InvalidToken|TokenRefresh|AuthorizationHeader)|: 407 ")
_DEADLINE_STEP = 30  # Seconds. Each deadline needs connections of its own.
_NO_DEADLINE = 86_400
_SILENCE = "15s"

# obstore has one runtime for a process. A child that used its parent's would hang, and the parent too.
_inherited = "obstore" in sys.modules and multiprocessing.parent_process() is not None
_lock = threading.Lock()


def _after_fork() -> None:
    global _inherited
    _inherited = "obstore" in sys.modules


os.register_at_fork(after_in_child=_after_fork)


@dataclass
class S3Ranges:
    """Reads ranges of one bucket as the s3fs client `system` would, with its renewed credentials."""

    system: Any
    bucket: str
    place: dict[str, Any]
    _keys: tuple[str | None, ...] = field(default=(), repr=False)
    _credentials: Any = field(default=None, repr=False)
    _stores: dict[int, Any] = field(default_factory=dict, repr=False)
    _lock: Any = field(default_factory=threading.Lock)

    def read(self, path: str, start: int, size: int, timeout: float = _NO_DEADLINE) -> memoryview:
        """Return exactly `size` bytes. A short file is an `EOFError`."""
        from obstore import exceptions

        store = self._store(_DEADLINE_STEP * math.ceil(timeout / _DEADLINE_STEP))
        try:
            data = memoryview(store.get_range(path.partition("/")[2], start=start, length=size))
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
            raise PermissionError(_complaint(error)) from None
        except exceptions.GenericError as error:
            if _REFUSAL.search(str(error)):
                raise PermissionError(_complaint(error)) from None
            if "non-partial response" in str(error):  # HTTP allows that, and obstore does not.
                data = memoryview(replies.checked_range(self.system, path, start, size))
            elif "416 Range Not Satisfiable" in str(error):
                data = memoryview(b"")
            else:
                raise ConnectionError(_complaint(error)) from None
        if len(data) == size:
            return data
        if self.system.size(path) < start + size:
            raise EOFError
        raise ConnectionError("the answer was cut off")

    def _store(self, seconds: int) -> Any:
        from obstore.store import S3Store

        with self._lock:
            if self._keys != (keys := self._present_keys()):
                self._keys, self._stores = keys, {}
            if seconds not in self._stores:
                given: Any = dict(zip(("access_key_id", "secret_access_key", "token"), keys))  # noqa: B905
                self._stores[seconds] = S3Store(
                    self.bucket,
                    **self.place,
                    skip_signature=not keys,
                    request_payer=bool(self.system.req_kw),
                    # Keys in the configuration would be mixed with a token from the environment.
                    credential_provider=lambda: given | {"expires_at": None},
                    client_options={
                        "allow_http": True,
                        "allow_invalid_certificates": False,
                        "timeout": f"{seconds}s",
                        "connect_timeout": _SILENCE,
                        "read_timeout": _SILENCE,
                    },
                    retry_config={"max_retries": 0},
                )
            return self._stores[seconds]

    def _present_keys(self) -> tuple[str | None, ...]:
        from fsspec.asyn import sync

        system = self.system
        if system.anon:
            return ()
        named = zip(_KEYS, (system.key, system.secret, system.token), strict=True)
        if (keys := tuple(own or system.client_kwargs.get(name) for name, own in named))[0]:
            return keys
        self._credentials = self._credentials or sync(system.loop, system.session.get_credentials)
        if not self._credentials:
            raise PermissionError("Unable to locate credentials")
        if self._keys and not getattr(self._credentials, "refresh_needed", bool)():
            return self._keys
        return tuple(sync(system.loop, self._credentials.get_frozen_credentials))[:3]


def s3_ranges(system: Any, path: str) -> S3Ranges | None:
    """Return obstore's reader for a file, or None if its ranges are for the fsspec client to read."""
    if _inherited or "s3" not in system.protocol or not _PLAIN_PATH.fullmatch(path):
        return None
    try:
        import obstore  # noqa: F401  From here on, a forked child never takes the lock.
    except ModuleNotFoundError:
        return None
    bucket = path.partition("/")[0]
    with _lock:
        # Kept on the client, so that a reader ends with the settings and the process that made it.
        readers: dict[str, S3Ranges | None] = vars(system).setdefault("_recordkit_ranges", {})
        if bucket not in readers:
            suits = _suits_obstore(system)
            readers[bucket] = S3Ranges(system, bucket, _place(system, bucket)) if suits else None
        return readers[bucket]


def _suits_obstore(system: Any) -> bool:
    """Say whether obstore would send what s3fs sends, by the same way."""
    if not hasattr(system, "s3_additional_kwargs"):  # Another package serves s3://.
        return False
    client = system.s3.meta
    endpoint = client.endpoint_url
    style = (client.config.s3 or {}).items() - {("us_east_1_regional_endpoint", "regional")}
    authority = system.session.get_config_variable("ca_bundle") or os.getenv("REQUESTS_CA_BUNDLE")
    return bool(
        not system.s3_additional_kwargs.keys() & _READ_ARGUMENTS
        and "session" not in system.storage_options
        and system.client_kwargs.keys() <= _CLIENT_OPTIONS
        and system.config_kwargs.keys() <= _CONFIG_OPTIONS
        and style <= _S3_OPTIONS
        and client.config.signature_version not in ("s3", "s3v4a")
        and not (authority and endpoint.startswith("https"))
        and not any(map(_ONE_SIDED.match, os.environ))
        and os.environ.get("AWS_ENDPOINT_URL_S3", endpoint) == endpoint
        and (".amazonaws." not in endpoint or _AMAZON.fullmatch(endpoint))
        and not _has_proxy(endpoint)
    )


def _has_proxy(endpoint: str) -> bool:
    proxies = urllib.request.getproxies().keys() & {"http", "https", "all"}
    return bool(proxies) and not urllib.request.proxy_bypass(urlsplit(endpoint).hostname or "")


def _place(system: Any, bucket: str) -> dict[str, Any]:
    """Return where a bucket is. obstore follows no redirect to another region."""
    try:
        answer = system.call_s3("head_bucket", Bucket=bucket)
    except OSError as error:  # S3 names the region also to those who may not list the bucket.
        if status_of(error) not in (301, 400, 401, 403, 404, 405, 501):
            raise
        answer = getattr(error.__cause__, "response", {})
    headers, client = answer.get("ResponseMetadata", {}).get("HTTPHeaders", {}), system.s3.meta
    region = headers.get("x-amz-bucket-region") or client.region_name or "us-east-1"
    region = region.replace("aws-global", "us-east-1")
    endpoint, by_host = client.endpoint_url.rstrip("/"), False
    if _AMAZON.fullmatch(endpoint):
        by_host = "." not in bucket  # Amazon's certificate covers just one more label.
        endpoint = f"https://{f'{bucket}.' * by_host}s3.{region}.amazonaws.com"
    return {"endpoint": endpoint, "region": region, "virtual_hosted_style_request": by_host}


def _complaint(error: Exception) -> str:
    """Leave out the Rust structures, and all but the code of S3's reply, which may quote a token."""
    text = str(error).partition("\n\nDebug source")[0]
    return " ".join([text.partition("<")[0].strip(), *re.findall(r"<Code>(\w+)", text)])
