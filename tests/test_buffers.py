import numpy as np

from recordkit import buffers


def test_a_block_is_reused_only_after_its_last_view_is_gone():
    size = 1_234_567 * 8
    first = buffers.empty((size // 8,), np.int64)
    address, view = first.ctypes.data, first[10:20].view(np.uint8)[::2]
    del first
    second = buffers.empty((size,))
    assert not np.shares_memory(second, view)
    del view
    assert buffers.empty((size,)).ctypes.data == address
    assert address % 64 == 0
