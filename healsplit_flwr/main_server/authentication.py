"""Who may make which call. It is decided from the metadata alone, before any message is read."""

import hmac
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import grpc

from healsplit_flwr.support.release import mismatch
from healsplit_flwr.transport.channel import RELEASE_KEY, SECRET_KEY

log = logging.getLogger(__name__)

_HEALTH = "/grpc.health.v1.Health/"
_EXCHANGE = "/healsplit.v1.MainServer/Exchange"


class Refusal(Exception):
    """Ends a call with a status and a reason."""

    def __init__(self, code: grpc.StatusCode, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def presents(metadata: Iterable[Any], secret: str) -> bool:
    """Whether a call's metadata carries `secret`."""
    offered = dict(metadata).get(SECRET_KEY, "")
    return hmac.compare_digest(offered.encode(), f"Bearer {secret}".encode())


class Authenticator(grpc.aio.ServerInterceptor):
    """Checks the release of every call and the credential of control calls."""

    def __init__(self, credential: str) -> None:
        self._credential = credential

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], details: Any
    ) -> Any:
        if details.method.startswith(_HEALTH):
            return await continuation(details)
        metadata = details.invocation_metadata or ()
        if reason := mismatch("the main server", "the caller", dict(metadata).get(RELEASE_KEY)):
            return _refuse(grpc.StatusCode.FAILED_PRECONDITION, reason)
        if details.method == _EXCHANGE:
            # Parsing can multiply a message's size, so the servicer gets bytes and measures them first.
            return (await continuation(details))._replace(request_deserializer=None)
        if not presents(metadata, self._credential):
            return _refuse(grpc.StatusCode.PERMISSION_DENIED, "control calls need the ServerApp's credential")
        return await continuation(details)


def _refuse(code: grpc.StatusCode, reason: str) -> Any:
    async def abort(_requests: Any, context: grpc.aio.ServicerContext) -> None:
        log.warning("call refused", extra={"fields": {"peer": context.peer(), "reason": reason}})
        await context.abort(code, reason)

    return grpc.stream_stream_rpc_method_handler(abort)
