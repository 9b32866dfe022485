"""What the summary says of the pairs, once all of them have been compared."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from recordkit.columns import Array, Batch
from recordkit.sources.images.column import Names
from recordkit.sources.untiled import review_untiled
from recordkit.text import plural, some


@dataclass(frozen=True)
class PairReview:
    names: Names
    versions: Mapping[str, str]  # By stego field, the name under which it is scored.

    def __call__(self, observed: Mapping[str, Batch]) -> tuple[list[str], list[str]]:
        parts = list(observed.values())
        keys = set.intersection(*map(set, parts))
        seen = {key: np.concatenate([part[key] for part in parts]) for key in keys}
        splits = np.repeat(list(observed), [len(part["row"]) for part in parts])
        notes, warnings = [], []

        def listed(chosen: Array) -> str:
            names = self.names.take(np.sort(seen["row"][chosen])).tolist()
            return f"{plural(len(names), 'pair')}: {some(names, 5)}"

        for name, shown in self.versions.items():
            what, total, key = "values", seen["values"], name
            if (sizes := seen.get(f"{name} coefficients")) is not None and sizes.all():
                what, total, key = "coefficients", sizes, f"{name} dct"
            changed, largest = seen[f"{key} changed"], seen[f"{key} largest"]
            again = seen.get(f"{name} other tables", np.zeros(len(changed))) > 0
            if not again.all():  # Those cannot be compared.
                share, most = changed[~again].sum() / total[~again].sum(), largest[~again].max()
                notes.append(
                    f"{shown}: {share:.2%} of {what} changed; the largest change is {most:g}."
                )
            if (same := (changed == 0) & ~again).any():
                warnings.append(f"{shown} is identical to cover in {listed(same)}.")
            if again.any():
                warnings.append(
                    f"{shown} has other quantization tables or sampling than cover in {listed(again)}. "
                    "It was compressed again, and a detector would learn that instead of the embedding."
                )
        if leaks := [*self._leaks(seen, splits)]:
            warnings.append(f"The same cover is in different splits: {some(leaks, 5, '; ')}.")
        return notes + review_untiled(observed)[0], warnings

    def _leaks(self, seen: Batch, splits: Array) -> Iterator[str]:
        order = np.argsort(seen["cover"], kind="stable")
        a, b = order[:-1], order[1:]
        leaking = (seen["cover"][a] == seen["cover"][b]) & (splits[a] != splits[b])
        for twins in np.column_stack([a, b])[leaking]:
            names = self.names.take(seen["row"][twins])
            yield " and ".join(f"{n} ({s})" for n, s in zip(names, splits[twins], strict=True))
