"""The ways in which `convert stego` can be told its folders."""

from collections.abc import Sequence
from typing import Any

from recordkit.cli.source_options import by_split
from recordkit.dataset.split_names import is_test
from recordkit.errors import OptionError
from recordkit.sources import Stego
from recordkit.storage.paths import in_order, location, reading


def from_arguments(
    folders: Any, cover: Sequence[str], stego: Sequence[str], **options: Any
) -> Stego:
    if folders and not isinstance(folders, dict):
        if cover or stego or folders[1:]:
            raise OptionError("Give one folder that holds the others, or else --cover and --stego.")
        return _from_one_folder(folders[0], options)
    if not (cover and stego):
        raise OptionError("Give --cover and --stego, or one folder that holds them all.")
    if not folders and isinstance(covers := by_split(cover), dict):
        return Stego(covers, by_split(stego), **options)  # type: ignore[arg-type]
    named = [_named(text) for text in stego]
    paths, fields = (
        [path for _, path in named],
        ["stego", *(f"stego_{n + 1}" for n in range(1, len(named)))],
    )
    if any(name for name, _ in named):
        options["names"] = [name or field for (name, _), field in zip(named, fields, strict=True)]
    if not folders:
        return Stego(cover[-1], paths, **options)
    inside: list[Any] = [
        {split: [f"{d}/{name}" for d in dirs for name in names] for split, dirs in folders.items()}
        for names in (cover, paths)
    ]
    return Stego(*inside, **options)


def _named(text: str) -> tuple[str, str]:
    name, equals, path = text.partition("=")
    return (
        (name, path)
        if equals and name and "/" not in name and not location(text).exists()
        else ("", text)
    )


def _from_one_folder(given: str, options: dict[str, Any]) -> Stego:
    with reading(root := location(given)):
        inner = in_order(
            p for p in root.iterdir() if p.is_dir() and not p.name.startswith((".", "_"))
        )
    covers = [folder for folder in inner if folder.name.lower() in ("cover", "covers")]
    # ALASKA2's Test has no labels, and so no pairs.
    versions = [folder for folder in inner if folder not in covers and not is_test(folder.name)]
    if len(covers) != 1 or not versions:
        raise OptionError(
            f"{root} has no folder called cover, beside others. Pass --cover and --stego."
        )
    return Stego(covers[0], versions, names=[folder.name for folder in versions], **options)
