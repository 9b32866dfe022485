"""Use an installed recordkit: convert CSV, images and a URL, and read them. check-install runs this.

Arguments name further checks, from `FURTHER`. It needs only what recordkit itself requires.
"""

import os
import re
import subprocess
import sys
import tempfile
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import files
from importlib.util import find_spec
from json import dumps
from pathlib import Path
from urllib.parse import unquote, urlsplit

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import recordkit as rk
import recordkit.transforms as T
from recordkit import native

ROWS = [(n, n / 4, f"café {n} €") for n in range(200)]
PHOTOS = 12
PREFIX = re.compile(r"^((/download)?/storage/v1/b/bucket/o|/bucket|/datasets/a/b/resolve/main)?/")


def hub_answer(path: str) -> object:
    """Return what the Hub says of a repository, or of a folder in it."""
    if "/tree/main" not in path:
        return {"id": "a/b"}
    return [
        {"type": "file" if entry.is_file() else "directory", "path": str(entry)}
        | {"size": entry.stat().st_size, "oid": str(entry.stat().st_mtime_ns)}
        for entry in Path(path.partition("/tree/main")[2].strip("/")).glob("*")
    ]


class Files(BaseHTTPRequestHandler):
    """Serves the working folder as a web server, an unlisted bucket of S3 and GCS, and the Hub."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path.startswith("/api/"):
            return self.reply(200, dumps(hub_answer(unquote(url.path))).encode())
        name = PREFIX.sub("", unquote(url.path))
        if not (file := Path(name)).is_file():
            return self.reply(403 if name.endswith(("bucket", "/o")) or not name else 404, b"{}")
        data, tag = file.read_bytes(), str(file.stat().st_mtime_ns)
        if url.path.startswith("/storage/") and "alt=media" not in url.query:
            time = "2025-01-01T00:00:00.000Z"
            info = {"kind": "storage#object", "bucket": "bucket", "name": name, "size": len(data)}
            info |= {"etag": tag, "generation": tag, "updated": time, "timeCreated": time}
            return self.reply(200, dumps(info).encode(), {"Content-Type": "application/json"})
        headers = {"ETag": f'"{tag}"', "Last-Modified": formatdate(0, usegmt=True)}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, stop = int(span[1]), min(int(span[2] or len(data)) + 1, len(data))
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            return self.reply(206, data[start:stop], headers)
        return self.reply(200, data, headers)

    do_HEAD = do_GET

    def reply(self, status: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for key, value in ((headers or {}) | {"Content-Length": str(len(body))}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def serve() -> str:
    """Start the server, and point every client at it and at nothing else."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Files)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_", "HF_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ |= {
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": address,
        "FSSPEC_GS_TOKEN": "anon",
        "FSSPEC_GCS_TOKEN": "anon",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "HF_ENDPOINT": address,
        "HF_HOME": str(Path("hub").resolve()),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "NO_GCE_CHECK": "true",
        "STORAGE_EMULATOR_HOST": address,
    }
    assert "fsspec" not in sys.modules, "it reads its settings when it is imported"
    return address


def command(*arguments: str, code: int = 0) -> str:
    program = Path(sys.executable).with_name("recordkit")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=600)
    said = done.stdout + done.stderr
    assert done.returncode == code and not re.search("Traceback|[a-z]Warning: ", said), said
    return said


def convert(kind: str, source: str, out: str, *options: str) -> None:
    command("convert", kind, source, "-o", out, "--split", "train=1", *options)


def expect_rows(dataset: str, shuffle: bool | str = True) -> None:
    (batch,) = rk.Loader(rk.open(dataset)["train"], len(ROWS), shuffle=shuffle)
    assert sorted(zip(batch["n"], batch["x"], batch["name"], strict=True)) == ROWS, dataset


def tables() -> None:
    text = "n,x,name\n" + "".join(f"{n},{x},{name}\n" for n, x, name in ROWS)
    Path("table.csv").write_text(text, "cp1252")
    convert("csv", "table.csv", "csv")
    expect_rows("csv")
    pq.write_table(pa.table(list(zip(*ROWS, strict=True)), ["n", "x", "name"]), "table.parquet")
    convert("parquet", "table.parquet", "parquet")
    expect_rows("parquet")
    command("verify", "csv")


