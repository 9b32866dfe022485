"""From the stage that takes the most time, and from how the data is stored, to what would help."""

import sys
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordkit.dataset.view import View
from recordkit.images import tiles
from recordkit.images.jpeg_markers import Frame
from recordkit.kinds import kinds_of
from recordkit.loader.pipeline import Pipeline
from recordkit.schema import can_compress, compressed_names, value_bytes
from recordkit.text import plural
from recordkit.threads import usable_cores
from recordkit.transforms.geometry import CenterCrop, RandomCrop, RandomResizedCrop
from recordkit.transforms.steps import Normalize

_SAMPLE = 16  # The first records, which at a URL are in one shard.
_LARGE_VALUE = 4096
_FEW_BLOCKS = 6  # In an iteration. The wait for the first is then a large part of it.
_FEW_STEPS = 16  # In an epoch.
_CROPS = CenterCrop, RandomCrop, RandomResizedCrop


@dataclass(frozen=True)
class Symptoms:
    """What was seen beside the stages. `cores_used` is by this process, for the input alone."""

    batches: Any = None
    cores_used: float | None = None
    reads_disk: bool = False
    is_command: bool = False  # Then the user can change how the data is stored, but not the loader.

    @property
    def workers(self) -> int:
        return getattr(self.batches, "num_workers", 0) or 0


def remedy(bottleneck: str, pipeline: Pipeline | None, seen: Symptoms) -> str:
    if bottleneck == "model":
        return "Leave the input as it is. Only a faster step would make this loop much faster."
    if bottleneck == "input" or not pipeline:
        return _for_a_foreign_loader(seen, pipeline)
    if seen.is_command and bottleneck != "fetch":
        return (
            _for_decoding(pipeline, seen)
            if bottleneck == "decode"
            else "Use a larger --batch-size."
        )
    plan, advice = pipeline.plan, _for_a_stage(bottleneck, pipeline, seen)
    if pipeline.view.store.cached:
        return advice
    is_tiny = plan.schedule().steps <= min(plan.block_steps, _FEW_STEPS)
    if is_tiny and pipeline.transformer.is_idle and bottleneck != "finish":
        return (
            "The split is so small that most of the input's time goes to starting epochs. "
            "Read it once, as one batch, and take your batches from that."
        )
    blocks = plan.block_count(plan.span(0))
    if blocks and blocks <= _FEW_BLOCKS and pipeline.blocks_ahead:
        advice += (
            f" The loader starts again after {plural(plan.whole_steps or 0, 'batch')}, with nothing "
            "read ahead, so pass epochs= to run several in one loop."
        )
    return advice


def _for_a_stage(bottleneck: str, pipeline: Pipeline, seen: Symptoms) -> str:
    if bottleneck == "fetch":
        return _for_fetching(pipeline, seen)
    if bottleneck == "function":
        return _for_a_function(pipeline, seen)
    options, kinds = pipeline.options, kinds_of(pipeline.schema)
    if bottleneck == "finish":
        if options.unpack and any(kind.stays_packed for kind in kinds.values()):
            return "Pass unpack=False, and unpack the bits on the device with unpack_bits."
        if seen.workers and not pipeline.transformer.fitting.has_function:
            return (
                "Pass num_workers=0. Workers help only a function of your own that holds the GIL."
            )
        return f"Use a larger batch.{_fewer_fields(pipeline, seen)}"
    if more := _more_threads(pipeline, seen):
        return more
    if bottleneck == "check":
        return "If `recordkit verify` finds the dataset sound, you can pass check_crc=False."
    if bottleneck == "transform":
        if any(isinstance(step, Normalize) for step in options.transform):
            return "Leave Normalize out of the transform, and normalize on the device."
        return "All cores are busy. Use fewer steps, smaller images, or more cores."
    return _for_decoding(pipeline, seen)


def _fewer_fields(pipeline: Pipeline, seen: Symptoms) -> str:
    is_open = pipeline.options.fields is None and len(pipeline.names) > 1 and not seen.is_command
    return " If you do not need all fields, name those that you do in fields=." * is_open


def _no_more(pipeline: Pipeline, seen: Symptoms) -> str:
    return f"Only more cores would make this input much faster.{_fewer_fields(pipeline, seen)}"


def _threads(pipeline: Pipeline, seen: Symptoms) -> int:
    """Return how many threads and workers read at once."""
    given = pipeline.options.threads
    if seen.workers:
        return seen.workers * (given or 1)
    return (usable_cores() if pipeline.blocks_ahead else 0) if given is None else given


def _more_threads(pipeline: Pipeline, seen: Symptoms) -> str | None:
    threads, cores = _threads(pipeline, seen), usable_cores()
    if threads >= cores:
        return None
    reading = f"Only {threads} of {cores} cores read" if threads else "The loop's own thread reads"
    return f"Pass threads={cores}. {reading} now."


def _for_a_function(pipeline: Pipeline, seen: Symptoms) -> str:
    cores, used = usable_cores(), seen.cores_used
    once = "If it draws no random numbers, run it once, at conversion, with --map."
    if seen.workers:
        more = (
            f"Raise num_workers to {cores}. "
            if seen.workers < cores
            else "Each core has a worker already. "
        )
        return more + once
    if used is not None and used < 0.5:
        threads = max(8, 4 * _threads(pipeline, seen))
        return f"Pass threads={threads}: your function mostly waits, and does not compute. {once}"
    if cores > 1 and _threads(pipeline, seen) < 2:
        return (
            f"Pass threads={cores}, or num_workers={cores} if your function is plain Python. {once}"
        )
    if cores > 1 and used is not None and used < 1.3:
        is_torch = type(seen.batches).__module__.startswith("recordkit.torch")
        where = "" if is_torch else " to recordkit.torch.load"
        return f"Pass num_workers={cores}{where}: your function holds the GIL. {once}"
    return f"Your function keeps all cores busy. {once}"


