"""A relay on 127.0.0.1 that makes a local server answer as late as a distant one."""

import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scripts.servers import HOST


def _requests(client: socket.socket, server: socket.socket, seconds: float) -> None:
    with suppress(OSError):
        while data := client.recv(1 << 16):
            if data.startswith((b"GET ", b"HEAD ")):
                time.sleep(seconds)
            server.sendall(data)
    with suppress(OSError):
        server.shutdown(socket.SHUT_RDWR)


def _answers(server: socket.socket, client: socket.socket) -> None:
    """Pass bytes on inside the kernel: the relay shares its cores with what is being timed."""
    out, into = os.pipe()
    with server, client, suppress(OSError):
        while left := os.splice(server.fileno(), into, 1 << 16):
            while left:
                left -= os.splice(out, client.fileno(), left)
    os.close(out), os.close(into)


def _serve(listener: socket.socket, port: int, seconds: float) -> None:
    while True:
        client, server = listener.accept()[0], socket.create_connection((HOST, port))
        for each in client, server:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=_requests, args=(client, server, seconds)).start()
        threading.Thread(target=_answers, args=(server, client)).start()


@contextmanager
def delaying(port: int, seconds: float) -> Iterator[int]:
    """Yield the relay's port."""
    context = multiprocessing.get_context("spawn")
    with socket.create_server((HOST, 0), backlog=256) as listener:
        process = context.Process(target=_serve, args=(listener, port, seconds))
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()
