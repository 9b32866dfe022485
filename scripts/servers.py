"""A Dask cluster and an S3 server on 127.0.0.1, for the tests and the benchmarks."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST, BUCKET = "127.0.0.1", "data"
BIN = Path(sys.executable).parent
SECRET = "made-up-secret-0123456789"


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
            for _ in range(count)
        ]


def wait_until(ready: Callable[[], object], seconds: float = 90) -> None:
    deadline = time.monotonic() + seconds
    while not ready():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {seconds} s.")
        time.sleep(0.05)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def running(
    command: list[object], log: Path, **options: object
) -> Iterator[subprocess.Popen[bytes]]:
    with open(log, "ab") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def seaweed() -> str | None:
    """Return the SeaweedFS program, which scripts/setup installs where it can."""
    return shutil.which("weed", path=f"{BIN.parent}/seaweedfs/bin:{os.environ['PATH']}")


@cache  # So that a server which is started again has the same ports.
def _s3_command(folder: Path, port: int) -> list[object]:
    if not (weed := seaweed()):
        return [BIN.parent / "moto/bin/moto_server", "--host", HOST, "--port", port]
    keys = [{"accessKey": user, "secretKey": SECRET} for user in ("driver", "worker")]
    identity = {"name": "tester", "credentials": keys, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{grpc}" for part in ("master", "volume", "filer") for grpc in ("", ".grpc")
    ]
    settings = dict(zip([*names, "s3.port.grpc"], free_ports(7), strict=True))
    settings |= {"s3.port": port, "s3.port.iceberg": 0, "s3.config": folder / "s3.json"}
    settings |= {"ip": HOST, "ip.bind": HOST, "dir": folder, "master.telemetry": "false"}
    settings |= {"master.peers": "none", "master.volumeSizeLimitMB": 4000, "volume.max": 50}
    settings |= {f"{part}.localSocket": f"{part}.sock" for part in ("s3", "filer")}
    return [weed, "server", "-s3", *(f"-{name}={value}" for name, value in settings.items())]


def s3_settings(port: int, user: str) -> dict[str, str]:
    """Return the environment in which an S3 client talks to this port and to nothing else."""
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": user,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": HOST,
    }


def s3_client(port: int):
    """Return a stock client that goes straight to the server."""
    import s3fs

    options = {
        "endpoint_url": f"http://{HOST}:{port}",
        "client_kwargs": {"region_name": "us-east-1"},
    }
    return s3fs.S3FileSystem(key="driver", secret=SECRET, use_listings_cache=False, **options)


@contextmanager
def s3_server(folder: Path, port: int | None = None) -> Iterator[int]:
    """Yield the port of SeaweedFS, or else of moto, with one bucket."""
    port = port or free_ports(1)[0]
    with running(_s3_command(folder, port), folder / "s3.log", cwd=folder):
        wait_until(lambda: _listens(port))
        client = s3_client(port)

        def writable() -> bool:
            with suppress(OSError):
                if not client.exists(BUCKET):  # `mkdir` names a region that moto refuses.
                    client.call_s3("create_bucket", Bucket=BUCKET)
                client.pipe_file(f"{BUCKET}/ready", b"yes")
                return True
            return False

        wait_until(writable)
        yield port


@dataclass(frozen=True)
class Request:
    user: str
    method: str  # LIST for a listing.
    path: str
    size: int  # Of the bodies, both ways.


class Gate(ThreadingHTTPServer):
    """Stands before the S3 server. It logs requests, and refuses those that `refuse` picks."""

    request_queue_size = 256

    def __init__(self, target: int) -> None:
        super().__init__((HOST, 0), _Relay)
        self.target = target
        self.log: list[Request] = []
        self.refuse: Callable[[Request], int | None] = lambda _: None  # A status; 0 hangs up.
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *details: object) -> None:
        self.shutdown()
        super().__exit__(*details)

    def handle_error(self, *_: object) -> None:
        """Killed clients break their connections."""


class _Relay(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Gate

    def _relay(self) -> None:
        body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
        user = "".join(re.findall(r"Credential=(\w+)", self.headers.get("Authorization", "")))
        method = "LIST" if "list-type" in self.path else self.command
        status = self.server.refuse(Request(user, method, self.path, size))
        if status == 0 or len(body) < size:
            self.close_connection = True
            return
        headers, content = [("Content-Length", "0")], b""
        if status is None:
            sent = {name: value for name, value in self.headers.items() if name != "Expect"}
            with closing(http.client.HTTPConnection(HOST, self.server.target)) as onward:
                onward.request(self.command, self.path, body, sent)
                answer = onward.getresponse()
                status, content = answer.status, answer.read()
            passed = dict(answer.getheaders())
            passed |= {} if self.command == "HEAD" else {"Content-Length": str(len(content))}
            headers = [h for h in passed.items() if h[0] not in ("Transfer-Encoding", "Connection")]
            self.server.log.append(Request(user, method, self.path, size + len(content)))
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay

    def log_message(self, *_: object) -> None:
        pass


class DaskCluster(ExitStack):
    """A real `dask scheduler`, and `dask worker` processes of one thread, each with its own TMPDIR."""

    def __init__(self, folder: Path, settings: dict[str, str]) -> None:
        from distributed import Client

        super().__init__()
        (port,), self._folder, self._settings = free_ports(1), folder, settings
        self.address = f"tcp://{HOST}:{port}"
        options = (
            "--host",
            HOST,
            "--port",
            port,
            "--dashboard-address",
            f"{HOST}:0",
            "--no-dashboard",
        )
        self.scheduler = self.enter_context(
            running([BIN / "dask", "scheduler", *options], folder / "dask.log")
        )
        wait_until(lambda: _listens(port))
        self.client = self.enter_context(Client(self.address, set_as_default=False))

    def add_workers(self, count: int, **settings: str) -> list[subprocess.Popen[bytes]]:
        wanted, workers = len(self.client.nthreads()) + count, []
        options = "--host", HOST, "--nthreads", 1, "--no-nanny", "--dashboard-address", f"{HOST}:0"
        for _ in range(count):
            (home := self._folder / f"worker-{os.urandom(4).hex()}").mkdir()
            env = os.environ | self._settings | {"TMPDIR": str(home), "RECORDKIT_CACHE": str(home)}
            command = [BIN / "dask", "worker", self.address, *options, "--no-dashboard"]
            workers.append(
                self.enter_context(running(command, home / "log", cwd=home, env=env | settings))
            )
        wait_until(lambda: len(self.client.nthreads()) >= wanted)
        return workers

    def kill(self, worker: subprocess.Popen[bytes]) -> None:
        left = len(self.client.nthreads()) - 1
        worker.kill()
        wait_until(lambda: len(self.client.nthreads()) <= left)
