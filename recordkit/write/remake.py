"""Conversions whose records are not the source's own: they are mapped, packed, or both."""

from dataclasses import dataclass, replace

from recordkit.dataset.dataset import Dataset
from recordkit.parallel.runner import Runner
from recordkit.storage.paths import Location
from recordkit.write.append import fitted
from recordkit.write.compress import with_compressed, with_raw
from recordkit.write.fix_classes import with_fixed_classes
from recordkit.write.mapping.function import Function
from recordkit.write.mapping.inputs import Inputs
from recordkit.write.mapping.run import Mapper
from recordkit.write.packing.packed_fields import Lengths
from recordkit.write.packing.packer import Packer
from recordkit.write.plan import Plan, record_size, settled_division, settled_plan


@dataclass(frozen=True)
class Remaker:
    """The new records lie in `folder` until they are written."""

    inputs: Inputs
    function: Function | None
    lengths: Lengths  # Of the fields to pack.
    dataset: Dataset | None  # The one that they are added to.
    folder: Location

    def plan(self, runner: Runner) -> Plan:
        return self._planned(runner, 0)

    def trial(self, count: int) -> Plan:
        """Take only the first inputs of each split, in this process. The function gets `count`."""
        return self._planned(None, count)

    def _planned(self, runner: Runner | None, count: int) -> Plan:
        inputs, dataset, options = self.inputs, self.dataset, self.inputs.options
        source, unchanged, padding = inputs.source, None, None
        if self.function:
            target = dataset.schema if dataset and not self.lengths else None
            mapper = Mapper(inputs, self.function, target, self.folder)
            source, unchanged = mapper.results(runner) if runner else mapper.trial(count)
        source = with_fixed_classes(source, options, dataset)
        if self.lengths:
            examples = replace(inputs, source=source)
            if self.function:
                size = record_size(source, replace(options, limit=None))
                division = settled_division(
                    source, replace(options, shuffle=False), inputs.division
                )
                examples, unchanged = Inputs(source, options, division, size), ()
            packer = Packer(examples, self.lengths, bool(self.function), self.folder / "packed")
            source, padding = packer.packed(runner) if runner else packer.trial()
        source = fitted(source, dataset, options) if dataset else source
        # An append's options name no field.
        source = with_compressed(with_raw(source, options.raw), options.compress)
        plan = settled_plan(source, options, inputs.division)
        return replace(plan, mapped=unchanged, padding=padding)
