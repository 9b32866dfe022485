"""Learning curves as a picture."""

import io
from collections.abc import Mapping

from matplotlib.figure import Figure

from recordkit.train.detection import Roc
from recordkit.train.history import Progress


def draw_curves(progress: Progress, metric: str, baseline: float | None) -> bytes:
    """Return a PNG of the losses and the metric by step."""
    figure = Figure((10, 3.8), 110, layout="constrained")
    losses, quality = figure.subplots(1, 2)
    steps = [row["step"] for row in progress.history]
    for axes, key, label, colour in (
        (losses, "train_loss", "train", "C0"),
        (losses, "loss", "eval", "C1"),
        (quality, metric, "eval", "C1"),
    ):
        if key in progress.history[-1]:
            axes.plot(steps, [row.get(key) for row in progress.history], f"{colour}.-", label=label)
    for axes, title in (losses, "loss"), (quality, metric):
        axes.axvline(progress.kept[0], color="grey", linestyle=":", label="best")
        axes.set(xlabel="step", title=title)
        axes.grid(alpha=0.3)
        axes.legend()
    if baseline is not None:
        quality.set_title(f"{metric} (a constant guess gets {baseline:.3g})")
    stream = io.BytesIO()
    figure.savefig(stream, format="png")
    return stream.getvalue()


def draw_roc(curves: Mapping[str, Roc], split: str) -> bytes:
    """Return a PNG of detections by false alarms. The first curve is that of all the others."""
    figure = Figure((5.4, 5), 110, layout="constrained")
    axes = figure.subplots()
    shown = list(curves.items())[len(curves) == 2 :]
    lines = [
        axes.plot(*roc, linewidth=1.2 if number else 2.2)[0]
        for number, (_, roc) in enumerate(shown)
    ]
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="false alarms", ylabel="stego images detected", title=f"ROC on {split}")
    axes.grid(alpha=0.3)
    axes.legend(lines, [name.replace("$", r"\$") for name, _ in shown], loc="lower right")
    figure.savefig(stream := io.BytesIO(), format="png")
    return stream.getvalue()
