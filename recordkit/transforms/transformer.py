"""Take the stored columns of a block through `image_size` and the steps."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from recordkit.columns import Batch, Ints, Ragged
from recordkit.errors import InputError, OptionError, RecordkitError
from recordkit.format.batches import records_of, unpacked
from recordkit.kinds import kind_of
from recordkit.permutation import uniform
from recordkit.schema import Field, Schema
from recordkit.stages import stage
from recordkit.transforms.boxes import MisfitRecordError, check_follows
from recordkit.transforms.built_in import BuiltInSteps, planned
from recordkit.transforms.check_steps import JPEG_DTYPES, Fitting, Function
from recordkit.transforms.coefficients import InexactError
from recordkit.transforms.records_to_columns import Forms, Gatherer
from recordkit.transforms.steps import Step
from recordkit.transforms.whole_images import WholeImages
from recordkit.transforms.with_functions import StepError, WithFunctions


class Transformer:
    """Takes stored columns to those that a loader delivers.

    `fields` describe the columns that it is given. `self.fields` are those after `image_size`.
    `lists` name what a function returns as a list, whatever its first lengths are.
    """

    def __init__(
        self,
        steps: Sequence[Step | Function],
        schema: Schema,
        fields: Mapping[str, Field],
        unpack: bool,
        decode: bool | str,
        image_size: tuple[int, int] | None = None,
        lists: Collection[str] = (),
        one_at_a_time: bool = True,
    ) -> None:
        self.has_steps = bool(steps) or decode in JPEG_DTYPES
        if image_size:
            built_in = [step for step in steps if isinstance(step, Step)]
            self._first = WholeImages.resizing(fields, image_size, built_in)
        else:  # Steps decode for themselves, and only the part of a file that they need.
            self._first = WholeImages.decoding({} if self.has_steps else fields)
        self.fields, self._unpack = Schema(self._first.fields_after(fields)), unpack
        self.is_idle = not (self.has_steps or self._first.work)
        self.fitting = Fitting(steps, schema, self.fields if self.has_steps else {}, decode)
        if self.has_steps:
            self.varying = [name for name, form in self.fitting.forms.items() if not form.size]
        else:
            self.varying = [name for name, f in self.fields.items() if kind_of(f).varies_in_size]
        self._steps = (
            WithFunctions(self.fitting, steps)
            if self.fitting.has_function
            else BuiltInSteps(self.fitting, [*planned(steps).values()], ())
        )
        self.gatherer = Gatherer(self.fields, lists, bool(self.varying) and one_at_a_time)
        self._draws = sum(step.draws for step in steps if isinstance(step, Step))

    def apply(
        self,
        batch: Batch,
        key: tuple[int, int],
        positions: Ints,
        threads: int | None,
        name_of: Callable[[int], str],
        ask_more: Callable[[], Forms] = dict,
    ) -> Batch:
        """Return the transformed columns. A row's draws depend only on `key` and its position.

        Images that differ in size come one record at a time.
        """
        try:
            with stage("decode"):
                batch = self._first.apply(batch, threads)
            if not self.has_steps:
                return batch | {name: batch[name][0][None] for name in self.varying}
            draws = uniform(positions, self._draws, "transform", *key)
            if isinstance(self._steps, BuiltInSteps):
                return self._steps.on_columns(batch, draws, threads)
            records = records_of(
                self.fields, unpacked(self.fields, batch) if self._unpack else batch
            )
            results = self._steps.apply(
                records,
                draws,
                lambda row: np.random.default_rng((int(positions[row]), *key)),
                threads,
            )
            with stage("function"):  # Only a function makes it necessary.
                columns = self.gatherer.columns(results, name_of, ask_more)
            for boxes, names in self.fitting.boxes.items():
                for name in names if isinstance(columns.get(boxes), Ragged) else ():
                    if isinstance(columns.get(name), Ragged):
                        check_follows(name, columns[name], boxes, columns[boxes])
            return columns
        except InexactError as error:
            raise OptionError(
                f"The transform cannot be exact on {name_of(error.index)}, since {error.reason}."
            ) from None
        except MisfitRecordError as error:
            raise InputError(f"In {name_of(error.index)}, {error.reason}.") from None
        except StepError as error:
            raise RecordkitError(
                f"The transform failed on {name_of(error.index)}: {error.reason}"
            ) from error.__cause__
