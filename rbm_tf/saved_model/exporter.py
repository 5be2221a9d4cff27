"""Publishes a model as the next version in a TF Serving base path."""

import os
import re
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import tensorflow as tf
from filelock import FileLock

from rbm_tf.client.options import QueryOptions
from rbm_tf.client.padding import Tensors, pad_events, pad_lists, to_id_tensor, to_k_tensor
from rbm_tf.errors import InputError, RbmError
from rbm_tf.saved_model import census
from rbm_tf.saved_model.signatures import KnownUsersModule, ServingModule, trace_signature
from rbm_tf.server.loader import DEFAULT_SIGNATURE, GraphModel, write_warmup
from rbm_tf.server.versions import find_versions
from rbm_tf.training.trained_model import TrainedModel

_DAY_SECONDS = 86_400.0


def export_saved_model(
    model: TrainedModel,
    serving_module: ServingModule,
    export_dir: Path,
    with_users: bool,
    force: bool,
) -> Path:
    """Exports the `serving_module` of `model`, and returns its version in `export_dir`.

    The version appears atomically, after its warm-up requests have run. `with_users` includes the
    training histories, and `force` skips the comparison with the newest version.
    """
    if (export_dir / "saved_model.pb").exists():
        raise InputError(f"{export_dir} is one version. Pass its parent as --export_dir.")
    if not force and (versions := find_versions(export_dir)):
        census.check_export(model, versions[max(versions)])
    root = tf.Module()
    root.serving_module = serving_module
    specs = serving_module.get_signature_specs()
    if with_users:
        root.known_users = KnownUsersModule(model, serving_module)
        specs |= root.known_users.get_signature_specs()
    signatures = {name: trace_signature(spec) for name, spec in specs.items()}
    signatures[DEFAULT_SIGNATURE] = signatures["recommend"]
    requests = _build_warmup_requests(model)

    export_dir.mkdir(parents=True, exist_ok=True)
    staging_dir = export_dir / ".rbm-tf.partial"
    with FileLock(export_dir / ".rbm-tf.lock"):
        shutil.rmtree(staging_dir, ignore_errors=True)  # left by a killed export
        try:
            options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            tf.saved_model.save(root, str(staging_dir), signatures, options)
            write_warmup(staging_dir, [(name, requests[name]) for name in signatures])
            census.write_census(model, staging_dir)
            with closing(GraphModel(staging_dir)) as graph_model:
                graph_model.warm_up()
            _sync_files(staging_dir)
            return staging_dir.rename(export_dir / str(_get_next_version(export_dir)))
        except tf.errors.OpError as error:
            raise RbmError(f"could not export to {export_dir}: {error.message}") from None
        finally:
            shutil.rmtree(staging_dir, ignore_errors=True)


def _build_warmup_requests(model: TrainedModel) -> dict[str, Tensors]:
    """Returns inputs by signature. The history consists of popular items, so it reveals no user."""
    popular_indices = np.argsort(-model.interactions.counts)[:8]
    top_item, *other_items = model.interactions.items.ids[popular_indices].tolist()
    events = [
        (item, model.scale.high, day * _DAY_SECONDS) for day, item in enumerate(other_items[:3])
    ]
    if model.ingestion_state.has_quantities:  # only a return runs the cancellation branch
        events += [(top_item, 2.0, 3 * _DAY_SECONDS), (top_item, -1.0, 4 * _DAY_SECONDS)]
    history, timed_history = pad_events([events]), pad_events([events], include_times=True)
    k, item = {"k": to_k_tensor(5)}, {"item": to_id_tensor(top_item)}
    user = {"user": to_id_tensor(model.interactions.user_ids[0])}
    options = QueryOptions.from_kwargs(
        seen="include", diversity=0.5, allow=[top_item, *other_items], deny=other_items[-1:]
    )
    return {
        "recommend": history | k,
        DEFAULT_SIGNATURE: history | k,
        "recommend_filtered": history | k | options.to_filter_tensors(),
        "recommend_with_options": timed_history | k | options.to_tensors(),
        "predict_ratings": history | pad_lists("candidates", [[top_item]]),
        "similar_items": item | k,
        "similar_items_with_options": item | k | options.to_tensors(include_seen=False),
        "explain": history | item | k,
        "explain_with_times": timed_history | item | k,
        "recommend_for_user": user | k,
        "recommend_for_user_with_options": user | k | options.to_tensors(),
    }


def _get_next_version(export_dir: Path) -> int:
    """Counts withdrawn versions such as `7.bad` too, since TF Serving never reloads a number."""
    matches = (re.fullmatch(r"([0-9]+)(\..*)?", path.name) for path in export_dir.iterdir())
    return 1 + max((int(match[1]) for match in matches if match), default=0)


def _sync_files(directory: Path) -> None:
    for path in directory.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
