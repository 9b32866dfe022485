"""The files of a source, in the splits that the user gives or that their names show."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from recordkit.account import total, used
from recordkit.dataset.split_names import Splits, in_usual_order, splits_of_files, words_in
from recordkit.errors import InputError
from recordkit.format.manifest import check_split_name
from recordkit.sources.partitions import partition_columns
from recordkit.sources.traits import Traits, split_ranges
from recordkit.storage.finding import check_distinct, find_inputs, without
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import Paths, absolute, locations

SplitPaths: TypeAlias = Paths | Mapping[str, Paths]

# In a folder, whatever is not there to describe the data.
DATA_FILE = re.compile(r"(?i)(?!readme|licen[cs]e|citation|_success$)(?!.*\.(md|names|html|pdf)$)")
_COPY_MARK = re.compile(r"(?i)^copy of | ?\(\d+\)|[ _-]+(copy|backup|old)( ?\d+)?(?=\.|$)")
_LFS, _LFS_SIZES = b"version https://git-lfs.", range(120, 140)


class SplitFiles:
    """`files` lie split by split, and `splits` has the split of each, or "" where there are none."""

    def __init__(
        self,
        given: SplitPaths,
        wanted: re.Pattern[str] = DATA_FILE,
        rule: Callable[[Sequence[str]], Splits] = splits_of_files,
    ) -> None:
        if isinstance(given, Mapping):
            by_split = {check_split_name(s): find_inputs(own, wanted) for s, own in given.items()}
            check_distinct(paths := [file for found in by_split.values() for file in found.files])
            named = [split for split, found in by_split.items() for _ in found.files]
            self.found = Splits.named(named, [*map(str, paths)])
            passed = total(found.account for found in by_split.values())
            passed = without(passed, {*map(str, paths)})
        else:
            found = find_inputs(given, wanted)
            paths, passed = found.files, found.account
            self.found = rule([str(absolute(path)) for path in paths])
        self.account = used("file", len(paths)) + passed
        splits = self.found.of or [""] * len(paths)
        order = in_usual_order(splits)
        pairs = sorted(zip(splits, paths, strict=True), key=lambda pair: order.index(pair[0]))
        self.splits, self.paths = [split for split, _ in pairs], [path for _, path in pairs]
        self.doubt = self.found.doubt
        self.files = [InputFile.of(path) for path in self.paths]
        for file in self.files:
            if file.size in _LFS_SIZES and file.start(len(_LFS)) == _LFS:
                raise InputError(
                    f"{file.path} is only a Git LFS pointer. Fetch the file with `git lfs pull`."
                )
        roots = [*given.values()] if isinstance(given, Mapping) else [given]
        self.partitions = partition_columns(self.paths, [p for r in roots for p in locations(r)])

    def _copies(self) -> list[str]:
        """Warn of a file that was downloaded twice, as `train (1).csv` is beside `train.csv`."""
        alike: dict[object, list[InputFile]] = defaultdict(list)
        for split, path, file in zip(self.splits, self.paths, self.files, strict=True):
            alike[split, path.parent, _COPY_MARK.sub("", path.name), file.size].append(file)
        return [
            f"{group[0].path} and {group[1].path} look like copies of one file, so each record would "
            "come twice. Remove one, or name the others."
            for group in alike.values()
            if group[1:] and group[0].start(1 << 16) == group[1].start(1 << 16)
        ]

    @property
    def named_for(self) -> str:
        """The one split that all the files are named for, if there is one."""
        lone = {word for path in self.paths for word in words_in(path.name)[:1] or [""]}
        return lone.pop() if len(lone) == 1 and not self.found.of else ""

    def describe(self, traits: Traits, counts: Iterable[int]) -> Traits:
        """Add the splits, given the number of records in each file."""
        sizes, counts = Counter[str](), [*counts]
        for split, count in zip(self.splits, counts, strict=True):
            sizes[split] += count
        return replace(
            traits,
            account=self.account + traits.account,
            inputs=[file.path for file in self.files],
            rows_by_input=counts,
            warnings=[*self._copies(), *traits.warnings],
            splits=split_ranges(sizes),
            origins=self.found.origins,
            doubt=self.found.doubt,
            named_for=self.named_for,
        )