def _for_fetching(pipeline: Pipeline, seen: Symptoms) -> str:
    store, options = pipeline.view.store, pipeline.options
    if store.compressed:
        return "The shards are gzip. Write plain ones with `recordkit convert tfrecord`."
    if not (store.cached or seen.reads_disk or seen.is_command):
        return _more_threads(pipeline, seen) or _no_more(pipeline, seen)
    later = "Later epochs are faster if the split fits " + (
        "the cache." if store.cached else "in memory."
    )
    if options.shuffle and not pipeline.order.in_runs:
        cause = "copies whole shards first" if store.cached else "takes a read for each record"
        option = "--shuffle stream" if seen.is_command else 'shuffle="stream"'
        return f"Pass {option}: an exact shuffle {cause}. {later}"
    for name, field in store.layout.schema.items():
        is_large = can_compress(field) and value_bytes(field) >= _LARGE_VALUE
        if is_large and not field.compressed and _shrinks(pipeline.view, name):
            return f"Convert with --compress {name}, so that there is less to fetch. {later}"
    smaller = _smaller_photos(pipeline, first_image_files(pipeline.view, pipeline.names))
    return f"{smaller or 'Keep the dataset on a faster disk, nearer to this machine.'} {later}"


def _shrinks(view: View, name: str) -> bool:
    values = _first(view, [name])[name]
    return 2 * sum(len(zlib.compress(value.tobytes(), 1)) for value in values) < int(values.nbytes)


def _first(view: View, names: list[str]) -> dict[str, Any]:
    fetcher = view.store.range_fetcher if view.store.cached else None
    return view.columns(np.arange(min(len(view), _SAMPLE)), names, fetcher=fetcher)


def first_image_files(view: View, names: list[str]) -> list[bytes]:
    kinds = kinds_of(view.store.layout.schema)
    names = [name for name in names if kinds[name].holds_files]
    columns = _first(view, names) if names else {}
    return [file for name in names for file in columns[name] if file]


def are_untiled_photos(files: list[bytes]) -> bool:
    """Say whether most are JPEG files that tiling would make faster to crop."""
    frames = ((file, Frame.of(file)) for file in files)
    untiled = sum(
        bool(
            frame
            and tiles.is_worth_tiling((frame.height, frame.width))
            and not tiles.is_tiled(file)
        )
        for file, frame in frames
    )
    return 2 * untiled > len(files)


def _smaller_photos(pipeline: Pipeline, files: list[bytes]) -> str | None:
    """Suggest a size, if the photos are much larger than what a step or `image_size` resizes them to."""
    steps = pipeline.options.transform
    sizes = [form.size for form in pipeline.transformer.fitting.forms.values() if form.size]
    frames = [*filter(None, map(Frame.of, files))]
    is_resized = any(getattr(step, "_interpolation", None) for step in steps)
    wanted = pipeline.options.image_size or (max(sizes) if sizes and is_resized else None)
    if not (wanted and frames):
        return None
    side, stored = -(-max(wanted) * 8 // 7), np.median([min(f.height, f.width) for f in frames])
    if stored < 1.4 * side:
        return None
    return (
        f"Convert with --shorter-side {side}. The photos have a shorter side of about {stored:.0f}."
    )


def _for_decoding(pipeline: Pipeline, seen: Symptoms) -> str:
    files = first_image_files(pipeline.view, pipeline.names)
    crops = any(isinstance(step, _CROPS) for step in pipeline.options.transform)
    tile = crops and tiles.can_tile() and are_untiled_photos(files)
    tiling = (
        "Convert with --store tiled, which keeps every pixel, and lets a crop decode only its part."
    )
    if smaller := _smaller_photos(pipeline, files):
        return smaller + " Add --store tiled, so that a crop decodes only its part." * tile
    if tile:
        return tiling
    if files and not any(map(Frame.of, files)):
        return "Convert with --store pixels, so that the images are decoded only once."
    if compressed := compressed_names(pipeline.schema):
        return f"Convert without --compress {compressed[0]}, if the disk is fast enough for that."
    return _no_more(pipeline, seen)


def _for_a_foreign_loader(seen: Symptoms, pipeline: Pipeline | None) -> str:
    cores, tf = usable_cores(), sys.modules.get("tensorflow")
    is_tensorflow = tf and isinstance(seen.batches, tf.data.Dataset)
    if pipeline:
        own = " If you added none, use larger batches, and epochs=None." * bool(is_tensorflow)
        return (
            "recordkit's stages take little of the time. Move the work that follows them into "
            f"transform=, which runs ahead on threads.{own}"
        )
    if hasattr(seen.batches, "num_workers") and seen.workers < cores:
        return f"Pass num_workers={cores}, with persistent_workers=True."
    less = "convert the data once with recordkit, whose loaders also tell which stage is slow."
    if is_tensorflow and (seen.cores_used or 0) < 0.7 * cores:
        return (
            "Cores are idle. See that each map has num_parallel_calls=tf.data.AUTOTUNE, and that "
            f"the pipeline ends with a prefetch. If so, {less}"
        )
    return f"Do less for each record while you train: {less}"
