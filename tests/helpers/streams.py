from contextlib import contextmanager

from healsplit_flwr.transport.codec import decode
from healsplit_flwr.transport.stream import as_batch, open_call


@contextmanager
def open_stream(endpoint, *, client, token):
    """Yield a function from smashed data and labels to their gradient."""
    with open_call(endpoint, client=client, token=token) as ask:
        yield lambda smashed, labels: decode(ask(as_batch(smashed, labels, 32)).gradient)
