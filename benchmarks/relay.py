"""A relay on 127.0.0.1 that makes a local server answer as late as a distant one."""

import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from scripts.servers import HOST


def _requests(client: socket.socket, server: socket.socket, seconds: float) -> None:
    with suppress(OSError):
        while data := client.recv(1 << 16):
            if data.startswith((b"GET ", b"HEAD ")):
                time.sleep(seconds)
            server.sendall(data)
    with suppress(OSError):
        server.shutdown(socket.SHUT_RDWR)


def _answers(server: socket.socket, client: socket.socket, sent: Any) -> None:
    """Pass bytes on inside the kernel: the relay shares its cores with what is being timed."""
    out, into = os.pipe()
    with server, client, suppress(OSError):
        while left := os.splice(server.fileno(), into, 1 << 16):
            with sent.get_lock():
                sent.value += left
            while left:
                left -= os.splice(out, client.fileno(), left)
    os.close(out), os.close(into)


def _serve(listener: socket.socket, port: int, seconds: float, sent: Any) -> None:
    while True:
        client, server = listener.accept()[0], socket.create_connection((HOST, port))
        for each in client, server:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=_requests, args=(client, server, seconds)).start()
        threading.Thread(target=_answers, args=(server, client, sent)).start()


@contextmanager
def delaying(port: int, seconds: float) -> Iterator[tuple[int, Any]]:
    """Yield the relay's port, and a shared count of the bytes that it has sent to clients."""
    context = multiprocessing.get_context("spawn")
    with socket.create_server((HOST, 0), backlog=256) as listener:
        sent = context.Value("q", 0)
        process = context.Process(target=_serve, args=(listener, port, seconds, sent))
        process.start()
        try:
            yield listener.getsockname()[1], sent
        finally:
            process.kill()
            process.join()
