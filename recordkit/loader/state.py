"""A loader's saved state. Every later release must read what this writes."""

from collections.abc import Mapping
from typing import Any

from recordkit.dataset.dataset import Folder
from recordkit.dataset.split import view_of
from recordkit.errors import InputError, whole_number
from recordkit.loader.blocks import Span
from recordkit.loader.pipeline import Pipeline
from recordkit.permutation import ORDER_VERSION
from recordkit.storage.cache import CAP_SETTING


def dump_state(pipeline: Pipeline, rest: Span) -> dict[str, Any]:
    """Return what is left of an iteration, with all that gives it meaning, for JSON."""
    plan, options = pipeline.plan, pipeline.options
    unusual = rest.until != plan.usual_end(rest.epoch)
    versions, made_for = _versions(pipeline), pipeline.order.made_for(rest.epoch)
    return (
        {
            "dataset": view_of(pipeline.split).identity,
            "order": pipeline.order.name,
            "order_version": ORDER_VERSION,
            "seed": options.seed if options.shuffle else None,
            "epoch": rest.epoch,
            "position": rest.position,
        }
        | ({"until": rest.until} if unusual else {})
        | ({"buckets": [*made_for]} if made_for else {})
        | ({"versions": versions} if max(versions) > 1 else {})
    )


def _versions(pipeline: Pipeline) -> list[int]:
    """Return the version of each dataset that the split is made from."""
    origins = (shard.origin for shard in pipeline.view.store.shards)
    folders = dict.fromkeys((o.path, o.version) for o in origins if isinstance(o, Folder))
    return [version for _, version in folders] or [1]


def restore_state(pipeline: Pipeline, state: Mapping[str, Any]) -> tuple[Pipeline, Span]:
    """Return a pipeline that goes on from a state and what is left, if the state fits this one."""
    plan, options = pipeline.plan, pipeline.options
    present = dump_state(pipeline, plan.span(0))
    if (
        not isinstance(state, Mapping)
        or not present.keys() - {"versions", "buckets"} <= state.keys()
    ):
        raise InputError("This is not a loader's state. Pass what state_dict() returned.")
    orders = f"{state['order']} {present['order']}"
    setting = "bucket_by" if "buckets" in orders else CAP_SETTING if "groups" in orders else "lanes"
    remedies = {
        "dataset": "Open the dataset, split and view that it was saved from, or start without it.",
        "order": f"Set shuffle and {setting} as when the state was saved.",
        "order_version": "Use the release of recordkit that saved it, or start without it.",
        "seed": "Pass the saved seed.",
    }
    now = _versions(pipeline)
    if isinstance(saved := state.get("versions", [1] * len(now)), list) and saved != now:
        calls = " and ".join(f"recordkit.open(path, version={version})" for version in saved)
        remedies["dataset"] = f"If the data has been appended to since, open it as it was: {calls}."
    for key, remedy in remedies.items():
        if state[key] != present[key]:
            raise InputError(
                f"The state was saved with {key} {state[key]!r}, and this loader has "
                f"{present[key]!r}. {remedy}"
            )
    epoch, position, until = (
        whole_number(f"The state's {key}", state.get(key, 0)) for key in Span._fields
    )
    if position > len(pipeline.view):
        raise InputError(f"The state's position {position:,} is past the last record.")
    plan.schedule(position)
    fits = 0 < until - epoch <= (options.epochs or 0)
    if "buckets" in present:
        saved = state.get("buckets")
        size, ranks = saved if isinstance(saved, list | tuple) and len(saved) == 2 else (0, 0)
        began = (whole_number("Each of the state's buckets", n, 1) for n in (size, ranks))
        pipeline = pipeline.changed(resumed_epoch=(epoch, *began) if position else None)
    return pipeline, Span(epoch, position, until if fits else plan.usual_end(epoch))
