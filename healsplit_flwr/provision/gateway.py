"""The coordinator's only open port.

A SuperLink serves its Fleet API, which authenticates nodes, on the same port as its Control API, which runs
anybody's code. So the SuperLink stays on loopback, and this proxy passes on Fleet calls alone.
"""

import re
import ssl

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from healsplit_flwr.config.hosts import CoordinatorFile, split_port
from healsplit_flwr.errors import HealSplitError

MAX_REQUEST_BYTES = 16 * 2**20
"""Flower cuts arrays into pieces of 5 MiB."""
_CALL = re.compile(r"[a-z]+(-[a-z]+)*")
_NOT_PASSED_ON = re.compile(
    r"host|connection|keep-alive|upgrade|te|expect|date|server|(content|transfer|accept)-encoding"
    r"|content-length|(x-)?forwarded.*"
)


def build_gateway(superlink: httpx.AsyncClient) -> Starlette:
    async def forward(request: Request) -> Response:
        if not _CALL.fullmatch(call := request.path_params["call"]):
            return PlainTextResponse("Not Found", 404)
        body = bytearray()
        try:
            async for part in request.stream():
                body += part
                if len(body) > MAX_REQUEST_BYTES:
                    return PlainTextResponse(f"A request holds at most {MAX_REQUEST_BYTES} bytes.", 413)
            answer = await superlink.post(
                f"/v1/fleet/{call}", content=bytes(body), headers=_end_to_end(request.headers.raw)
            )
        except ClientDisconnect:
            return Response(status_code=400)
        except httpx.TransportError:
            return PlainTextResponse("The SuperLink is down.", 503)  # A SuperNode retries on this status.
        response = Response(answer.content, answer.status_code)
        response.raw_headers += _end_to_end(answer.headers.raw)
        return response

    app = Starlette(routes=[Route("/v1/fleet/{call}", forward, methods=["POST"])])
    app.router.redirect_slashes = False
    return app


def serve_gateway(coordinator: CoordinatorFile) -> None:
    if coordinator.authority is None:
        raise HealSplitError("The gateway needs TLS: set authority, certificate and key.")
    superlink = httpx.AsyncClient(
        base_url=f"https://{coordinator.superlink}",
        verify=ssl.create_default_context(cafile=coordinator.authority),
        timeout=60,
        trust_env=False,
        # Below the 5 seconds after which the SuperLink closes an idle connection.
        limits=httpx.Limits(keepalive_expiry=2),
    )
    host, port = split_port(coordinator.listen)
    uvicorn.run(
        build_gateway(superlink),
        host=host,
        port=port,
        ssl_certfile=coordinator.certificate,
        ssl_keyfile=coordinator.key,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=10,
    )


def _end_to_end(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    lowered = [(name.lower(), value) for name, value in headers]
    return [(name, value) for name, value in lowered if not _NOT_PASSED_ON.fullmatch(name.decode("latin-1"))]
