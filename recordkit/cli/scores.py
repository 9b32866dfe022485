"""Scores, as `train` and `evaluate` print them."""

from typing import Any

from recordkit.text import table


def figure(metric: str, value: float) -> str:
    return f"{value:.2%}" if metric == "accuracy" else f"{value:.4g}"


def score_table(metric: str, scores: list[dict[str, Any]]) -> str:
    rows = [
        [
            s["split"],
            f"{s['records']:,}",
            figure(metric, s[metric]),
            figure(metric, s["baseline"]),
        ]
        for s in scores
    ]
    return table([["split", "records", metric, "constant guess"], *rows])
