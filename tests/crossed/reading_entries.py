"""The axes `order`, `ranks`, `framework` and `place`: how a view is read."""

import re
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from itertools import chain, islice
from unittest import mock

import numpy as np

import recordkit as rk
from recordkit.profiling import timing
from scripts.servers import HOST
from tests.crossed.model import class_names, listed, record_of, records_of, same

LONGEST = object()  # The field of a split that is most like a length.

ORDERS = {
    "in_order": {"shuffle": False},
    "shuffled": {"shuffle": True},
    "stream": {"shuffle": "stream", "lanes": 6},
    "resumed": {"shuffle": True, "resumed": True},
    "profiled": {"shuffle": True, "profiled": True},
    "buckets": {"shuffle": True, "bucket_by": LONGEST, "resumed": True},
    "stream_buckets": {"shuffle": "stream", "lanes": 6, "bucket_by": LONGEST},
}

RANKS = {
    "one": {"world_size": 1},
    "two": {"world_size": 2},
    "three_padded": {"world_size": 3, "remainder": "pad"},
}

PADS = {
    "ragged": lambda lists: {},
    "longest": lambda lists: {"pad": True},
    "fixed": lambda lists: {"pad": dict.fromkeys(lists, 9)},
}


def _lists(split):
    return [n for n, f in split.schema.items() if None in f.shape and f.encoding != "image"]


def options_for(split, options, pad):
    """Return the options with the names of this split's fields in them."""
    if options.get("bucket_by") is LONGEST:
        others = (name for name in ("text", "weight", "name", "id") if name in split.schema)
        options = options | {"bucket_by": next(chain(_lists(split), others))}
    return options | pad(_lists(split))


def _unpadded(batch, options):
    """Return a batch with its rectangles as lists again. What is cut away must be padding."""
    batch = dict(batch)
    for name in [name for name in batch if f"{name}_length" in batch]:
        rows, lengths = listed(batch[name]), listed(batch.pop(f"{name}_length"))
        width = max(lengths) if options["pad"] is True else options["pad"][name]
        same({*map(len, rows)}, {width}, f"The width of {name}")
        assert not any(np.any(row[length:]) for row, length in zip(rows, lengths, strict=True))
        batch[name] = [row[:length] for row, length in zip(rows, lengths, strict=True)]
    ragged = [n for n, c in batch.items() if isinstance(c, rk.Ragged) or hasattr(c, "row_splits")]
    same(ragged if options.get("pad") else [], [], "Lists that were not padded")
    return batch


def _numpy(split, batch_size, state=None, **options):
    loader = rk.Loader(split, batch_size, **options)
    if state:
        loader.load_state_dict(state)
    return loader


def _loading(module=None, **own):
    """Return a framework's entry: it gives the records of each step, for each of two epochs."""

    def epochs(split, resumed=False, profiled=False, **options):
        load, names, begun = (
            import_module(module).load if module else _numpy,
            class_names(split),
            [],
        )
        if resumed:  # The NumPy Loader takes a step, unless that is the last, and saves its state.
            first = rk.Loader(split, 4, **options)
            begun = [*islice(first, int(len(first) > 1))]
            options["state"] = first.state_dict(batches=len(begun))
        loader = load(split, 4, **options, **own)
        if profiled:  # It must move nothing, and count nothing.
            with mock.patch.multiple(timing, _LEAST_SECONDS=0, _MOST_SECONDS=0, ROUNDS=1):
                rk.profile(loader, lambda batch: None, steps=1)
        given = [
            [records_of(_unpadded(batch, options), names) for batch in [*start, *loader]]
            for start in (begun, [])
        ]
        if hasattr(loader, "stats"):
            count = sum(map(len, [*given[0][len(begun) :], *given[1]]))
            same(loader.stats()["records"], count, "The records that stats() counted")
        return given

    return epochs


def _indexing(split, **options):
    names = class_names(split)
    return [[[record_of(split[row], names)] for row in range(len(split))]]


FRAMEWORKS = {
    "numpy": _loading(),
    "indexing": _indexing,
    "torch": _loading("recordkit.torch"),
    "paddle": _loading("recordkit.paddle"),
    "tf_auto": _loading("recordkit.tensorflow"),
    "tf_indexed": _loading("recordkit.tensorflow", engine="indexed"),
    "tf_graph": _loading("recordkit.tensorflow", engine="graph"),
}


def check_epochs(shown, model, framework, options):
    """Each record comes once in an epoch, over all ranks, and all ranks take as many steps."""
    ranks = [framework(shown.split, rank=rank, **options) for rank in range(options["world_size"])]
    for epoch, steps in enumerate(zip(*ranks, strict=True)):
        same(len({*map(len, steps)}), 1, "How many numbers of steps the ranks took")
        keys = model.keys_of([record for own in steps for batch in own for record in batch])
        if epoch and shown.pool:
            same(len(keys), len(shown.keys), f"The length of epoch {epoch}")
            same({*keys} - shown.possible, set(), "Records from outside the view")
        elif options["shuffle"] or len(ranks) > 1:
            same(Counter(keys), Counter(shown.keys), f"The records of epoch {epoch}")
        else:
            same(keys, shown.keys, f"The order of epoch {epoch}")


class _Ranges(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def __init__(self, folder, *arguments):
        self.folder = folder
        super().__init__(*arguments)

    def _answer(self):
        path = self.folder / self.path.lstrip("/")
        status, data = (200, path.read_bytes()) if path.is_file() else (404, b"")
        headers = {"ETag": f'"{hash(data)}"', "Accept-Ranges": "bytes"}
        if data and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            start, stop = int(asked[1]), min(int(asked[2] or len(data)) + 1, len(data))
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            status, data = 206, data[start:stop]
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    do_GET = do_HEAD = _answer


@contextmanager
def _served(folder):
    with ThreadingHTTPServer((HOST, 0), partial(_Ranges, folder)) as server:
        server.handle_error = lambda *_: None  # Readers that stop early break their connections.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://{HOST}:{server.server_port}"
        try:
            yield lambda path, version: rk.open(f"{url}/{path.name}", version=version)
        finally:
            server.shutdown()


# Each gives a function that opens a dataset of the folder.
PLACES = {
    "local": lambda folder: nullcontext(lambda path, version: rk.open(path, version=version)),
    "url": _served,
}
