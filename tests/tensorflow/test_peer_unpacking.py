"""`bench` compares one of the peer's tunings with the Loader. The others must be as exact."""

import numpy as np
import pytest

from recordkit.bench.unpacking import UNPACKINGS, unpacker


@pytest.mark.slow
@pytest.mark.parametrize("tuning", UNPACKINGS)
@pytest.mark.parametrize("shape", [(4, 8), (3, 8), (5, 3), (17,)])
def test_every_tuning_gives_what_numpy_does(tuning, shape):
    bits = np.random.default_rng(0).integers(0, 2, (5, *shape), np.uint8)
    found = unpacker(tuning, shape)(np.packbits(bits.reshape(5, -1), axis=1)).numpy()
    np.testing.assert_array_equal(found, bits.astype(np.float32), strict=True)
