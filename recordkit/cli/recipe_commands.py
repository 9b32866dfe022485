"""`recordkit info --command`: a recipe as the commands that make the dataset again."""

import logging

import click

from recordkit.cli.convert import convert
from recordkit.cli.words import for_shell, input_words, option_words
from recordkit.dataset.dataset import Dataset
from recordkit.dataset.recipe import RECIPE_FILE, Entry
from recordkit.errors import InputError
from recordkit.write.recipe import files_have_changed

log = logging.getLogger("recordkit")


def commands(dataset: Dataset) -> list[str]:
    """Return a command for each version. All write to where the first did."""
    recipe, lines = dataset.recipe, []
    for number in range(1, dataset.version + 1):
        which = f"Version {number} of {dataset.path}" if dataset.version > 1 else f"{dataset.path}"
        if not (entry := recipe.get(number)):
            raise InputError(
                f"{which} has no recipe. An older release, `repair` or another program wrote it, "
                f"or its {RECIPE_FILE} is lost."
            )
        try:
            if objects := entry["python_objects"]:
                told = ", and ".join(f"its {name} was {what}" for name, what in objects.items())
                raise InputError(
                    f"{which} was made in Python: {told}. No command can make it again. "
                    "`dataset.recipe` has its options."
                )
            lines.append(" ".join(map(for_shell, _words(entry, recipe[1]["output"]))))
            if files_have_changed(entry):
                log.warning(
                    f"{which}: its inputs or its --map file have been changed, touched or moved "
                    "since. The command may now make other records."
                )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"{which} has a recipe that this release cannot put as a command ({error}). "
                f"See {RECIPE_FILE}."
            ) from None
        if entry.get("urls_cut"):
            log.warning(f"{which} had a URL with a query or a user name. Add that again.")
        if number > 1 and entry["options"].get("update"):
            log.warning(
                f"{which} was an --update. The shards are the same only if each command finds the "
                "files that were there at its time."
            )
    return lines


def _words(entry: Entry, output: str) -> list[str]:
    command = convert.commands[entry["source"]]
    known = {each.name: each for each in command.params if isinstance(each, click.Option)}
    context, words = click.Context(command), list[str]()
    for name, value in (entry["source_options"] | entry["options"]).items():
        if value is None:
            continue
        option = known[name]
        if value != option.get_default(context):
            words += option_words(option, bool(value) if option.is_flag else value)
    inputs, words = input_words(entry["inputs"]), [*words, "-o", output]
    is_safe = not any(word.startswith("-") for word in inputs)
    rest = [*inputs, *words] if is_safe else [*words, "--", *inputs]
    return ["recordkit", "convert", entry["source"], *rest]
