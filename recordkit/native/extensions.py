"""The C extensions. Each is None if it was not built, or if RECORDKIT_NATIVE is 0."""

import os
from importlib import import_module
from types import ModuleType

SWITCHED_OFF = os.environ.get("RECORDKIT_NATIVE") == "0"


def _load(name: str) -> ModuleType | None:
    try:
        return import_module(f"recordkit.native.{name}")
    except ImportError:
        return None


kernels = None if SWITCHED_OFF else _load("_kernels")
jpeg = _load("_jpeg") if kernels else None
