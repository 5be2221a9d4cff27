"""Reads gRPC request messages with a timeout and a bound on their memory."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from rbm_tf.client.status import ServingError
from rbm_tf.server.buffer_budget import build_buffer_full_error

MAX_CONCURRENT_READS = 8
# A read is evictable after this many checks. Counting checks instead of elapsed time keeps a
# blocked event loop from evicting reads whose messages have already arrived.
MIN_CHECK_COUNT = 10
CHECK_INTERVAL_SECONDS = 0.025


class MessageReader:
    """Runs at most `slot_count` concurrent reads, with a limit of `timeout_seconds` per read.

    gRPC does not expose the size of an incomplete message, but flow control suspends its sender
    until the server reads. So limiting the reads limits the bytes.
    """

    def __init__(self, timeout_seconds: float, slot_count: int = MAX_CONCURRENT_READS) -> None:
        self._timeout_seconds = timeout_seconds
        self._free_slot_count = slot_count
        # LIFO, so that a new call does not wait behind a backlog of stalled ones.
        self._waiters: list[asyncio.Future[None]] = []
        self._pending_evictions: set[asyncio.Timeout] = set()

    async def read_message[T](self, read: Callable[[], Awaitable[T]]) -> T:
        """Returns the result of `read`. A slow one is evicted if another call needs its slot."""
        try:
            async with asyncio.timeout(self._timeout_seconds):
                await self._acquire_slot()
                try:
                    return await self._read_unless_evicted(read)
                finally:
                    self._release_slot()
        except TimeoutError:
            message = f"no complete message arrived in {self._timeout_seconds:g} s. Send it again."
            raise ServingError(message, "DEADLINE_EXCEEDED") from None

    async def _acquire_slot(self) -> None:
        if self._free_slot_count:
            self._free_slot_count -= 1
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            with suppress(ValueError):
                self._waiters.remove(waiter)
            if not waiter.cancelled():  # the slot was granted just before the cancellation
                self._release_slot()
            raise

    def _release_slot(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.pop()).cancelled():
                waiter.set_result(None)
                return
        self._free_slot_count += 1

    async def _read_unless_evicted[T](self, read: Callable[[], Awaitable[T]]) -> T:
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def check_eviction(check_count: int) -> None:
            nonlocal timer
            if check_count >= MIN_CHECK_COUNT and len(self._waiters) > len(self._pending_evictions):
                self._pending_evictions.add(eviction)
                eviction.reschedule(0)
            else:
                timer = loop.call_later(CHECK_INTERVAL_SECONDS, check_eviction, check_count + 1)

        timer = loop.call_later(CHECK_INTERVAL_SECONDS, check_eviction, 1)
        eviction = asyncio.timeout(None)
        try:
            async with eviction:
                return await read()
        except TimeoutError:
            raise build_buffer_full_error() from None
        finally:
            timer.cancel()
            self._pending_evictions.discard(eviction)
