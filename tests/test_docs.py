"""The examples in the manual run, top to bottom, on small generated inputs."""

import json
import re
import shlex
import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from PIL import Image

import recordkit as rk
from recordkit.demo import data
from recordkit.loader import orders
from tests.oracles import ROOT, ids, run_python, write_tar
from tests.pictures import write_alaska

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REMOTE = [page for page in PAGES if page.stem in ("streaming", "clusters")]
TEXT, DETECTION = ROOT / "docs/text.md", ROOT / "docs/detection.md"


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_page(page, cli, **replacements):
    names = {"__name__": "example"}
    for code, name in re.findall(r"(?ms)^```toml\n(# (\S+)\n.*?)^```", page.read_text()):
        Path(name).write_text(code)
    for language, code in blocks(page):
        for shown, real in replacements.items():
            code = code.replace(shown, real)
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            status, _, errors = cli(*arguments)
            assert (program, status) == ("recordkit", 0), f"{line}\n{errors}"
    return names


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.write_digits(tmp_path / "path/to/mnist", 600, 100)
    data.write_shapes(tmp_path / "run0.bin", 12, 80, 0)
    data.write_pairs(tmp_path, {"train": 16, "val": 8, "test": 8}, 32)
    for number, name in enumerate(["cat/1", "cat/2", "dog/1", "dog/2"]):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (30 + number, 20)).save(tmp_path / "photos" / f"{name}.jpg")
    rows = "".join(f"{n},{n / 7},{n / 3},{'ab'[n % 2]}\n" for n in range(40))
    (tmp_path / "flowers.csv").write_text(f"id,length,width,species\n{rows}")
    write_alaska(tmp_path / "alaska2", 10)
    shutil.copy("flowers.csv", "more-flowers.csv")
    pq.write_table(table := pyarrow.csv.read_csv("flowers.csv"), "flowers.parquet")
    (tmp_path / "flowers.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    with h5py.File("cats.h5", "w") as file:
        file.update(x=np.zeros((9, 4, 4, 3), "u1"), y=np.arange(9) % 2, classes=["dog", "cat"])
    photo = (tmp_path / "photos/cat/1.jpg").read_bytes()
    write_tar("shard-000.tar", {"0001.jpg": photo, "0001.cls": b"1"})
    for folder in "theirs", "titanic", "scans":
        (tmp_path / folder).mkdir()
    (tmp_path / "titanic/train.csv").write_text("age,survived\n22,0\n38,1\n")
    (tmp_path / "titanic/test.csv").write_text("age\n35\n")
    (tmp_path / "scans.csv").write_text("id,grade,patient\na,0,7\nb,1,8\n")
    for name in "ab":
        Image.new("L", (4, 4)).save(tmp_path / f"scans/{name}.png")
    (file,) = rk.convert({"x": np.arange(99)}, "made", split="train=1")["train"].files
    (tmp_path / file).rename("theirs/part-0.tfrecord")
    np.save("x.npy", np.zeros((20, 3), "f4"))
    np.save("y.npy", np.arange(20) % 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if blocks(p) and p not in (*REMOTE, TEXT, DETECTION)],
    ids=lambda p: p.name,
)
def test_the_examples_run(page, cli, inputs):
    run_page(page, cli)


@pytest.mark.slow
@pytest.mark.parametrize("page", REMOTE, ids=lambda page: page.name)
def test_the_examples_with_urls_run(page, cli, inputs, s3, cluster):
    s3.put("path/to/mnist", "mnist")
    s3.files.put_file("run0.bin", f"{s3.url}/raw/run0.bin")
    run_page(page, cli, **{"s3://bucket": s3.url, "tcp://HOST:8786": cluster.address})


