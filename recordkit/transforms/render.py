"""Carry out a block's jobs: with one native call for each thread's share, wherever that can do them."""

from typing import Any

import numpy as np

from recordkit import native
from recordkit.columns import Array
from recordkit.errors import BadRecordError
from recordkit.images.dct import Unrounded
from recordkit.images.header import ImageError
from recordkit.stages import stage
from recordkit.threads import map_shares
from recordkit.transforms.jobs import NEAREST, PLAIN_JPEG, Look, byte_table, is_resized
from recordkit.transforms.one_picture import draw

# A JPEG is shrunk by its decoder only while this much is left for the better filter to do.
_LEFT_TO_FILTER = 1.5


def bad_image(row: int, error: ImageError) -> BadRecordError:
    return BadRecordError(int(row), f"it has a bad image: {error}")


def render(
    sources: tuple[Any, ...], jobs: Array, look: Look, out: Array, threads: int | None
) -> None:
    """Write each job's result to its place among the bytes `out`. The jobs are used up."""
    filters = is_resized(jobs) & (jobs["filter"] != NEAREST)
    if look.decode and filters.any():
        room = (jobs["window"][:, 2:] / jobs["size"]).min(1) / _LEFT_TO_FILTER
        steps = (room[:, None] >= (2, 4, 8)).sum(1)
        jobs["shrink"] = 1 << steps * (filters & (jobs["is_file"] == PLAIN_JPEG))
    is_native = _suits_the_kernel(sources, jobs, look, filters.any())

    def share(own: slice) -> None:
        left = (
            _natively(sources, jobs[own], look, out) if is_native else np.ones(own.stop - own.start)
        )
        for number in (left.nonzero()[0] + own.start).tolist():
            job = jobs[number : number + 1]
            try:
                pixels = _pixels(sources[job["source"][0]], job[0], look)
                if is_native:
                    job["source"], job["offset"], job["is_file"], job["shape"] = (
                        0,
                        0,
                        0,
                        pixels.shape,
                    )
                    _natively((np.ascontiguousarray(pixels),), job, look, out)
                else:
                    draw(pixels, job[0], look, out)
            except ImageError as error:
                raise bad_image(job["row"][0], error) from None

    with stage("decode" if look.decode or isinstance(sources[0], Unrounded) else "transform"):
        map_shares(share, len(jobs), threads)


def _suits_the_kernel(sources: tuple[Any, ...], jobs: Array, look: Look, filters: bool) -> bool:
    """It computes only on bytes. But it can move the bytes of any other pixel."""
    if not native.render or isinstance(sources[0], Unrounded):
        return False
    if jobs["fill"].any() and look.dtype != np.uint8:
        return False
    if look.dtype == np.uint8:
        return look.channels <= 4 or not filters
    in_planes = look.channels_first and look.channels > 1
    return not (filters or in_planes or look.statistics or (jobs["order"] >= 0).any())


def _natively(sources: tuple[Any, ...], jobs: Array, look: Look, out: Array) -> Array:
    """Return which jobs are left, since their files were not decoded."""
    assert native.render
    channels, planes, left = look.channels, look.channels_first, np.empty(len(jobs), bool)
    if look.dtype.itemsize > 1:
        channels, planes, jobs = channels * look.dtype.itemsize, False, jobs.copy()
        jobs["shape"][:, 2] = channels
    table = byte_table(look.statistics, channels) if look.statistics else None
    decoder = native.JPEG_DECODER
    native.render(sources, jobs, out, left, channels, table, planes, look.erases_last, decoder)
    return left


def _pixels(source: Any, job: Any, look: Look) -> Any:
    """Return a job's image. If that could not be shrunk, the job is told so."""
    if isinstance(source, Unrounded):
        return source
    if not job["is_file"]:
        return np.ndarray(job["shape"], look.dtype, source, job["offset"])
    if job["is_file"] == PLAIN_JPEG and not (native.render and native.JPEG_DECODER):
        from recordkit.images import jpeg  # It imports Pillow, which takes a while.

        rows = int(job["window"][0] + job["window"][2])
        if (job["size"] == job["window"][2:]).all():
            rows = max(1, min(rows, int(job["window"][0] + job["part"][0] + job["part"][2])))
        if (pixels := jpeg.upper_part(source, rows, int(job["shrink"]))) is not None:
            return pixels
    assert look.decode
    pixels, job["shrink"] = look.decode(source), 1  # It says what is wrong, or knows better.
    if pixels.shape[:2] != tuple(job["shape"][:2]):
        raise ImageError("its pixels are not what its header says")
    return pixels
