"""Packages that import their public names at first use, so that a command starts soon."""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def import_on_use(package: str, homes: Mapping[str, str]) -> None:
    """`homes` has, for each name, its module within the package, and `:NAME` if it has another there."""

    class Package(ModuleType):
        def __getattr__(self, name: str) -> Any:
            if name in homes:
                module, _, own = homes[name].partition(":")
                vars(self)[name] = getattr(import_module(f"{package}.{module}"), own or name)
            elif name.isidentifier() and name[0] != "_" and find_spec(f"{package}.{name}"):
                return import_module(f"{package}.{name}")
            return super().__getattribute__(name)

        def __setattr__(self, name: str, value: Any) -> None:
            # Importing the module `verify` must not hide the function of that name.
            if not (name in homes and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

        def __dir__(self) -> list[str]:
            return sorted({*super().__dir__(), *homes})

    sys.modules[package].__class__ = Package
