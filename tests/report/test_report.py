import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import recordkit as rk
from recordkit.demo import data
from tests.oracles import every_kind

HOSTILE = "<script>document.write('HACK'+'ED')</script><img src=x>\x1b[2J"


@pytest.fixture
def report(cli, tmp_path):
    def make(source, *arguments, **options):
        rk.convert(source, tmp_path / "data", overwrite=True, **options)
        code, printed, errors = cli(
            "report", tmp_path / "data", "-o", tmp_path / "report.html", *arguments
        )
        assert code == 0, errors
        return (tmp_path / "report.html").read_text(), printed

    return make


def test_flags_what_spoils_training(report):
    x = np.array([0, 1, 2, np.nan, np.nan, 5, 6, 7, 1, 9])
    source = rk.sources.Arrays(
        {"x": x, "same": np.ones((10, 3)), "y": list("aabbccabab")}, label="y"
    )
    page, printed = report(source, split="train=8,eval=2", shuffle=False)
    for flag in (
        "1 record of eval also in train, such as eval[0] and train[1]",
        "same is constant",
        "x has 2 NaN values",
        "eval is missing 1 class of y: c",
    ):
        assert flag in printed
        assert flag in page
    assert printed.count("Flagged") == 4
    assert "3 (37.5%)" in page
    assert "Flagged" not in report({"x": np.arange(50)})[1]


def test_a_copied_image_is_found_under_another_name(report, tmp_path):
    data.write_pairs(tmp_path, {"train": 3, "test": 2}, 16)
    shutil.copy(tmp_path / "cover/1.pgm", tmp_path / "cover/5.pgm")
    lists = {split: tmp_path / f"{split}.txt" for split in ("train", "test")}
    page, printed = report(rk.sources.Stego(tmp_path / "cover", tmp_path / "stego", lists=lists))
    assert "1 record of test with the same cover as one in train" in printed
    assert page.count('alt="stego - cover"') == 4


def test_every_kind_of_field_and_grids(report, tmp_path):
    source = every_kind()
    assert report(source)[0].count('class="card field"') == len(source.schema)
    grids = rk.sources.Binary(tmp_path / "a", layout=data.write_shapes(tmp_path / "a", 20, 12, 0))
    assert len(re.findall(r'alt="label\[', report(grids)[0])) == 12


@pytest.mark.slow
def test_the_page_loads_in_chromium_with_a_run_and_data_stays_text(report, cli, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    images, labels = data.digits(200, 0)
    arrays = {"image": images, HOSTILE: [HOSTILE] * 200, "label": [f"{HOSTILE}{n}" for n in labels]}
    source = rk.sources.Arrays(arrays, label="label")
    rk.convert(source, tmp_path / "data")
    assert cli("train", tmp_path / "data", "-o", tmp_path / "run", "--max-steps", 5)[0] == 0
    page, printed = report(source, "--run", tmp_path / "run")
    assert "\x1b" not in printed + cli("head", tmp_path / "data")[1]
    assert not re.search(r'(src|href)="(?!data:)', page)
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    )
    flags += " disable-component-update dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", (tmp_path / "report.html").as_uri()]
    loaded = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<script" not in loaded
    assert "&lt;script&gt;document.write" in loaded
    assert loaded.count("<img") == 7 + 7 + 1
    assert "true \\ predicted" in loaded


def test_head_draws_small_images(cli, tmp_path):
    image = np.zeros((1, 8, 8), "u1")
    image[0, 2:6, 3] = 255
    rk.convert({"image": image}, tmp_path)
    assert cli("head", tmp_path)[1].splitlines()[-4:] == ["", "     @", "     @", ""]
