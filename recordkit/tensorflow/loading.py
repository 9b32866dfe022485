"""`load`: a split as a `tf.data.Dataset`."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from recordkit.columns import Batch
from recordkit.dataset.dataset import Folder
from recordkit.dataset.split import Split, view_of
from recordkit.errors import OptionError, one_of
from recordkit.kinds import kind_of
from recordkit.loader.options import LANES, LoaderOptions
from recordkit.loader.padding import Pad, length_of
from recordkit.loader.pipeline import Pipeline
from recordkit.loader.state import restore_state
from recordkit.loader.targets import Names, Targets, listed
from recordkit.schema import notes_of
from recordkit.tensorflow.checkpoints import explain_failed_saves
from recordkit.tensorflow.cutting import plain
from recordkit.tensorflow.graph import graph_batches
from recordkit.tensorflow.indexed import indexed_batches
from recordkit.transforms.check_steps import JPEG_DTYPES, Transform

log = logging.getLogger("recordkit")

_BLOCK_BYTES = 16_000_000  # A call from the graph into Python is costly, so make few.
_NO_STATE = (
    "The graph engine shuffles through a buffer, so it cannot resume from a state. "
    "Pass engine='indexed', both to this run and to the one whose state is saved."
)


def load(
    split: Split,
    batch_size: int,
    *,
    shuffle: bool | str = False,
    seed: int = 0,
    epochs: int | None = 1,
    fields: Sequence[str] | None = None,
    unpack: bool = True,
    rank: int = 0,
    world_size: int = 1,
    remainder: str = "keep",
    image_size: int | Sequence[int] | None = None,
    check_crc: bool = True,
    lanes: int = LANES,
    transform: Transform = None,
    decode: bool | str = True,
    threads: int | None = None,
    pad: Pad = None,
    pad_value: Any = 0,
    bucket_by: str | None = None,
    x: Names = None,
    y: Names = None,
    as_float: Names = None,
    state: Mapping[str, Any] | None = None,
    engine: str = "auto",
) -> Any:
    """Return batches as a `tf.data.Dataset` of known length. The options are the `Loader`'s.

    Elements are dicts of tensors; with `x` and `y`, they are the tuples that `model.fit` takes,
    and padding comes with a sample weight of 0. `as_float` names fields to cast to float32, which
    is quicker here than in a `map`. `state` is from `Loader.state_dict`; with `epochs=None`, every
    iteration starts there.

    The "indexed" engine gives the Loader's batches, in its order. The "graph" engine is stock
    TensorFlow ops: it shuffles through a buffer, always checks CRCs, and cannot take a state.
    "auto" is "graph" for our own compressed, local shards, if that engine can read the view with
    these options. Otherwise it is "indexed".
    """
    one_of("engine", engine, ("auto", "graph", "indexed"))
    targets = Targets(x, y, bool(pad))
    chosen = {"fields": targets.fields(split, fields, transform), "as_float": listed(as_float)}
    pipeline = Pipeline(split, LoaderOptions.of(locals(), block_bytes=_BLOCK_BYTES, **chosen))
    pipeline.advise(set())
    engine = _chosen_engine(engine, pipeline, state is not None)
    # Keras cannot fit on an empty dataset, so the end of an epoch counts as the next one's start.
    span = pipeline.plan.span(0)
    if state is not None:
        pipeline, rest = restore_state(pipeline, state)
        span = pipeline.plan.after(rest, 0)
    if (
        remainder == "pad"
        and y is not None
        and len(split) % (pipeline.options.batch_size * pipeline.options.world_size)
    ):
        log.warning(
            "remainder='pad' gives padding a sample weight of 0. Keras still counts it in `metrics` "
            "and in the mean loss. Use remainder='keep' for true scores. Compiling with "
            "weighted_metrics= puts the metrics right, but not the loss."
        )

    def select(batch: Batch) -> Any:
        chosen = targets(batch)
        if remainder == "pad" and y is not None:
            weights = tf.cast(chosen[2], tf.float32)
            return *chosen[:2], weights[(..., *[None] * _axes_of_the_loss(pipeline, y, batch))]
        return chosen

    if engine == "graph":
        batches = graph_batches(pipeline, select)
    else:
        batches = indexed_batches(pipeline, span, state is not None and epochs is None, select)
        explain_failed_saves(batches)
    # The length is that of a whole iteration, after a resume too: Keras cuts every epoch to it.
    batches = _with_length(batches, pipeline.plan.whole_steps)
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = (
        policies.OFF if world_size > 1 else policies.DATA
    )
    if engine == "indexed":
        # tf.data ends a pipeline with a prefetch unless it has one. That would take the second
        # batch, by which we tell an epoch from a look. This one takes nothing, and has to stay.
        batches = batches.prefetch(0)
        options.experimental_optimization.noop_elimination = False
    batches = batches.with_options(options)
    batches._is_recordkits = True
    return batches


def _axes_of_the_loss(pipeline: Pipeline, y: Names, batch: Batch) -> int:
    """Keras takes a loss for each token or pixel, and does not spread a row's weight over those."""
    if not isinstance(y, str):
        return 0
    schema = pipeline.split.schema
    if y in schema and not kind_of(schema[y]).blends:
        return 2
    is_padded = bool(pipeline.padding) and length_of(y) in batch
    return int(is_padded or bool(notes_of(schema).get(y, {}).get("packed")))


