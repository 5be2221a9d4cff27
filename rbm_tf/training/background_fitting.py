"""Fits closed-form models in a background thread. Workers divide them, and exchange the results."""

import io
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np

from rbm_tf.config_schema import dump_config, load_config
from rbm_tf.models.base import BaseModel, BaseModels, Config
from rbm_tf.models.registry import BASE_MODEL_TYPES
from rbm_tf.training.context import TrainingContext

HEARTBEAT_SECONDS = 0.2


@contextmanager
def fit_in_background(
    fit_model: Callable[[str], BaseModel], names: Sequence[str], context: TrainingContext
) -> Iterator[Callable[[], BaseModels]]:
    """Starts `fit_model` on this worker's part of `names`.

    Yields:
        A function that waits for all the models. Every worker of `context` must call it.
    """
    distribution, pool = context.distribution, ThreadPoolExecutor(1)
    local_names = names[distribution.rank :: distribution.worker_count]
    futures = {name: pool.submit(fit_model, name) for name in local_names}

    def wait_for_models() -> BaseModels:
        if distribution.worker_count == 1:
            return {name: future.result() for name, future in futures.items()}
        # Each gather is a heartbeat, since a silent worker would be taken for a dead one.
        while any(distribution.gather(bool(wait(futures.values(), HEARTBEAT_SECONDS).not_done))):
            pass
        local = {name: future.result() for name, future in futures.items()}
        return {name: _broadcast_model(name, local.get(name), context) for name in names}

    try:
        yield wait_for_models
    except BaseException:
        context.cancel_event.set()  # or the process could not exit until the search ends
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _broadcast_model(name: str, model: BaseModel | None, context: TrainingContext) -> BaseModel:
    """Returns the model `name` from the one worker whose `model` is not None."""
    model_type, distribution, buffer = BASE_MODEL_TYPES[name], context.distribution, io.BytesIO()
    if model:
        np.savez(buffer, **model.weights)
    configs = distribution.gather(dump_config(model.config) if model else None)
    config: Config = load_config(model_type.config_type, next(c for c in configs if c is not None))
    weights = np.load(io.BytesIO(max(distribution.gather_bytes(buffer.getvalue()), key=len)))
    return model_type(config, weights, context.scale)
