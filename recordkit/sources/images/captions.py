"""Captions in a text file beside each image: `1.txt`, or `1.jpg.txt`, for `1.jpg`."""

import io
from collections.abc import Iterable, Sequence

from recordkit.errors import InputError
from recordkit.sources.images.folders import plain_path, without_ending
from recordkit.sources.text_encoding import find_encoding
from recordkit.storage.input_file import InputFile
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import PathLike, location


def caption_files(images: Sequence[PathLike], others: Iterable[PathLike]) -> list[PathLike | None]:
    """Return each image's caption file, if that is among the `others`."""
    texts = {plain_path(p)[:-4]: p for p in others if plain_path(p).lower().endswith(".txt")}
    if not texts:
        return [None] * len(images)
    return [texts.get(p) or texts.get(without_ending(p)) for p in map(plain_path, images)]


def read_captions(files: Sequence[PathLike | None], warnings: list[str]) -> list[str | None]:
    """Return each file's text, less the white space around it."""

    def read(path: PathLike | None) -> str | None:
        if path is None:
            return None
        file = InputFile.of(path)
        data = file.start(file.size)
        try:
            encoding = find_encoding(io.BytesIO(data), location(path), "save it as UTF-8", warnings)
            return data.decode(encoding).lstrip("\ufeff").replace("\r\n", "\n").strip()
        except UnicodeError:
            raise InputError(f"{path} is not text in one encoding. Save it as UTF-8.") from None

    return medium_of(*filter(None, files)).each(read, files)
