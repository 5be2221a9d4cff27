"""The bounded queue and the worker threads that run predictions for both protocols."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from rbm_tf.client.status import ServingError
from rbm_tf.resources import get_core_count

MAX_PENDING_REQUESTS = 256
# The thread that loads a version competes with the busy workers for the CPU and the GIL, so the
# load time grows with this number. A second worker keeps one slow request from blocking the rest.
WORKER_COUNT = max(2, get_core_count())


class WorkQueue:
    """Runs jobs in FIFO order on `worker_count` threads. Use it from one event loop.

    `max_pending_count` limits the jobs that are queued or running.
    """

    def __init__(
        self, worker_count: int = WORKER_COUNT, max_pending_count: int = MAX_PENDING_REQUESTS
    ) -> None:
        self._executor = ThreadPoolExecutor(worker_count, "predict")
        self._max_pending_count = max_pending_count
        self.pending_count = 0

    async def run_job[T](self, job: Callable[[], T]) -> T:
        """Returns the result of `job`. If the caller is cancelled, a queued `job` never runs."""
        if self.pending_count >= self._max_pending_count:
            # The status of TF Serving's full batching queue. `Client` matches "queue is full".
            raise ServingError(
                f"the request queue is full ({self._max_pending_count} requests). Retry later.",
                "UNAVAILABLE",
            )
        # The executor retains a cancelled item until a worker dequeues it. Clearing this list
        # frees the request body at once.
        jobs = [job]
        self.pending_count += 1
        try:
            return await asyncio.wrap_future(self._executor.submit(lambda: jobs[0]()))
        finally:
            self.pending_count -= 1
            jobs.clear()
