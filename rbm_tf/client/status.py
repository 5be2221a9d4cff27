"""Request errors, with TF Serving's status codes."""

import re

from rbm_tf.errors import RbmError
from rbm_tf.limits import REQUEST_TOO_LARGE_MESSAGE

HTTP_STATUS_BY_CODE = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}

# TensorFlow names the failing function before a cause, and the failing nodes after it.
_NODE_TRACE = re.compile(
    r"\A\d+ root error\(s\) found\.\s*\(0\) [\w ]+: |\{\{function_node \S+\}\} |\s*\n\s*\[\[.*",
    re.DOTALL,
)
# tf.Assert puts its values in brackets. tf.debugging appends its operands to the message.
_ASSERTION = re.compile(r"assertion failed: \[(.+?)\](?: \[Condition x .*|\Z)", re.DOTALL)
# The messages of the graph and of TF Serving's batching.
_TOO_LARGE = re.compile(f"{REQUEST_TOO_LARGE_MESSAGE}|is larger than maximum (input )?batch size")


class ServingError(RbmError):
    """A failed request, with its `message` and the name of a gRPC status `code`."""

    def __init__(self, message: str, code: str = "INVALID_ARGUMENT") -> None:
        super().__init__(message[:1024])  # it may quote the request, and must fit a gRPC header
        self.code = code

    @property
    def is_too_large(self) -> bool:
        """Whether the same rows may succeed in smaller requests."""
        return self.code == "RESOURCE_EXHAUSTED" or bool(_TOO_LARGE.search(str(self)))


def strip_node_trace(message: str) -> str:
    """Returns the cause in a TensorFlow error `message`, as one line."""
    message = _NODE_TRACE.sub("", message)
    if assertion := _ASSERTION.match(message):
        message = re.sub(r"""\\(['"\\])""", r"\1", assertion[1].replace("] [", " "))
    return " ".join(filter(None, map(str.strip, message.splitlines())))