def images() -> None:
    """JPEG files must give Pillow's pixels, and 16-bit PNG files those that were written."""
    random, photos, deep = np.random.default_rng(0), [], []
    for n in range(PHOTOS):
        for folder in "photos", "deep":
            Path(folder, "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        photo = Path("photos", "ab"[n % 2], f"{n}.jpg")
        Image.fromarray(random.integers(0, 256, (48, 64, 3), np.uint8)).save(photo)
        photos.append(np.asarray(Image.open(photo)))
        deep.append(random.integers(0, 2**16, (8, 8, 3), np.uint16))
        Path("deep", "ab"[n % 2], f"{n}.png").write_bytes(imagecodecs.png_encode(deep[-1]))
    convert("images", "photos", "jpeg")
    convert("images", "deep", "png")
    expect_images("png", deep)
    expect_images("jpeg", photos)
    expect_images("jpeg", [photo[16:32, 24:40] for photo in photos], transform=[T.CenterCrop(16)])
    (batch,) = rk.Loader(rk.open("jpeg")["train"], PHOTOS, transform=[T.RandomResizedCrop(20)])
    assert batch["image"].shape == (PHOTOS, 20, 20, 3) and abs(batch["image"].mean() - 128) < 8
    command("report", "jpeg", "-o", "report.html")


def expect_images(dataset: str, expected: list[np.ndarray], **options: object) -> None:
    (batch,) = rk.Loader(rk.open(dataset)["train"], PHOTOS, **options)
    assert sorted(i.tolist() for i in batch["image"]) == sorted(i.tolist() for i in expected)


def from_url(base: str, out: str) -> None:
    convert("csv", f"{base}/table.csv", out)
    expect_rows(out)
    expect_rows(f"{base}/{out}", shuffle="stream")
    expect_rows(f"{base}/csv")


def stores() -> None:
    from_url("s3://bucket", "from-s3")
    from_url("gs://bucket", "from-gcs")
    from_url("hf://datasets/a/b", "from-hub")


def kernels() -> None:
    assert native.DESCRIPTION.startswith("C "), native.DESCRIPTION


def no_kernels() -> None:
    assert native.DESCRIPTION.startswith("NumPy"), native.DESCRIPTION


def own_jpeg() -> None:
    """The extension must have loaded the wheel's libjpeg, and nothing may have loaded the system's."""
    assert native.DESCRIPTION.endswith("with libjpeg-turbo"), native.DESCRIPTION
    loaded = set(re.findall(r"/.*/libjpeg[-.].*", Path("/proc/self/maps").read_text()))
    assert any("/recordkit.libs/" in file for file in loaded), loaded
    assert all(Path(file).is_relative_to(Path(sys.prefix).resolve()) for file in loaded), loaded
    (notice,) = (file for file in files("recordkit") if file.name == "LICENSE.libjpeg-turbo")
    assert "Independent JPEG Group" in notice.read_text()


def no_tensorflow() -> None:
    assert not find_spec("tensorflow") and not find_spec("keras")
    assert "needs TensorFlow" in command("train", "jpeg", "-o", "run", code=1)


def coefficients() -> None:
    """A flat grey has one coefficient in each block: 8 times its distance from 128."""
    if not native.read_coefficients and not find_spec("jpeglib"):
        print("Not checked: coefficients, since this install cannot read them")
        return
    Path("flat/a").mkdir(parents=True)
    Image.new("L", (8, 8), 138).save("flat/a/0.jpg", quality=100)
    convert("images", "flat", "dct")
    (batch,) = rk.Loader(rk.open("dct")["train"], 1, decode="dct")
    assert batch["image"].ravel().tolist() == [80] + [0] * 63


def hdf5() -> None:
    import h5py

    with h5py.File("table.h5", "w") as file:
        file["n"], file["x"], file["name"] = map(list, zip(*ROWS, strict=True))
    convert("hdf5", "table.h5", "hdf5")
    expect_rows("hdf5")


def dask() -> None:
    from distributed import LocalCluster

    alone = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=1, **alone) as cluster:
        convert("csv", "table.csv", "dask", "--scheduler", cluster.scheduler_address)
    expect_rows("dask")


def demo() -> None:
    assert f"Kernels: {native.DESCRIPTION}" in command("demo")


def tensorflow() -> None:
    """It has a libjpeg of its own, which must not disturb ours."""
    import recordkit.tensorflow as rktf

    split, steps = rk.open("jpeg")["train"], [T.CenterCrop(16)]
    (ours,) = rk.Loader(split, PHOTOS, transform=steps)
    (theirs,) = rktf.load(split, PHOTOS, transform=steps)
    assert np.array_equal(ours["image"], theirs["image"])


def torch() -> None:
    import recordkit.torch as rkt

    loader = rkt.load(rk.open("csv")["train"], 16, shuffle=True, num_workers=1)
    assert sorted(n for batch in loader for n in batch["n"].tolist()) == list(range(len(ROWS)))


def paddle() -> None:
    import recordkit.paddle as rkp

    loader = rkp.load(rk.open("csv")["train"], 16, shuffle=True)
    assert sorted(n for batch in loader for n in batch["n"].tolist()) == list(range(len(ROWS)))


FURTHER = {
    check.__name__: check
    for check in (
        *(kernels, no_kernels, own_jpeg, no_tensorflow, coefficients),
        *(stores, hdf5, dask, demo, tensorflow, torch, paddle),
    )
}

if __name__ == "__main__":
    assert Path(rk.__file__).is_relative_to(sys.prefix), f"{rk.__file__} is not an installed copy"
    further = [FURTHER[name] for name in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["RECORDKIT_CACHE"] = str(Path("cache").resolve())
        address = serve()
        tables()
        images()
        from_url(address, "from-url")
        for check in further:
            check()
    print(
        f"Worked: {', '.join(['CSV', 'images', 'a URL', *sys.argv[1:]])}. Kernels: {native.DESCRIPTION}"
    )
