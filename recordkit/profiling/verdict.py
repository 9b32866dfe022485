"""What `profile` found, as figures, as text and as a chart."""

import html
import inspect
import io
import math
import statistics
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from recordkit.dataset.split import Split
from recordkit.errors import OptionError, whole_number
from recordkit.kinds import kinds_of
from recordkit.loader.pipeline import Pipeline
from recordkit.profiling.remedies import Symptoms, remedy
from recordkit.profiling.timing import Timings, measure
from recordkit.storage.local import write_atomically
from recordkit.storage.paths import PathLike, local_path

_WAITS = 0.2  # From this share on, the input is worth changing.
_NOISE = 1.35  # The slowest round over the fastest.
_CAUSES = {
    "fetch": "reading the records",
    "check": "checking their CRCs",
    "decode": "from stored bytes to values and pixels",
    "transform": "the built-in steps",
    "function": "your own function",
    "finish": "unpacking, padding and handing over batches",
}


def bottleneck_of(waiting: float, stages: Mapping[str, float]) -> str:
    if waiting < _WAITS:
        return "model"
    return max(stages, key=stages.__getitem__) if any(stages.values()) else "input"


def finding(bottleneck: str, stages: Mapping[str, float], pipeline: Pipeline | None) -> str:
    """Return the sentence that names the bottleneck."""
    if bottleneck not in _CAUSES:
        return f"The bottleneck is the {bottleneck}."
    share = stages[bottleneck] / sum(stages.values())
    text = f"The bottleneck is {bottleneck} ({_CAUSES[bottleneck]}), at {share:.0%} of the input's work."
    second = sorted(stages, key=stages.__getitem__)[-2]
    if (next_share := stages[second] / sum(stages.values())) > 0.25:
        text += f" Next is {second}, at {next_share:.0%}."
    has_files = pipeline and any(kind.holds_files for kind in kinds_of(pipeline.schema).values())
    if bottleneck == "decode" and pipeline and pipeline.options.transform and has_files:
        text += " One native call decodes and transforms, and all of it counts as decode."
    return text


@dataclass(frozen=True, repr=False)
class Profile:
    """`waiting` is the share of the loop's time that free input would save, and `speedup` its gain.

    `bottleneck` is "model", a stage, or "input". `stages` has the seconds of work for one batch, on
    all threads, and is empty for a foreign loader. `seconds` has those for one batch as "real",
    "replayed" and "alone". If `noisy`, the rounds disagreed, and the figures are not to be trusted.
    """

    waiting: float
    bottleneck: str
    speedup: float
    advice: str
    stages: dict[str, float]
    seconds: dict[str, float]
    noisy: bool
    _lines: tuple[str, ...]

    def __str__(self) -> str:
        lines = (line.replace(" ms", "\N{NBSP}ms") for line in self._lines)
        text = "\n".join(textwrap.fill(line, 100, break_on_hyphens=False) for line in lines)
        return text.replace("\N{NBSP}", " ")

    __repr__ = __str__

    def _repr_html_(self) -> str:
        first, *others = map(html.escape, self._lines)
        return f"<p><b>{first}</b></p>" + "".join(f"<p>{line}</p>" for line in others)

    def plot(self, file: PathLike | None = None) -> Any:
        """Return a Matplotlib figure of the times and the stages. Save it as .png, .svg or .pdf."""
        from matplotlib.figure import Figure

        path = None if file is None else local_path(file)
        kind = path.suffix.lower()[1:] if path else ""
        if path and (kind not in ("png", "svg", "pdf") or not path.parent.is_dir()):
            raise OptionError(f"{file} must end in .png, .svg or .pdf, in a folder that exists.")
        names = {
            "real": "step on real input",
            "replayed": "step on one batch",
            "alone": "input alone",
        }
        panels = {"Time for a batch": {names[key]: value for key, value in self.seconds.items()}}
        panels |= {"Work for a batch, on all threads": self.stages} if self.stages else {}
        figure = Figure((5 * len(panels) + 1, 3), 120, layout="constrained")
        figure.suptitle(textwrap.fill(self._lines[0], 45 * len(panels)))
        rows = figure.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, times) in zip(rows, panels.items(), strict=True):
            colours = ["C3" if name == self.bottleneck else "C0" for name in times]
            bars = axes.barh([*times], [1000 * each for each in times.values()], color=colours)
            axes.bar_label(bars, [*map(_time, times.values())], padding=3)
            axes.set(title=title, xlabel="ms")
            axes.margins(x=0.25)
            axes.invert_yaxis()
        if path:
            figure.savefig(stream := io.BytesIO(), format=kind)
            write_atomically(path, stream.getvalue())
        return figure


