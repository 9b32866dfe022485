"""What every medium promises: local files, a web server, S3, GCS and the Hub, with their real clients."""

import gc
import glob
import multiprocessing
import os
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import fsspec.config
import numpy as np
import pytest

import recordkit as rk
from recordkit.dataset.dataset import seal_of
from recordkit.errors import StoreError
from recordkit.native.crc import crc32c
from recordkit.sources.hdf5.datasets import opened_file
from recordkit.storage import client, hub
from recordkit.storage.cache import Copy
from recordkit.storage.finding import find_inputs
from recordkit.storage.input_file import InputFile, read_ranges
from recordkit.storage.paths import location
from scripts import bad_replies, mock_stores
from tests.oracles import every_kind, folder_bytes

pytestmark = pytest.mark.xdist_group("mock stores")

# gcsfs reads this on import, whichever test that is in. Otherwise it would call Google over gRPC.
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"

KINDS = {
    "http": mock_stores.Web,
    "s3": mock_stores.S3,
    "gs": mock_stores.Gcs,
    "hf": mock_stores.HuggingFace,
}
DATA = np.random.default_rng(0).bytes(1000)


def on(*media):
    return pytest.mark.parametrize("place", media, indirect=True)


everywhere, remotely = on("local", *KINDS), on(*KINDS)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    with ExitStack() as stack:
        folder = tmp_path_factory.mktemp("home")
        yield {name: stack.enter_context(kind(folder)) for name, kind in KINDS.items()}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    bad_replies.write_inputs(folder := tmp_path_factory.mktemp("inputs"))
    return folder


