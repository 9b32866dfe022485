"""How often a request is tried, and what it leaves behind."""

import gc
import threading
import weakref

import numpy as np
import pytest

from recordkit.collector import collector_paused
from recordkit.errors import StoreError
from recordkit.storage import client


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_WAIT", 1e-6)


class Request:
    def __init__(self, failures, error=ConnectionError):
        self.failures, self.error, self.made = failures, error, 0

    def __call__(self, _):
        self.made += 1
        if self.made <= self.failures:
            raise self.error("no answer")
        return np.zeros(4)

    def send(self, stop=None):
        return client.call("memory://", "memory://a", "read", self, stop)


def attempts(error=ConnectionError, stop=None):
    request = Request(1000, error)
    with pytest.raises(StoreError, match="Cannot read memory://a: no answer"):
        request.send(stop)
    return request.made


def test_a_training_run_tries_longer_until_it_is_stopped():
    stop = threading.Event()
    assert (attempts(), attempts(stop=stop)) == (8, 24)
    stop.set()
    assert attempts(stop=stop) == 1


def test_a_slow_failure_is_tried_twice_and_a_lasting_one_once(monkeypatch):
    assert attempts(PermissionError) == 1
    monkeypatch.setattr(client, "_PATIENCE", 0)
    assert attempts() == 2


@pytest.mark.parametrize("failures", [0, 3])
def test_a_request_leaves_no_reply_or_thread_local_to_the_collector(failures):
    """Python 3.11.7 hangs if it collects a thread-local while Dask's profiler takes a sample."""

    def thread_locals():
        return sum(type(each) is threading.local for each in gc.get_objects())

    Request(0).send()  # This makes the client.
    with collector_paused():
        before = thread_locals()
        reply = weakref.ref(Request(failures).send())
        assert (reply(), thread_locals() <= before) == (None, True)
