"""Errors that a user can act on. The commands print them as one line."""


class RbmError(Exception):
    """A failure whose message names the cause and the fix."""


class InputError(RbmError, ValueError):
    """An invalid file, setting or query."""


class RefusedError(InputError):
    """The previous model was kept, because the new one has much less data or worse metrics."""

    exit_code = 3


class DivergedError(RbmError):
    """Training produced an infinite or NaN weight."""
