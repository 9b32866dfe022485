"""Text, JSON, YAML and XML files. Nothing in them is run, fetched or expanded."""

import io
import json
import re
from collections.abc import Callable
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from recordkit.errors import InputError
from recordkit.sources.text_encoding import find_encoding
from recordkit.storage.compressed import open_content
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import PathLike

_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_AS_UTF8 = "save it as UTF-8"


def _bytes_of(path: PathLike) -> bytes:
    file = InputFile.of(path)
    return file.start(file.size)


def _as_text(data: bytes, path: PathLike, warnings: list[str]) -> io.TextIOWrapper:
    encoding = find_encoding(io.BytesIO(data), path, _AS_UTF8, warnings)
    return io.TextIOWrapper(io.BytesIO(data), "utf-8" if encoding == "ascii" else encoding)


def _not_text(path: PathLike) -> InputError:
    return InputError(f"{path}: its bytes are not text in one encoding. Please {_AS_UTF8}.")


def read_text(path: PathLike, warnings: list[str]) -> str:
    data = _bytes_of(path)
    if data.isascii() and b"\0" not in data:  # There may be a million such files.
        return data.decode()
    try:
        return _as_text(data, path, warnings).read()
    except UnicodeError:
        raise _not_text(path) from None


def read_lines(path: PathLike, warnings: list[str]) -> list[tuple[int, str]]:
    """Return the lines that are neither blank nor a comment, each with its number."""
    lines = enumerate(map(str.strip, read_text(path, warnings).splitlines()), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def read_json(path: PathLike, shrink: Callable[[dict[str, Any]], Any], warnings: list[str]) -> Any:
    """`shrink` replaces each object as soon as it is parsed, so that all need not fit in memory."""
    try:
        return json.loads(_in_ascii(path, warnings), object_hook=shrink)
    except UnicodeError:
        raise _not_text(path) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Export it again.") from None


def _in_ascii(path: PathLike, warnings: list[str]) -> str:
    """Escape other characters, since one emoji would make Python keep four bytes for each."""
    with open_content(InputFile.of(path)) as stream:
        text = _as_text(stream.read(), path, warnings)
    with text:
        parts = [
            part if part.isascii() else _NOT_ASCII.sub(lambda m: json.dumps(m[0])[1:-1], part)
            for part in iter(lambda: text.read(1 << 25), "")
        ]
    return "".join(parts)


def read_yaml(path: PathLike, warnings: list[str]) -> Any:
    """Return lists, dicts and text only. So a class may be called `no` or `007`."""
    import yaml

    try:
        return yaml.load(read_text(path, warnings), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        why = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise InputError(f"{path}{where} is not valid YAML: {why}. Correct it.") from None


def read_xml(path: PathLike) -> Element:
    def refuse(*_: object) -> None:
        raise InputError(f"{path} uses XML entities, which are not expanded. Write the text out.")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    data = _bytes_of(path)
    try:
        parser.Parse(data.lstrip(), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}. Correct it, and {_AS_UTF8}.") from None
    return builder.close()