@pytest.mark.slow
def test_packed_and_padded_text_give_a_tiny_gpt2_the_same_loss(tmp_path, monkeypatch):
    import torch
    import transformers

    monkeypatch.chdir(tmp_path)
    letters, random = "abcdefgh", np.random.default_rng(0)
    vocabulary = {token: n for n, token in enumerate([*letters, "Ċ", "<|endoftext|>"])}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained("tiny")
    sizes = {"vocab_size": 10, "n_embd": 16, "n_head": 2, "n_layer": 1}
    # Large weights make the loss depend on what a token attends to.
    config = transformers.GPT2Config(**sizes, bos_token_id=9, eos_token_id=9, initializer_range=0.5)
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained("tiny")
    texts = ["".join(random.choice([*letters], n)) for n in random.integers(1, 25, 400)]
    lines = (json.dumps({"question": text, "answer": text[::-1]}) for text in texts)
    Path("problems.jsonl").write_text("\n".join(lines))

    page = run_page(TEXT, None, **{"distilbert/distilgpt2": str(tmp_path / "tiny"), "512": "128"})
    assert page["packed_loss"] == pytest.approx(page["padded_loss"], abs=1e-5)

    def unmasked(batch):
        return page["packed_inputs"](batch) | {"attention_mask": torch.ones_like(batch["tokens"])}

    leaky = page["mean_loss"](page["rkt"].load(page["packed"]["eval"], 2), unmasked)
    assert leaky != pytest.approx(page["padded_loss"], abs=1e-3)


def write_annotated(count=6):
    """Write the same photos and boxes in each layout of the page on detection."""
    names, photo, mask = range(count), Image.new("RGB", (60, 40)), Image.new("L", (60, 40))
    photo.paste("white", (15, 10, 45, 30))
    mask.paste(1, (15, 10, 45, 30))
    edges = "<xmin>16</xmin><ymin>11</ymin><xmax>45</xmax><ymax>30</ymax>"
    xml = f"<annotation><object><name>cat</name><bndbox>{edges}</bndbox></object></annotation>"
    box = {"category_id": 7, "bbox": [15, 10, 30, 20], "iscrowd": 0}
    coco = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 60, "height": 40} for n in names],
        "annotations": [box | {"id": n, "image_id": n} for n in names[1:]],
        "categories": [{"id": 7, "name": "cat"}],
    }
    files = {
        "coco/instances.json": json.dumps(coco),
        "yolo/data.yaml": "train: images\nnames: [cat]",
    }
    for n in names:
        photo = photo.copy()
        photo.paste("red", (0, 0, 2 * n + 1, 8))  # No two are the same.
        folders = "coco/images", "yolo/images", "voc/JPEGImages", "streets/images"
        files |= {f"{folder}/{n}.jpg": photo for folder in folders}
        files |= {f"yolo/labels/{n}.txt": "0 .5 .5 .5 .5", f"voc/Annotations/{n}.xml": xml}
        files[f"streets/masks/{n}.png"] = mask
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content) if isinstance(content, str) else content.save(name)


@pytest.mark.slow
def test_each_layout_reaches_a_model(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_annotated()
    page = run_page(DETECTION, cli, **{"512": "32"})
    assert np.isfinite(page["loss"].item())
    for name in "objects", "from-yolo", "from-voc":
        boxes = [box for record in rk.open(name)["train"] for box in record["boxes"]]
        assert boxes and np.allclose(boxes, [15, 10, 45, 30], atol=1)


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_the_pages_that_the_code_names_exist():
    code = "".join(file.read_text() for file in (ROOT / "recordkit").rglob("*.py"))
    named = set(re.findall(r"docs/([\w-]+\.md)", code))
    assert named and named <= {page.name for page in PAGES}


@pytest.mark.slow
def test_the_readme_model_learns_real_mnist(real_data, cli, tmp_path, inputs):
    shutil.rmtree(tmp_path / "path/to/mnist")
    (tmp_path / "path/to/mnist").symlink_to(real_data / "mnist")
    accuracy = run_page(ROOT / "README.md", cli)["accuracy"]
    assert accuracy > 0.95


@pytest.mark.slow
def test_the_api_reference_is_that_of_the_docstrings():
    assert run_python("-m", "scripts.api_reference") == (ROOT / "docs/api.md").read_text()


def test_the_order_in_the_guide_works(cli, inputs, numbered, monkeypatch):
    order = run_page(ROOT / "docs/development.md", cli)["BackwardsOrder"]
    monkeypatch.setattr(orders, "_CLASSES", [order, *orders._CLASSES])
    assert ids(rk.Loader(numbered(9), 4, shuffle="backwards")) == list(range(9))[::-1]
