"""The kernel for images, with each instruction set, beside its twin in NumPy and Pillow."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from recordkit import native
from recordkit.images.jpeg_markers import plain_shape
from recordkit.transforms.jobs import JOB, PLAIN_JPEG, Look, byte_table, new_jobs, sizes_of
from recordkit.transforms.one_picture import draw
from tests.jpeg_kinds import jpeg_kinds
from tests.native.test_kernels import compiled, kernels, placed  # noqa: F401


def random_job(random, shape, channels):
    (job,) = jobs = new_jobs(np.zeros(1, int), shape)
    corner = random.integers(0, shape[:2])
    job["window"] = *corner, *(sides := random.integers(0, shape[:2] - corner) + 1)
    job["filter"] = random.integers(3 if channels <= 4 else 1)
    job["size"] = np.where(random.random(2) < 0.3, sides, random.integers(1, 50, 2))
    job["part"] = 0, 0, *job["size"]
    if random.random() < 0.5:
        job["part"] = *random.integers(-5, job["size"] + 2), *random.integers(1, 40, 2)
        job["fill"] = random.choice([0, 114, 255])
    job["mirrored"], job["transposed"] = random.integers(0, 2, 2), random.integers(2)
    corner = random.integers(0, size := sizes_of(jobs)[0])
    job["erased"] = *corner, *random.integers(0, size - corner + 1) * random.integers(2)
    if channels in (1, 3) and random.random() < 0.5:
        job["order"] = np.where(random.random(4) < 0.7, random.permutation(4), -1)
        job["factors"] = *random.uniform(0, 2, 3), random.uniform(-0.5, 0.5)
    if job["filter"] and (job["size"] != sides).any():
        job["shrink"] = random.choice([1, 1, 2, 4, 8])
    return jobs


def by_kernel(module, source, jobs, look, shift=0):
    size = sizes_of(jobs).prod() * look.channels * look.result_dtype.itemsize
    out, left = placed(size, "u1", shift), np.empty(1, bool)
    table = byte_table(look.statistics, look.channels) if look.statistics else None
    ways = look.channels_first, look.erases_last, native.JPEG_DECODER
    module.render((source,), jobs, out, left, look.channels, table, *ways)
    return None if left[0] else out


def by_twin(pixels, jobs, look):
    out = np.empty(sizes_of(jobs).prod() * look.channels * look.result_dtype.itemsize, "u1")
    draw(pixels, jobs[0], look, out)
    return out


@settings(max_examples=150)
@given(seed=st.integers(0, 2**32), ways=st.tuples(*[st.booleans()] * 4))
def test_arrays_equal_the_twin(kernels, seed, ways):  # noqa: F811
    random, (floats, last, planes, grey) = np.random.default_rng(seed), ways
    channels = int(random.choice([1, 2, 3, 3, 3, 4, 7]))
    shape = np.array([*random.integers(1, 120, 2), 1 if grey and channels == 3 else channels])
    jobs = random_job(random, shape, channels)
    jobs["shape"][:, :2] = -(-shape[:2] // jobs["shrink"])
    pixels = placed(jobs["shape"][0], "u1", seed % 5)
    pixels[:] = random.choice([0, 255, *random.integers(0, 256, 9)], pixels.shape)
    look = Look(pixels.dtype, channels, None, ((0.4,), (0.3,)) if floats else None, last, planes)
    found = by_kernel(kernels, pixels, jobs, look, seed % 3)
    assert np.array_equal(found, by_twin(pixels, jobs, look))


@pytest.mark.skipif(not native.JPEG_DECODER, reason="the JPEG extension was not built")
@given(seed=st.integers(0, 2**32), form=st.sampled_from([0, 1, 2, None]), progressive=st.booleans())
def test_a_jpeg_equals_the_twin_on_pillows_pixels(seed, form, progressive):
    random = np.random.default_rng(seed)
    noise = Image.fromarray(random.integers(0, 256, (*random.integers(8, 90, 2), 3), "u1"))
    options = {"progressive": progressive} | ({} if form is None else {"subsampling": form})
    noise.convert("L" if form is None else "RGB").save(file := io.BytesIO(), "JPEG", **options)
    jobs = random_job(random, np.array(plain_shape(file.getvalue())), 3)
    jobs["is_file"], look, image = PLAIN_JPEG, Look(np.dtype("u1"), 3), Image.open(file)
    image.draft(None, tuple(side // int(jobs["shrink"][0]) for side in image.size))
    jobs["shrink"] = image.decoderconfig[0]
    expected = by_twin(np.atleast_3d(np.asarray(image)), jobs, look)
    assert np.array_equal(by_kernel(compiled, file.getvalue(), jobs, look), expected)


def test_a_job_with_any_numbers_stays_inside_its_buffers(kernels):  # noqa: F811
    random, outcomes = np.random.default_rng(0), set()
    pixels, out = placed((9, 11, 3), "u1", 1), placed(40 * 50 * 3, "u1", 1)
    for _ in range(2000):
        jobs = random_job(random, np.array(pixels.shape), 3)
        wrong = random.choice([-(2**63), -(2**40), -9, -1, 0, 1, 2, 5, 12, 999, 2**40, 2**63 - 1])
        jobs.view("i8")[random.integers(JOB.itemsize // 8)] = wrong
        try:
            kernels.render((pixels,), jobs, out, np.empty(1, bool), 3, None, 0, 0, None)
            outcomes.add("done")
        except ValueError as error:
            outcomes.add(str(error))
    assert outcomes == {"done", "a job does not fit its source or its place"}


def test_shapes_are_those_that_python_finds_or_left_to_it():
    files = tuple(
        file[:end] + b"\xff\xd9" for file in jpeg_kinds().values() for end in (0, 1, 9, 165, None)
    )
    compiled.jpeg_shapes(files, shapes := np.empty((len(files), 3), "i8"))
    assert shapes.any(1).sum() > 15
    for file, shape in zip(files, shapes.tolist(), strict=True):
        assert not any(shape) or (*shape,) == plain_shape(file) or len(file) < 200
