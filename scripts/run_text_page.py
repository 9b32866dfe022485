"""Run docs/text.md with the real distilgpt2: python -m scripts.run_text_page GSM8K.jsonl

It downloads the model, which is why the tests give the page a tiny one.
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import torch

from tests.test_docs import TEXT, run_page

if __name__ == "__main__":
    torch.manual_seed(0)  # The page trains with dropout before it compares the losses.
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(sys.argv[1], Path(scratch, "problems.jsonl"))
        with chdir(scratch):
            run_page(TEXT, cli=None)