def _chosen_engine(asked: str, pipeline: Pipeline, resumes: bool) -> str:
    """Return an engine that can read the pipeline, or refuse the one that was asked for."""
    store, options, obstacle = pipeline.view.store, pipeline.options, _graph_obstacle(pipeline)
    if asked == "graph" and (reason := obstacle or (resumes and _NO_STATE)):
        raise OptionError(reason)
    if asked != "auto":
        return asked
    # Someone else's gzip may have several members, and TensorFlow can stop at the first.
    if obstacle or not (store.compressed and isinstance(store.origin, Folder)):
        return "indexed"
    if resumes and (options.shuffle or options.world_size > 1):
        log.warning(
            "The state resumes in the indexed engine's order. Without a state, these gzip shards "
            "go to the graph engine, whose order differs. If the first run read them so, this "
            "epoch will repeat and miss records. Pass engine='indexed' to both runs."
        )
    return "indexed" if resumes else "graph"


def _graph_obstacle(pipeline: Pipeline) -> str | None:
    """Return why the graph engine cannot read the pipeline, with the remedy."""
    options, span = pipeline.options, view_of(pipeline.split).span
    if options.transform or options.decode in (False, *JPEG_DTYPES):
        return "transform and decode need engine='indexed'."
    if pipeline.view.store.cached:
        return "The graph engine reads local files only. For a URL, pass engine='indexed'."
    if not pipeline.view.store.stored_alike:
        return "The datasets of this view compress different fields. Use engine='indexed'."
    if options.bucket_by:
        return "bucket_by needs engine='indexed'. The graph engine has its own order."
    if options.shuffle == "stream":
        return "shuffle='stream' needs engine='indexed'. The graph engine has its own order."
    if span is None or span.step != 1:
        return "The graph engine cannot read a view, or a slice with a step. Use engine='indexed'."
    return None


def _with_length(batches: Any, steps: int | None) -> Any:
    """State the length. `assert_cardinality` would fail without end under `ignore_errors`."""
    if steps is None:
        return batches.repeat()
    # This counts as endless, and ends at once.
    spec = batches.element_spec
    absent = plain(
        lambda _: tf.data.Dataset.from_tensors(tf.experimental.Optional.empty(spec).get_value())
    )
    none = tf.data.Dataset.range(0)
    # Under the tf.data service, a `repeat` of nothing never ends. So it is never chosen.
    nothing = tf.data.Dataset.choose_from_datasets([none.flat_map(absent).repeat()], none)
    return batches.concatenate(nothing).take(steps)