def profile(
    batches: Iterable[Any], step: Callable[[Any], Any] | None = None, steps: int = 50
) -> Profile:
    """Say whether a loop waits for its input, which stage is to blame, and what would help.

    It times `step(batch)` on one batch replayed, the input alone, and the two together, each for
    at least `steps` batches. If batches vary in size, one of each size is replayed. Warm-up and
    compiling are left out. **The step really runs**, so it changes your model. With no step, only the
    input is timed.

    `batches` is any iterable. A loader of recordkit's stays at its position, also inside a pipeline
    of your own. An iterator is used up.
    """
    if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
        raise OptionError(
            f"batches must be a loader or another iterable, not {type(batches).__name__}."
        )
    if isinstance(batches, str | bytes | Mapping | Split):
        raise OptionError(
            f"profile takes batches, not a {type(batches).__name__}. Pass a loader, such as "
            "recordkit.Loader(recordkit.open(path)['train'], 32)."
        )
    if step is not None and not _takes_one_argument(step):
        raise OptionError(
            "step must be a function that takes one batch. Wrap any other, as in "
            "lambda batch: step(*batch), or lambda batch: step(weights, batch)."
        )
    timings = measure(batches, step, whole_number("steps", steps, 1))
    seconds, stages = _seconds(timings), _stages(timings, batches)
    speedup = max(1, seconds["real"] / max(seconds["replayed"], 1e-9)) if step else math.inf
    waiting, noisy = 1 - 1 / speedup, _is_noisy(timings)
    bottleneck = bottleneck_of(waiting, stages)
    seen = Symptoms(batches, timings.cores_used, timings.reads_disk)
    advice = remedy(bottleneck, timings.pipeline, seen)
    if noisy:
        advice = "Close other programs, or raise steps=, and profile again."
        spans = (f"{_time(min(r))} to {_time(max(r))}" for r in (timings.real, timings.replayed))
        lines = ["The machine is too noisy to tell."]
        lines += [
            "In three rounds a step took {} on real input, and {} on one batch.".format(*spans)
        ]
    else:
        lines = _told(seconds, speedup, timings, finding(bottleneck, stages, timings.pipeline))
    lines += [f"Advice: {advice}"]
    lines += [f"Your step really ran, {timings.steps_run:,} times."] if step else []
    return Profile(waiting, bottleneck, speedup, advice, stages, seconds, noisy, tuple(lines))


def _takes_one_argument(step: Any) -> bool:
    try:
        inspect.signature(step, follow_wrapped=False).bind(None)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions do not tell.
        pass
    return True


def _seconds(timings: Timings) -> dict[str, float]:
    if not timings.real:
        return {"alone": timings.alone}
    # What was read ahead can hide the input for a while, but no loop outruns it.
    real = max(statistics.median(timings.real), timings.alone)
    return {"real": real, "replayed": statistics.median(timings.replayed), "alone": timings.alone}


def _stages(timings: Timings, batches: Any) -> dict[str, float]:
    stages, rest = timings.stages, timings.alone - sum(timings.stages.values())
    if not stages or rest < timings.alone / 2:
        return stages
    # The time went after the loader's stages: to handing batches over, or to someone else's code.
    is_ours = getattr(batches, "_is_recordkits", False)
    return stages | {"finish": stages["finish"] + rest} if is_ours else {}


def _is_noisy(timings: Timings) -> bool:
    real = [max(each, timings.alone) for each in timings.real]
    if not real:
        return False
    is_plain = min(real) > 2 * max(timings.replayed)  # Then only the size of the gain is in doubt.
    rounds = [timings.replayed] + [real] * (not timings.is_bursty)
    limit = _NOISE**2 if is_plain else _NOISE
    is_reversed = statistics.median(timings.replayed) > _NOISE * statistics.median(real)
    slack = statistics.median(real) / 20  # A step that takes next to no time may vary freely.
    return is_reversed or any(max(each) > limit * min(each) + slack for each in rounds)


def _told(seconds: dict[str, float], speedup: float, timings: Timings, found: str) -> list[str]:
    alone = _time(seconds["alone"])
    if "real" not in seconds:
        return [
            f"The input alone gives a batch in {alone}. Pass a step to see if that matters.",
            found,
        ]
    real, replayed, waiting = seconds["real"], seconds["replayed"], 1 - 1 / speedup
    lines = [
        f"The loop waits for its input {waiting:.0%} of the time. "
        f"Free input would make it {speedup:,.1f}x as fast.",
        f"A step takes {_time(real)} on real input, and {_time(replayed)} on one batch replayed. "
        f"The input alone takes {alone}.",
    ]
    stolen = statistics.median(timings.real) - timings.asking - replayed
    if waiting >= _WAITS and stolen > real / 10:
        lines[1] += f" The step itself is {_time(stolen)} slower while the input uses its cores."
    return [*lines, found]


def _time(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds >= 0.001 else 3}f} ms"
