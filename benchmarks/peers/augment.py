"""A random resized crop to 224 and a flip, in the loaders that PyTorch users have.

python -m benchmarks.peers.augment FOLDER PASSES BATCH_SIZE

Each line on standard input names a tuning. The answer is in images a second.
"""

import json
import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import spdl.io
import torch
from PIL import Image
from spdl.pipeline import PipelineBuilder
from torchvision import io
from torchvision.transforms import v2

SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
AUGMENT = v2.Compose([v2.RandomResizedCrop(224, SCALE, RATIO), v2.RandomHorizontalFlip()])


def by_pillow(file: Path) -> Any:
    with Image.open(file) as image:
        return v2.functional.pil_to_tensor(AUGMENT(image.convert("RGB")))


def by_torchvision(file: Path) -> Any:
    return AUGMENT(io.decode_jpeg(io.read_file(str(file)), io.ImageReadMode.RGB))


def by_ffmpeg(file: Path) -> Any:
    """The box is cut and scaled in FFmpeg's filter graph, as SPDL's examples do."""
    packets = spdl.io.demux_image(str(file))
    like = torch.empty(0, packets.height, packets.width)
    top, left, height, width = v2.RandomResizedCrop.get_params(like, SCALE, RATIO)
    steps = f"crop={width}:{height}:{left}:{top},scale=224:224:flags=bilinear"
    steps += ",hflip" * (random.random() < 0.5) + ",format=pix_fmts=rgb24"
    return spdl.io.to_torch(spdl.io.convert_frames(spdl.io.decode_packets(packets, steps)))


class Files(torch.utils.data.Dataset):
    def __init__(self, files: list[Path], load: Callable[[Path], Any]) -> None:
        self.files, self.load = files, load

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Any:
        return self.load(self.files[index])


def in_spdl(files: list[Path], size: int, load: Any, threads: int) -> Iterator[Any]:
    source = PipelineBuilder().add_source(random.sample(files, len(files)))
    batches = source.pipe(load, concurrency=threads).aggregate(size).pipe(torch.stack)
    pipeline = batches.add_sink(3).build(num_threads=threads)
    with pipeline.auto_stop():
        yield from pipeline


def in_dali(files: list[Path], size: int, threads: int) -> Callable[[], Iterable[Any]]:
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=size, num_threads=threads, device_id=None)
    def flipped() -> Any:
        data, _ = fn.readers.file(files=[*map(str, files)], random_shuffle=True)
        ranges = {"random_area": SCALE, "random_aspect_ratio": RATIO}
        part = fn.decoders.image_random_crop(data, device="cpu", **ranges)
        return fn.flip(fn.resize(part, size=(224, 224)), horizontal=fn.random.coin_flip())

    pipeline = flipped()
    return lambda: (pipeline.run()[0] for _ in range(len(files) // size))


def main(folder: str, passes: str, batch_size: str) -> None:
    torch.set_num_threads(1)
    files, size = sorted(Path(folder).rglob("*.JPEG")) * int(passes), int(batch_size)
    tunings: dict[str, Callable[[], Iterable[Any]]] = {}
    for count in 2, 3:
        for name, load in ("a DataLoader with Pillow", by_pillow), ("torchvision", by_torchvision):
            options = {"shuffle": True, "num_workers": count, "persistent_workers": True}
            loader = torch.utils.data.DataLoader(Files(files, load), size, **options)
            list(loader)  # Its workers are forked before any other library starts a thread.
            tunings[f"{name}, {count} workers"] = loader.__iter__
    for count in 2, 4:
        for load in by_ffmpeg, by_torchvision:
            name = f"SPDL, {count} threads, {load.__name__}"
            tunings[name] = partial(in_spdl, files, size, load, count)
        tunings[f"DALI on the CPU, {count} threads"] = in_dali(files, size, count)
    print(json.dumps(list(tunings)), flush=True)
    for line in sys.stdin:
        started = time.perf_counter()
        count = sum(len(batch) for batch in tunings[line.strip()]())
        seconds = time.perf_counter() - started
        time.sleep(0.2)  # What it has prefetched must not slow the next contender.
        print(count / seconds, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
