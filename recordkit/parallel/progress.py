"""Progress bars whose lock belongs to one process.

tqdm's own lock is shared with forked children, so one that is killed while it holds the lock would
hang its parent for ever.
"""

import os
import threading

from tqdm import tqdm


class Bar(tqdm):  # type: ignore[type-arg]
    pass


def _renew_lock() -> None:
    Bar.set_lock(threading.RLock())


_renew_lock()
os.register_at_fork(after_in_child=_renew_lock)
