"""Telling a whole reply from one that was cut off, is empty, or holds other bytes.

Each function makes one attempt with an fsspec client. A bad reply is a `ConnectionError`, after
which `client.call` tries again.
"""

import hashlib
import re
from html.parser import HTMLParser
from typing import Any, NamedTuple
from urllib.parse import urldefrag, urljoin

from recordkit.errors import InputError
from recordkit.storage.client import status_of

_PAGE_TYPES = "text/html", "application/xhtml+xml"
_ETAG_OF_NOTHING = hashlib.md5(usedforsecurity=False).hexdigest()


class _Reply(NamedTuple):
    data: bytes
    is_part: bool | None = None  # False if the range was ignored. Only a web server's client tells.
    file_size: int | None = None
    is_past_end: bool = False


def cut_off() -> ConnectionError:
    return ConnectionError("the answer was cut off")


def of_unknown_size(url: object) -> InputError:
    return InputError(
        f"{url}: the store does not give the size of its content, as with Content-Encoding: gzip. "
        "Download it first, or store it with no encoding."
    )


def is_web(at: str) -> bool:
    return at.startswith(("http://", "https://"))


def size_in(info: dict[str, Any]) -> int:
    """Return the size of what a read gives, or -1. GCS lists an encoded object at its packed size."""
    is_encoded = (info.get("contentEncoding") or "identity") != "identity"
    return -1 if is_encoded or info.get("size") is None else int(info["size"])


def _ask(system: Any, at: str, start: int, size: int, **options: object) -> _Reply:
    answers = []

    async def note(answer: Any) -> None:
        answers.append(answer)

    if is_web(at):  # fsspec hands this to aiohttp, which calls it with the status and the headers.
        options["raise_for_status"] = note
    try:
        data = system.cat_file(at, start=start, end=start + size, **options)
    except Exception as error:
        if status_of(error) != 416 and "satisfiable" not in f"{error} {error.__cause__}".lower():
            raise
        return _Reply(b"", is_past_end=True)
    if not answers:
        return _Reply(data)
    span = re.fullmatch(
        r"bytes (\d+)-\d+/(?:(\d+)|\*)", answers[-1].headers.get("Content-Range", "")
    )
    if span and int(span[1]) != start:
        raise ConnectionError("the answer holds another range than was asked for")
    file_size = int(span[2]) if span and span[2] else None
    return _Reply(data, bool(span) or answers[-1].status == 206, file_size)


def checked_range(
    system: Any, at: str, start: int, size: int, end: int | None = None, **options: object
) -> bytes:
    """Return `size` bytes; fewer, only at the file's known `end`, or one that the store confirms."""
    data, is_part, file_size, _ = _ask(system, at, start, size, **options)
    if (len(data) == size or (len(data) < size and start + len(data) == end)) and (
        is_part is not False or not start
    ):
        return data
    file_size = file_size or size_in(checked_info(system, at))
    if len(data) == file_size and not is_part:
        return data[start : start + size]
    if file_size < 0 and not is_web(at):
        raise of_unknown_size(at)
    if file_size < 0 or len(data) != min(size, max(0, file_size - start)):
        raise cut_off()
    if data and is_part is False:
        raise cut_off()  # It is the start of the file, and only by chance as long as the range.
    return data


def checked_content(system: Any, at: str, size: int | None) -> bytes:
    """Return a whole file, which is asked for its `size` if that is not known."""
    size = size_in(checked_info(system, at)) if size is None else size
    if size >= 0:  # One byte more shows a file that has grown.
        data = _ask(system, at, 0, size + 1).data
        is_whole = len(data) == size
    else:
        data = system.cat_file(at, **({"raise_for_status": _check_framed} if is_web(at) else {}))
        is_whole = bool(data)
    if not is_whole:
        raise cut_off()
    return data


async def _check_framed(answer: Any) -> None:
    """Refuse a reply that ends with its connection, since nothing would show a cut."""
    marks = "Content-Length", "Transfer-Encoding", "Content-Encoding"
    if answer.ok and not any(name in answer.headers for name in marks):
        answer.close()
        raise ConnectionError("the answer has no length, so it may be cut off")


def checked_info(system: Any, at: str) -> dict[str, Any]:
    """Return fsspec's `info`, in which a web page counts as a folder."""
    info: dict[str, Any] = _web_info(system, at) if is_web(at) else system.info(at)
    if info["type"] == "directory":
        return info
    if is_web(at) and _is_page(system, at, info):
        return info | {"type": "directory"}
    if size_in(info) == 0 and not _is_empty(system, at, info):
        raise ConnectionError("the server calls the file empty, though it is not")
    return info


def _web_info(system: Any, at: str) -> dict[str, Any]:
    """Where HEAD gives no size, fsspec takes that of a reply to GET, which may have been cut."""
    answers = []

    async def note(answer: Any) -> None:
        answers.append(answer)

    info: dict[str, Any] = system.info(at, raise_for_status=note)
    if info["size"] is None:  # One reply may lack its length.
        info = system.info(at, raise_for_status=note)
    last = answers[-1]
    if last.method == "HEAD" or last.headers.get("Content-Encoding", "identity") != "identity":
        return info
    reply = _ask(system, at, 0, 1)
    if reply.is_part is False and info["size"] not in (None, len(reply.data)):
        raise cut_off()
    return info | {"size": reply.file_size or info["size"]}


def _is_empty(system: Any, at: str, info: dict[str, Any]) -> bool:
    """An empty reply to HEAD gives the size 0, so a read must agree."""
    reply = _ask(system, at, 0, 1)
    if reply.is_past_end or is_web(at):
        return not reply.data and not reply.file_size
    return not reply.data and _ETAG_OF_NOTHING in (info.get("ETag") or _ETAG_OF_NOTHING)


def _is_page(system: Any, at: str, info: dict[str, Any]) -> bool:
    """Some servers call everything HTML, so the content must agree."""
    kind = info.get("mimetype", "").lower()
    if kind not in _PAGE_TYPES and (kind or not info.get("url", "").endswith("/")):
        return False
    start = _ask(system, at, 0, 256).data
    if not start or len(start) < min(256, size_in(info)):
        raise cut_off()
    return start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


class _Links(HTMLParser):
    def __init__(self, page: bytes) -> None:
        super().__init__()
        self.targets: list[str] = []
        self.feed(page.decode(errors="replace"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value for name, value in attrs if (tag, name) == ("a", "href") and value]


def checked_links(system: Any, at: str) -> list[dict[str, Any]]:
    """List a web page as a folder. fsspec's own listing takes a cut page for a whole one."""
    if (info := checked_info(system, at))["type"] != "directory":
        return []
    page, kinds = checked_content(system, at, size_in(info)), {}
    folder = info.get("url", at).partition("?")[0].rstrip("/") + "/"  # After any redirection.
    for target in _Links(page).targets:
        link = urldefrag(urljoin(folder, target)).url
        name, slash, _ = link.removeprefix(folder).partition("/")
        if link.startswith(folder) and name and "?" not in link:
            kinds[name] = "directory" if slash else "file"
    return [{"name": f"{at}/{name}", "type": kind} for name, kind in kinds.items()]


def sends_parts(system: Any, at: str) -> bool:
    """Say whether a web server honours a range of a file that is not empty."""
    if not (reply := _ask(system, at, 0, 1)).data:
        raise cut_off()
    return bool(reply.is_part)
