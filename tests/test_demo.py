import json
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_the_demo_learns_all_three_kinds_of_data_without_noise(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    command = [sys.executable, "-m", "recordkit", "demo", "-o", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for name in ("digits", "pairs", "shapes"):
        run = json.loads((tmp_path / f"{name}-run/summary.json").read_text())
        scores = next(iter(run["scores"].values()))
        assert scores[run["metric"]] > scores["baseline"] + 0.3
