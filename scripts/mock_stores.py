"""A local folder served on 127.0.0.1 as a web server, S3, GCS or the Hugging Face Hub would.

Each speaks as much of its protocol as the real clients need, and can spoil its replies.
"""

import base64
import hashlib
import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote
from xml.sax.saxutils import escape, unescape

from scripts.servers import HOST, s3_settings

# A body that is cut or empty comes with its true length, with the whole one, or with none.
SHORT_BODIES = tuple(
    f"{body}, {length} length" for body in ("cut", "empty") for length in ("true", "whole", "no")
)
FAULTS = (*SHORT_BODIES, "500", "503", "hang up")
_PAGE = 50  # Entries of a listing from S3.


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Asked:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]  # The names are in lower case.
    body: bytes


def _json(content: object, status: int = 200, **headers: str) -> Reply:
    return Reply(status, json.dumps(content).encode(), headers)


class MockStore(ThreadingHTTPServer):
    """`url` names the folder, for a client in the environment that `settings` gives."""

    request_queue_size = 256
    url: str

    def __init__(self, folder: Path) -> None:
        super().__init__((HOST, 0), _Handler)
        self.address = f"http://{HOST}:{self.server_port}"
        self.reset(folder)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self, folder: Path) -> None:
        self.folder = folder
        self.log: list[Asked] = []
        self.spoil: Callable[[Asked], str | None] = lambda _: None  # One of FAULTS, or a status.
        self.may_list = True  # If not, a missing file is refused too.
        self.honours_ranges = True

    def __exit__(self, *details: object) -> None:
        self.shutdown()
        super().__exit__(*details)

    def handle_error(self, *_: object) -> None:
        """Clients break their connections after a bad reply."""

    def settings(self) -> dict[str, str]:
        return {"NO_PROXY": HOST}

    def answer(self, asked: Asked) -> Reply:
        raise NotImplementedError

    def failure(self, status: int) -> Reply:
        return Reply(status)

    def _missing(self) -> Reply:
        return self.failure(404 if self.may_list else 403)

    def _version(self, name: str) -> str:
        return hashlib.md5((self.folder / name).read_bytes()).hexdigest()

    def _size(self, name: str) -> int:
        return (self.folder / name).stat().st_size

    def _content(self, name: str, asked: Asked) -> Reply:
        if not (self.folder / name).is_file():
            return self._missing()
        data, headers = (self.folder / name).read_bytes(), {"ETag": f'"{self._version(name)}"'}
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", asked.headers.get("range", ""))
        if not span or not self.honours_ranges:
            return Reply(200, data, headers)
        first = int(span[1])
        if not (part := data[first : int(span[2] or len(data)) + 1]):
            return self.failure(416)
        whole = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
        return Reply(206, part, headers | {"Content-Range": whole})

    def _listing(self, prefix: str, is_deep: bool) -> list[str]:
        """Return the names that start so, in order. Those of folders end in a slash."""
        files = (path for path in (self.folder / prefix.rpartition("/")[0]).rglob("*"))
        names = [str(path.relative_to(self.folder)) for path in files if path.is_file()]
        rests = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        return sorted({prefix + (r if is_deep else "".join(r.partition("/")[:2])) for r in rests})

    def _store(self, name: str, content: bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content)


class Web(MockStore):
    @property
    def url(self) -> str:
        return f"{self.address}/files"

    def answer(self, asked: Asked) -> Reply:
        name = asked.path.removeprefix("/files").strip("/")
        if not (self.may_list and (self.folder / name).is_dir()):
            return self._content(name, asked)
        prefix = name and f"{name}/"
        links = (quote(each.removeprefix(prefix)) for each in self._listing(prefix, False))
        page = "<html>\n" + "".join(f'<a href="{link}">{link}</a>\n' for link in links)
        return Reply(200, page.encode(), {"Content-Type": "text/html"})


class S3(MockStore):
    url = "s3://bucket"

    def settings(self) -> dict[str, str]:
        return s3_settings(self.server_port, "driver") | {"AWS_MAX_ATTEMPTS": "1"}

    def failure(self, status: int) -> Reply:
        codes = {400: "ExpiredToken", 403: "AccessDenied", 404: "NoSuchKey", 416: "InvalidRange"}
        code = (codes | {412: "PreconditionFailed"}).get(status, "InternalError")
        message = "The requested range is not satisfiable" if status == 416 else code
        return Reply(
            status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
        )

    def answer(self, asked: Asked) -> Reply:
        name = asked.path.removeprefix("/bucket").removeprefix("/")
        if asked.method == "PUT":
            if "if-none-match" in asked.headers and (self.folder / name).exists():
                return self.failure(412)
            self._store(name, asked.body)
            return Reply(headers={"ETag": f'"{self._version(name)}"'})
        if asked.method in ("POST", "DELETE"):
            for key in re.findall("<Key>(.*?)</Key>", asked.body.decode()) or [name]:
                (self.folder / unescape(key)).unlink(missing_ok=True)
            return Reply(body=b"<DeleteResult></DeleteResult>")
        if name:
            return self._content(name, asked)
        return self._page(asked.query) if self.may_list else self.failure(403)

    def _page(self, query: dict[str, str]) -> Reply:
        names = self._listing(query.get("prefix", ""), not query.get("delimiter"))
        start = int(query.get("continuation-token", 0))
        end = start + min(_PAGE, int(query.get("max-keys", _PAGE)))
        entries = [
            f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>"
            if name.endswith("/")
            else f"<Contents><Key>{escape(name)}</Key><Size>{self._size(name)}</Size>"
            f'<ETag>"{self._version(name)}"</ETag></Contents>'
            for name in names[start:end]
        ]
        more = f"<NextContinuationToken>{end}</NextContinuationToken>" * (end < len(names))
        head = f"<KeyCount>{len(entries)}</KeyCount><IsTruncated>{str(bool(more)).lower()}</IsTruncated>"
        return Reply(
            body=f"<ListBucketResult>{head}{more}{''.join(entries)}</ListBucketResult>".encode()
        )