@pytest.fixture
def place(request, stores, tmp_path, monkeypatch):
    """A folder with the file a.bin, which `url` names and `store` serves."""
    (folder := tmp_path / "served").mkdir()
    (folder / "a.bin").write_bytes(DATA)
    monkeypatch.setenv("RECORDKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(client, "_FIRST_WAIT", 0.0001)
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
    if store := stores.get(request.param):
        store.reset(folder)
        for name, value in store.settings().items():
            monkeypatch.setenv(name, value)
    if (
        request.param == "hf"
    ):  # The library reads these once, and another test may have imported it.
        fixed = {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}
        for name, value in (fixed | {"ENDPOINT": store.address}).items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    url = store.url if store else str(folder)
    return SimpleNamespace(folder=folder, store=store, url=url, file=location(f"{url}/a.bin"))


def serving(place, folder):
    """Return where a folder is, through the medium of `place`."""
    if not place.store:
        return str(folder)
    place.store.folder = folder
    return place.url


def filled(read, size):
    buffer = np.full(size, 7, np.uint8)
    return buffer[: read(buffer)].tobytes()


def streamed(file):
    with file.open("rb") as stream:
        stream.seek(500)
        return stream.read()


def part(file, start, size):
    return InputFile.of(file).use(lambda read: filled(lambda buffer: read(buffer, start), size))


def cached(file):
    copy = Copy(file, len(DATA), f"{crc32c(DATA):08x}", ValueError)
    with copy.open() as opened:
        copy.forget()
        return opened.read()


READS = {
    "whole": (lambda file: file.read_bytes(), DATA),
    "stream": (streamed, DATA[500:]),
    "start": (lambda file: InputFile.of(file).start(10), DATA[:10]),
    "start of a shorter file": (lambda file: InputFile.of(file).start(2000), DATA),
    "half": (lambda file: part(file, 100, 500), DATA[100:600]),
    "over the end": (lambda file: part(file, 500, 2000), DATA[500:]),
    "past the end": (lambda file: part(file, 1000, 5), b""),
    "padded": (
        lambda file: filled(lambda buffer: read_ranges([(file, 990, buffer)]), 15),
        DATA[990:] + bytes(5),
    ),
    "seal": (lambda file: seal_of(file.parent), DATA[-16:]),
}
REMOTE_READS = READS | {
    "exactly": (lambda file: file.read_exactly(100, 500), DATA[100:600]),
    "copy": (cached, DATA),
}


@everywhere
def test_each_way_to_read_gives_the_bytes(place):
    (place.folder / "manifest.json").write_bytes(DATA)
    for name, (read, right) in READS.items():
        assert read(place.file) == right, name


@everywhere
def test_a_file_may_be_empty_oddly_named_or_missing(place):
    for name, content in {"empty": b"", "a b+é.bin": b"odd"}.items():
        (place.folder / name).write_bytes(content)
        file = location(f"{place.url}/{name}")
        assert (file.stat().st_size, file.read_bytes()) == (len(content), content)
    missing = location(f"{place.url}/missing")
    assert not missing.exists()
    with pytest.raises(FileNotFoundError):
        missing.read_bytes()


@everywhere
def test_a_listing_shows_what_others_have_written_since(place):
    (place.folder / "below").mkdir()
    for count in 1, 2:
        (place.folder / f"below/{count}.csv").write_text("a")
        found = find_inputs(f"{place.url}/below/*.csv").files
        assert [file.name for file in found] == ["1.csv", "2.csv"][:count]
    assert location(f"{place.url}/below").is_dir() and place.file.is_file()


@everywhere
@pytest.mark.parametrize("page", [1000, 0])
def test_a_change_of_the_same_size_is_noticed(place, page, monkeypatch):
    monkeypatch.setattr(hub, "_PAGE", page)  # The Hub is asked in another way in a large folder.
    (file := InputFile.of(place.file)).check()
    (place.folder / "a.bin").write_bytes(DATA[::-1])
    os.utime(place.folder / "a.bin", (1, 1))
    with pytest.raises(rk.InputError, match="changed"):
        file.check()


@pytest.mark.slow
@everywhere
def test_sources_and_readers_give_the_local_values(place, inputs, new_folder):
    url = serving(place, inputs)
    for kind in "csv pattern", "parquet", "dataset", "foreign":
        got, right = (bad_replies.converted(kind, at, new_folder()) for at in (url, inputs))
        assert got == right, kind
    for kind in "stream", "cached":
        assert bad_replies.epoch(kind, url, None) == bad_replies.epoch(kind, inputs, None)
    assert rk.verify(f"{url}/made") == []


@pytest.mark.slow
@on("local", "s3", "gs", "hf")
def test_a_dataset_is_written_with_the_local_bytes(place, tmp_path):
    rk.convert(every_kind(), tmp_path / "out", shards=1)
    assert len(rk.convert(every_kind(), f"{place.url}/out", shards=1)["train"]) == 54
    written = {
        path.name: path.read_bytes()
        for path in (place.folder / "out").rglob("*.*")
        if path.is_file() and path.name != "recipe.json"
    }
    assert written == folder_bytes(tmp_path / "out")


@pytest.mark.slow
@remotely
def test_a_short_reply_is_asked_for_again(place):
    (place.folder / "manifest.json").write_bytes(DATA)
    # Its own attempts come a second apart, where the length shows the Hub's or GCS's client a cut.
    patient = isinstance(place.store, mock_stores.Gcs | mock_stores.HuggingFace)
    for fault in (f for f in mock_stores.SHORT_BODIES if not (patient and "whole" in f)):
        for name, (read, right) in REMOTE_READS.items():
            faults = iter([fault])
            place.store.spoil = lambda r, left=faults: (
                next(left, None) if "range" in r.headers else None
            )
            assert read(place.file) == right and not [*faults], (name, fault)


@remotely
def test_replies_that_stay_short_are_an_outage(place, monkeypatch):
    monkeypatch.setattr(client, "ATTEMPTS", 2)
    place.store.spoil = lambda asked: "cut, true length" if "range" in asked.headers else None
    for name in "whole", "stream", "half", "exactly":
        with pytest.raises(StoreError, match=r"a\.bin: "):
            REMOTE_READS[name][0](place.file)


@on("http")
@pytest.mark.parametrize("fault", [None, "cut, no length"])
def test_a_server_that_ignores_ranges_gives_the_right_part(place, fault):
    (place.folder / "manifest.json").write_bytes(DATA)
    place.store.honours_ranges = False
    for name, (read, right) in REMOTE_READS.items():
        faults = iter([fault])
        place.store.spoil = lambda r, left=faults: (
            next(left, None) if "range" in r.headers else None
        )
        assert read(place.file) == right, name
    assert not place.file.honours_ranges()


@on("http")
@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_cut_reply_gives_no_size_where_head_fails(place, honours_ranges):
    faults, place.store.honours_ranges = iter(["500", "cut, true length"]), honours_ranges
    place.store.spoil = lambda _: next(faults, None)
    assert place.file.stat().st_size == len(DATA)


@on("http", "s3")
def test_an_empty_reply_makes_no_file_empty(place):
    faults = iter(["empty, true length"] * 5)
    place.store.spoil = lambda _: next(faults, None)
    assert place.file.stat().st_size == len(DATA)


@everywhere
@pytest.mark.parametrize(
    "pattern", ["*/*.csv", "**/*.csv", "a/**", "[ab]/1.cs[uv]", "*/deep/**/2.*"]
)
def test_a_pattern_matches_as_on_a_disk(place, pattern):
    for name in "0.csv", "a/1.csv", "a/deep/2.csv", "a/deep/er/2.txt", "b/1.csv", "c/1.csv":
        (place.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (place.folder / name).write_text("x")
    right = glob.glob(pattern, root_dir=place.folder, recursive=True)
    found = {str(file) for file in find_inputs(f"{place.url}/{pattern}").files}
    assert found == {f"{place.url}/{name}" for name in right if (place.folder / name).is_file()}


@on("http", "s3")
@pytest.mark.parametrize("fault", ["500", "cut, no length", "empty, true length"])
def test_a_folder_that_cannot_be_listed_is_not_passed_over(place, fault, monkeypatch):
    monkeypatch.setattr(client, "ATTEMPTS", 2)
    for name in "good", "bad":
        (place.folder / name).mkdir()
        (place.folder / name / "1.csv").write_text("x")
    place.store.spoil = lambda r: fault if "bad" in f"{r.path} {r.query}" else None
    with pytest.raises(StoreError, match="bad"):
        find_inputs(f"{place.url}/*/*.csv")


@remotely
@pytest.mark.parametrize("fault", ["empty, true length", "cut, no length"])
def test_a_short_reply_takes_no_file_from_a_listing(place, fault):
    for number in range(60):
        (place.folder / f"{number}.bin").write_bytes(b"x")
    folder = location(place.url)
    assert len(folder.iterdir()) == 61
    place.store.log.clear()
    folder.iterdir()
    for spoiled in range(len(place.store.log)):
        faults = iter([None] * spoiled + [fault])
        place.store.spoil = lambda _, left=faults: next(left, None)
        assert len(folder.iterdir()) == 61


@remotely
@pytest.mark.parametrize("status", ["401", "403"])
def test_a_refusal_is_final_and_names_the_credentials(place, status, caplog):
    place.store.spoil = lambda _: status
    for use in place.file.read_bytes, lambda: rk.open(f"{place.url}/data"):
        place.store.log.clear()
        with pytest.raises(StoreError, match="Check the credentials"):
            use()
        asked = Counter((r.method, r.path, *r.query.items()) for r in place.store.log)
        assert max(asked.values()) <= 3  # A few questions are put, and some ask the same.
    assert not [record for record in caplog.records if record.exc_info]


@on("s3")
def test_an_expired_token_is_a_refusal(place):
    place.store.spoil = lambda _: "400"
    with pytest.raises(StoreError, match="Check the credentials"):
        place.file.stat()
    assert len(place.store.log) < client.ATTEMPTS


@pytest.mark.slow
@on("http", "s3", "gs")
def test_a_store_that_may_not_be_listed_gives_its_files(place, inputs, new_folder):
    url, place.store.may_list = serving(place, inputs), False
    for kind in [*bad_replies.SOURCES][:-2]:
        got, right = (bad_replies.converted(kind, at, new_folder()) for at in (url, inputs))
        assert got == right, kind
    for kind in "stream", "foreign stream":
        assert bad_replies.epoch(kind, url, None) == bad_replies.epoch(kind, inputs, None)
    assert len(rk.open(f"{url}/made/manifest.json")["train"]) == 60
    assert rk.verify(f"{url}/made") == []
    with pytest.raises(StoreError, match=r"credentials.*missing"):
        rk.open(f"{url}/foreign-{{0..2}}.tfrecord")


@on("http", "s3", "gs")
def test_a_tfds_folder_needs_no_listing_but_ours_needs_its_manifest(place):
    rk.convert({"x": np.arange(9)}, place.folder / "d", split="train=1")
    (place.folder / "d/manifest.json").unlink()
    place.store.may_list = False
    with pytest.raises(StoreError, match=r"manifest\.json"):
        rk.open(f"{place.url}/d")
    info = place.folder / "d/dataset_info.json"
    info.write_text(info.read_text().replace("recordkit", "theirs"))
    assert len(rk.open(f"{place.url}/d")["train"]) == 9


@on("http")
@pytest.mark.parametrize("source", [rk.sources.Csv, rk.sources.Jsonl, rk.sources.TFRecord])
def test_a_page_of_links_is_no_input(place, source, tmp_path):
    with pytest.raises(rk.InputError, match="is a web page"):
        rk.convert(source(f"{place.url}/"), tmp_path / "out")


@on("http")
def test_no_garbage_is_collected_while_h5py_may_wait_for_a_reply(place, inputs):
    file = InputFile.of(f"{serving(place, inputs)}/a.h5")
    with opened_file(file):
        with opened_file(file) as opened:
            assert opened["x"][0, 0] == 1
        assert not gc.isenabled()
    assert gc.isenabled()


@on("gs")
def test_an_encoded_object_is_refused_by_name(place):
    place.store.metadata = {"contentEncoding": "gzip"}
    for use in InputFile.of, streamed:
        with pytest.raises(rk.InputError, match=r"a\.bin: .*Content-Encoding"):
            use(place.file)


def _read_in_child(file, start, store, parents):
    right = all(file.read_exactly(start, 9) == DATA[start : start + 9] for _ in range(10))
    os._exit(not right or client._client(store) == parents)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
@remotely
def test_forked_children_have_clients_of_their_own(place):
    assert place.file.read_exactly(0, 9) == DATA[:9]
    fork, known = multiprocessing.get_context("fork"), (place.url, client._client(place.url))
    children = [
        fork.Process(target=_read_in_child, args=(place.file, n, *known), daemon=True)
        for n in range(3)
    ]
    for child in children:
        child.start()
    for child in children:
        child.join(30)
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert place.file.read_exactly(0, 9) == DATA[:9]


@on("s3", "gs", "hf")
def test_a_client_follows_the_variables(place, tmp_path, monkeypatch):
    assert place.file.read_exactly(0, 9) == DATA[:9]
    (tmp_path / "a.bin").write_bytes(b"elsewhere")
    with type(place.store)(tmp_path) as other:
        for name, value in other.settings().items():
            monkeypatch.setenv(name, value)
        assert place.file.read_exactly(0, 9) == b"elsewhere"


@on("s3")
def test_a_client_follows_a_file_of_credentials(place, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    for user in "first", "second":
        file.write_text(f"[default]\naws_access_key_id={user}\naws_secret_access_key=made-up\n")
        place.file.stat()
        assert f"Credential={user}/" in place.store.log[-1].headers["authorization"]


@on("s3", "hf")
def test_a_client_follows_a_proxy(place, tmp_path, monkeypatch):
    place.file.stat()
    with mock_stores.Web(tmp_path) as proxy:
        proxy.spoil = lambda _: "403"
        monkeypatch.setenv("NO_PROXY", "")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", proxy.address)
        with pytest.raises(StoreError, match="credentials"):
            place.file.stat()
        assert proxy.log


@pytest.mark.slow
def test_conversions_and_epochs_with_bad_replies_give_right_values_or_an_error(tmp_path):
    counts = bad_replies.run_trials(tmp_path, 12, seed=1)
    assert counts["right"] >= 9 and counts["spoiled replies"] > 20
