"""The client's messages for errors that only TF Serving returns."""

from unittest.mock import Mock

import pytest

from rbm_tf.client.client import Client
from rbm_tf.client.status import ServingError

NODE_TRACE = "\n\t [[{{function_node __inference_f_9}}{{node Assert/AssertGuard/Assert}}]]"


def get_client_message(message, code):
    client = Client()
    client._transport = Mock(predict=Mock(side_effect=ServingError(message, code)))
    with pytest.raises(ServingError) as caught:
        client.call("recommend", {})
    assert caught.value.code == code
    return str(caught.value)


def test_full_queue_is_distinguished_from_unreachable_server():
    message = "The batch scheduling queue to which this task was submitted is full"
    assert get_client_message(message, "UNAVAILABLE") == (
        "127.0.0.1:8501 is overloaded: its batching queue is full."
        " Retry after a pause, add servers, or raise TF Serving's max_enqueued_batches."
    )
    assert "Start a server" in get_client_message("Connection refused", "UNAVAILABLE")


@pytest.mark.parametrize(
    "message",
    [
        "Send 2.",
        "Send 2." + NODE_TRACE,
        "assertion failed: [Send] [2.]" + NODE_TRACE,
        "assertion failed: [Send 2.]" + NODE_TRACE * 100,
        "{{function_node __inference_f_9}} assertion failed: [Send 2.]" + NODE_TRACE,
        "assertion failed: [Send 2.] [Condition x <= y did not hold:] [x (x:0) = ] [3]"
        + NODE_TRACE,
        f"2 root error(s) found.\n  (0) INVALID_ARGUMENT: assertion failed: [Send 2.]{NODE_TRACE}\n"
        f"  (1) CANCELLED: Cancelled{NODE_TRACE}\n0 successful operations.",
    ],
)
def test_node_trace_is_stripped(message):
    assert get_client_message(message, "INVALID_ARGUMENT") == "Send 2."
