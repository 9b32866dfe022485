"""The former place of `recordkit.threads`, for modules that still import it from here."""

from recordkit.threads import SHORT_STEPS, ordered_map, parallel_map, read_ahead, usable_cores

__all__ = ["SHORT_STEPS", "ordered_map", "parallel_map", "read_ahead", "usable_cores"]
