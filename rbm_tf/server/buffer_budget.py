"""Limits the total size of the requests that the server holds in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rbm_tf.client.status import ServingError

MAX_BUFFERED_BYTES = 256 * 2**20


@dataclass(eq=False)
class Reservation:
    """One request's `byte_count`. `on_evict` is set only while its body is incomplete."""

    byte_count: int = 0
    on_evict: Callable[[], object] | None = None
    is_evicted: bool = False


class BufferBudget:
    """Accounts for at most `max_byte_count` bytes. Use it from one event loop."""

    def __init__(self, max_byte_count: int = MAX_BUFFERED_BYTES) -> None:
        self._max_byte_count = max_byte_count
        self._reservations: list[Reservation] = []
        self.byte_count = 0

    @contextmanager
    def open_reservation(self) -> Iterator[Reservation]:
        """Yields an empty reservation, and releases its bytes on exit."""
        reservation = Reservation()
        self._reservations.append(reservation)
        try:
            yield reservation
        finally:
            self._reservations.remove(reservation)
            self.byte_count -= reservation.byte_count

    def reserve_bytes(self, reservation: Reservation, byte_count: int) -> None:
        """Adds `byte_count` to `reservation`, or raises UNAVAILABLE.

        Older incomplete bodies are evicted first, so stalled clients cannot exhaust the budget.
        """
        for older in self._reservations:
            if older is reservation or self.byte_count + byte_count <= self._max_byte_count:
                break
            if older.on_evict and older.byte_count:
                self.byte_count -= older.byte_count
                older.byte_count, older.is_evicted = 0, True
                older.on_evict()
        if reservation.is_evicted or self.byte_count + byte_count > self._max_byte_count:
            raise build_buffer_full_error()
        reservation.byte_count += byte_count
        self.byte_count += byte_count


def build_buffer_full_error() -> ServingError:
    """Returns the error for a request that the budget rejects or evicts."""
    # `Client` matches "queue is full", as in TF Serving's message.
    return ServingError(
        "the request queue is full (too many buffered bytes). Retry later.", "UNAVAILABLE"
    )
