import numpy as np
import pytest

import recordkit as rk
from tests.pictures import photo


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A split of JPEG files in mixed sizes, and the folder that it came from."""
    folder = tmp_path_factory.mktemp("photos")
    for number in range(14):
        (place := folder / "raw" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        size = np.random.default_rng(number).integers(40, 200, 2)
        photo(*size, number).save(place / f"{number}.jpg", quality=90, subsampling=number % 3)
    source = rk.sources.Images(folder / "raw")
    return rk.convert(source, folder / "out", split="train=1")["train"], folder / "raw"
