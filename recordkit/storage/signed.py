"""A short cut for ranges from S3: sign a file's URL once, and ask with a plain HTTP client.

botocore spends about 4 ms of CPU on each request, most of it with the GIL held. Whatever goes wrong
here is left to botocore, so its retries and its errors are the only ones that users see.
"""

import time
from functools import lru_cache
from typing import Any
from weakref import WeakSet

from recordkit.storage.client import CONNECTIONS

_SIGNATURE_SECONDS = 600  # Temporary credentials are renewed at least this long before they end.
_REFUSALS = 301, 307, 400, 401, 403  # As from another region, or a bucket where the requester pays.

_refused: WeakSet[Any] = WeakSet()


@lru_cache(maxsize=64)
def _connections(system: Any) -> Any:
    import urllib3

    return urllib3.PoolManager(maxsize=CONNECTIONS, retries=False)


def _version_4(signature_version: object, **_: object) -> str | None:
    """botocore would sign a URL with version 2, which S3 refuses for newer buckets."""
    return "s3v4-query" if str(signature_version).endswith("v4-query") else None


@lru_cache(maxsize=4096)
def _signed(system: Any, path: str, period: int) -> str | None:
    """Return None where the client takes a way to the server that only it knows."""
    from requests.utils import get_environ_proxies

    system.s3.meta.events.register_first("choose-signer.s3", _version_4, unique_id=__name__)
    url: str = system.sign(path, expiration=2 * _SIGNATURE_SECONDS)
    by_proxy = "proxies" in system.config_kwargs or get_environ_proxies(url)
    return None if by_proxy or "verify" in system.client_kwargs else url


def read_signed(system: Any, path: str, start: int, size: int, seconds: float) -> bytes | None:
    """Return exactly `size` bytes within about `seconds`, or None."""
    import urllib3

    if "s3" not in system.protocol or system in _refused:
        return None
    if not (url := _signed(system, path, int(time.time() // _SIGNATURE_SECONDS))):
        return None
    span, deadline = f"{start}-{start + size - 1}", time.monotonic() + seconds
    options = {"timeout": seconds, "preload_content": False, "decode_content": False}
    try:
        answer = _connections(system).urlopen(
            "GET", url, headers={"Range": f"bytes={span}"}, redirect=False, **options
        )
        with answer:
            if answer.status in _REFUSALS:
                _refused.add(system)
            if not answer.headers.get("Content-Range", "").startswith(f"bytes {span}/"):
                return None
            pieces = []
            while time.monotonic() < deadline and (piece := answer.read1(size)):
                pieces.append(piece)
    except urllib3.exceptions.HTTPError as error:
        if isinstance(error, urllib3.exceptions.SSLError):
            _refused.add(system)
        return None
    return data if len(data := b"".join(pieces)) == size else None
