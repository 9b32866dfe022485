"""Ranges from S3 are read with the user's settings, by the client that those settings choose."""

import base64
import json
import multiprocessing
import os
import shutil
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import fsspec.config
import pytest

from recordkit.errors import StoreError
from recordkit.storage import client, s3_ranges
from recordkit.storage.url import Url
from scripts import mock_stores
from scripts.servers import HOST

pytestmark = pytest.mark.slow

DATA = bytes(range(250))
FILE = Url.parse("s3://bucket/a.bin")


@pytest.fixture
def store(tmp_path, monkeypatch):
    (tmp_path / "a.bin").write_bytes(DATA)
    monkeypatch.setattr(client, "_FIRST_WAIT", 0.0001)
    with mock_stores.S3(tmp_path) as store:
        for name, value in store.settings().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
        yield store


def configure(monkeypatch, **options):
    monkeypatch.setitem(fsspec.config.conf, "s3", options)


def sent(store, by, file=FILE):
    """Read a range, check which client asked for it, and return the headers."""
    assert file.read_exactly(10, 20) == DATA[10:30]
    headers = store.log[-1].headers
    assert headers["range"] == "bytes=10-29"
    assert ("s3fs" if "botocore" in headers["user-agent"].lower() else "obstore") == by
    return headers


def test_keys_of_the_configuration_take_no_token_from_the_environment(store, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-the-environment")
    assert sent(store, "obstore")["x-amz-security-token"] == "of-the-environment"
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{store.address}/wrong")
    configure(monkeypatch, key="mine", secret="made-up", endpoint_url=store.address)
    headers = sent(store, "obstore")
    assert "Credential=mine/" in headers["authorization"] and "x-amz-security-token" not in headers


def test_the_temporary_credentials_of_a_profile_are_renewed(store, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(f"[profile job]\ncredential_process=cat {tmp_path}/keys\n")
    configure(monkeypatch, profile="job")
    ends = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()  # Soon enough to be renewed.
    for user in "first", "second":
        keys = {"AccessKeyId": user, "SecretAccessKey": "made-up", "SessionToken": f"{user}-token"}
        (tmp_path / "keys").write_text(json.dumps(keys | {"Version": 1, "Expiration": ends}))
        headers = sent(store, "obstore")
        assert f"Credential={user}/" in headers["authorization"]
        assert headers["x-amz-security-token"] == f"{user}-token"


def test_anonymous_access_sends_no_keys(store, monkeypatch):
    configure(monkeypatch, anon=True)
    assert "authorization" not in sent(store, "obstore")


def test_the_requester_pays(store, monkeypatch):
    configure(monkeypatch, requester_pays=True)
    assert sent(store, "obstore")["x-amz-request-payer"] == "requester"


@pytest.mark.parametrize("status", [200, 403])
def test_a_bucket_is_read_in_its_own_region(store, monkeypatch, status):
    region, usual = (
        mock_stores.Reply(status, b"", {"x-amz-bucket-region": "eu-west-3"}),
        store.answer,
    )
    store.answer = lambda asked: region if asked.path.strip("/") == "bucket" else usual(asked)
    assert "/eu-west-3/s3/" in sent(store, "obstore")["authorization"]


@pytest.mark.parametrize(("bucket", "host"), [("a", "a.s3"), ("a.b", "s3")])
def test_amazons_endpoint_is_that_of_the_buckets_region(bucket, host):
    answer = {"ResponseMetadata": {"HTTPHeaders": {"x-amz-bucket-region": "eu-west-3"}}}
    meta = SimpleNamespace(
        endpoint_url="https://s3.us-east-2.amazonaws.com", region_name="us-east-2"
    )
    system = SimpleNamespace(s3=SimpleNamespace(meta=meta), call_s3=lambda *_, **__: answer)
    place = s3_ranges._place(system, bucket)
    assert place["endpoint"] == f"https://{host}.eu-west-3.amazonaws.com"
    assert place["virtual_hosted_style_request"] == (bucket == "a")


def test_a_customers_key_is_sent(store, monkeypatch):
    arguments = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32}
    configure(monkeypatch, s3_additional_kwargs=arguments)
    key = sent(store, "s3fs")["x-amz-server-side-encryption-customer-key"]
    assert base64.b64decode(key) == b"k" * 32


@pytest.mark.parametrize("where", ["environment", "configuration"])
def test_ranges_go_through_the_proxy(store, tmp_path, monkeypatch, where):
    with mock_stores.Web(tmp_path) as proxy:
        proxy.answer = lambda asked: proxy._content("a.bin", asked)
        for name in "NO_PROXY", "no_proxy", "http_proxy":
            monkeypatch.delenv(name, raising=False)
        if where == "environment":
            monkeypatch.setenv("HTTP_PROXY", proxy.address)
        else:
            configure(monkeypatch, config_kwargs={"proxies": {"http": proxy.address}})
        sent(proxy, "s3fs")
    assert not store.log


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.parametrize("where", ["environment", "configuration"])
def test_a_private_authority_is_trusted(store, tmp_path, monkeypatch, where):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = (
        f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}"
    )
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    accept = store.get_request
    store.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), (HOST, 0))
    monkeypatch.setenv("AWS_ENDPOINT_URL", store.address.replace("http", "https"))
    if where == "environment":
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
    else:
        configure(monkeypatch, client_kwargs={"verify": str(certificate)})
    sent(store, "s3fs")


def test_any_name_is_read(store, tmp_path):
    for name, by in ("a b+%41é#[1]~=&", "obstore"), ("a\tb", "s3fs"):
        (tmp_path / name).write_bytes(DATA)
        sent(store, by, FILE.parent / name)


def test_s3fs_alone_is_enough(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    sent(store, "s3fs")


@pytest.mark.parametrize("status", ["400", "401", "403"])
def test_a_refusal_is_not_retried(store, status):
    sent(store, "obstore")
    store.log.clear()
    store.spoil = lambda _: status
    with pytest.raises(StoreError, match=r"s3://bucket/a.bin.*credentials"):
        FILE.read_exactly(10, 20)
    assert len(store.log) == 1


def test_a_bad_reply_is_retried_by_the_same_client(store):
    sent(store, "obstore")
    for fault in *mock_stores.FAULTS, "500":
        faults = [fault]
        store.spoil = lambda _, faults=faults: faults.pop() if faults else None
        sent(store, "obstore")
    for start in 240, 250, 999:
        with pytest.raises(EOFError):
            FILE.read_exactly(start, 20)
    with pytest.raises(FileNotFoundError):
        (FILE.parent / "missing").read_exactly(0, 1)


def test_a_store_may_answer_a_range_with_the_whole_file(store):
    store.honours_ranges = False
    assert FILE.read_exactly(0, 250) == DATA and FILE.read_exactly(10, 20) == DATA[10:30]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_leaves_the_parents_runtime_alone(store):
    sent(store, "obstore")
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(FILE.read_exactly(10, 20) != DATA[10:30]), daemon=True
    )
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    sent(store, "obstore")
