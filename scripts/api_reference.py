"""Print docs/api.md, from the docstrings of the public names.

Run it as: python -m scripts.api_reference > docs/api.md
"""

import inspect
import textwrap
from collections.abc import Iterator
from importlib import import_module

MODULES = [
    "recordkit",
    *(f"recordkit.{n}" for n in ("sources", "transforms", "tensorflow", "torch", "paddle")),
]
INTRODUCTION = """# API reference

This page lists every public name, with its arguments and its docstring. Use it to look up a call.
The other pages say how the calls fit together. In Python, `help` shows the same text:

```python
import recordkit as rk

help(rk.convert)
```

`python -m scripts.api_reference` writes this page. To change it, change the docstring."""
# Users get these from `open`, or catch them, and never call their constructors.
_NOT_CONSTRUCTED = ("Dataset", "Split", "RecordkitError", "InputError", "DamagedDatasetError")


def _call(name: str, function: object) -> str:
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def _entry(name: str, value: object) -> Iterator[str]:
    yield f"### {name}"
    if name not in _NOT_CONSTRUCTED:
        yield f"```py\n{textwrap.fill(_call(name, value), 96, subsequent_indent='    ')}\n```"
    yield inspect.getdoc(value)
    members = []
    for key, member in vars(value).items() if inspect.isclass(value) else ():
        member = getattr(member, "__func__", member)
        if (
            not key.startswith("_")
            and (callable(member) or isinstance(member, property))
            and member.__doc__
        ):
            title = _call(key, member) if callable(member) else key
            members.append(
                f"- `{title.replace('(cls, ', '(')}`: {' '.join(member.__doc__.split())}"
            )
    if members:
        yield "\n".join(members)


def reference() -> str:
    parts = [INTRODUCTION]
    for module in map(import_module, MODULES):
        parts += [f"## {module.__name__}", inspect.getdoc(module)]
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                parts += _entry(name, value)
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(reference())