class Gcs(MockStore):
    """Its client needs the option `token="anon"` too, in fsspec's configuration."""

    url = "gs://bucket"

    def reset(self, folder: Path) -> None:
        super().reset(folder)
        self.metadata: dict[str, str] = {}  # Of every object.

    def settings(self) -> dict[str, str]:
        return super().settings() | {
            "STORAGE_EMULATOR_HOST": self.address,
            "NO_GCE_CHECK": "true",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }

    def failure(self, status: int) -> Reply:
        message = "Invalid Credentials" if status == 401 else "No"
        return _json({"error": {"code": status, "message": message}}, status)

    def _object(self, name: str) -> dict[str, str]:
        size, version = str(self._size(name)), self._version(name)
        return {"name": name, "size": size, "etag": version} | self.metadata

    def answer(self, asked: Asked) -> Reply:
        name = asked.path.partition("/b/bucket/o")[2].removeprefix("/")
        if asked.method == "POST":
            return self._upload(asked)
        if not name:
            names = self._listing(asked.query.get("prefix", ""), not asked.query.get("delimiter"))
            items = [self._object(name) for name in names if not name.endswith("/")]
            found = {"items": items, "prefixes": [name for name in names if name.endswith("/")]}
            return _json(found) if self.may_list else self.failure(403)
        if not (self.folder / name).is_file():
            return self._missing()
        if asked.method == "DELETE":
            (self.folder / name).unlink()
            return Reply(204)
        return self._content(name, asked) if "alt" in asked.query else _json(self._object(name))

    def _upload(self, asked: Asked) -> Reply:
        _, metadata, content, _ = (b"\n" + asked.body).split(b"\n" + asked.body.split()[0])
        name = json.loads(metadata.partition(b"\n\n")[2])["name"]
        if "ifGenerationMatch" in asked.query and (self.folder / name).exists():
            return self.failure(412)
        self._store(name, content.partition(b"\n\n")[2])
        return _json(self._object(name))


class HuggingFace(MockStore):
    url = "hf://datasets/some/set"

    def settings(self) -> dict[str, str]:
        return super().settings() | {
            "HF_ENDPOINT": self.address,
            "HF_TOKEN": "made-up",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }

    def failure(self, status: int) -> Reply:
        codes = {401: "RepoNotFound", 403: "GatedRepo", 404: "EntryNotFound"}
        return _json({"error": "No"}, status, **{"X-Error-Code": codes.get(status, "")})

    def _entry(self, name: str) -> dict[str, object]:
        if name.endswith("/"):
            return {"type": "directory", "path": name[:-1], "oid": "0"}
        return {"type": "file", "path": name, "oid": self._version(name), "size": self._size(name)}

    def answer(self, asked: Asked) -> Reply:
        action, _, rest = asked.path.partition("/some/set/")[2].partition("/")
        name = rest.partition("/")[2].strip("/")
        if action == "resolve":
            return self._content(name, asked)
        if action == "tree":
            is_deep = asked.query.get("recursive", "").lower() == "true"
            names = self._listing(name and f"{name}/", is_deep)
            return _json([*map(self._entry, names)]) if names or not name else self.failure(404)
        if action == "paths-info":
            names = [value for key, value in parse_qsl(asked.body.decode()) if key == "paths"]
            return _json([self._entry(name) for name in names if (self.folder / name).is_file()])
        if action == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return _json({"files": [file | mode for file in json.loads(asked.body)["files"]]})
        return self._commit(asked.body) if action == "commit" else _json({"id": "some/set"})

    def _commit(self, lines: bytes) -> Reply:
        for change in map(json.loads, lines.splitlines()):
            if change["key"] == "file":
                self._store(change["value"]["path"], base64.b64decode(change["value"]["content"]))
            elif change["key"] == "deletedFile":
                (self.folder / change["value"]["path"]).unlink(missing_ok=True)
        return _json({"commitUrl": f"{self.address}/datasets/some/set/commit/0", "commitOid": "0"})


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: MockStore

    def _serve(self) -> None:
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        asked = Asked(self.command, unquote(path), dict(parse_qsl(query)), headers, body)
        self.server.log.append(asked)
        fault = self.server.spoil(asked) or ""
        if fault == "hang up":
            self.close_connection = True
            return
        self._send(
            self.server.failure(int(fault)) if fault.isdigit() else self.server.answer(asked), fault
        )

    def _send(self, reply: Reply, fault: str) -> None:
        body = reply.body
        if fault in SHORT_BODIES:
            body = body[: len(body) // 2] if fault.startswith("cut") else b""
            self.close_connection = "true" not in fault
        self.send_response(reply.status)
        for header in reply.headers.items():
            self.send_header(*header)
        if "no length" not in fault:
            # A wrong size in answer to HEAD is no cut reply but a lie, unless it is 0.
            is_whole = "whole" in fault or (self.command == "HEAD" and body)
            self.send_header("Content-Length", str(len(reply.body if is_whole else body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def log_message(self, *_: object) -> None:
        pass
