"""What the gateway lets through, with a recorder in the SuperLink's place."""

import asyncio

import httpx
import pytest

from healsplit_flwr.provision.gateway import MAX_REQUEST_BYTES, build_gateway


def call(path, *, method="POST", down=False, **options):
    """Return the gateway's answer, and the requests that it passed on."""
    passed = []

    def superlink(request):
        if down:
            raise httpx.ConnectError("refused")
        passed.append(request)
        return httpx.Response(418, content=b"answer", headers={"flwr-reply": "yes"})

    async def send():
        behind = httpx.AsyncClient(transport=httpx.MockTransport(superlink), base_url="https://superlink")
        transport = httpx.ASGITransport(build_gateway(behind))
        async with behind, httpx.AsyncClient(transport=transport, base_url="https://gateway") as site:
            return await site.request(method, path, **options)

    return asyncio.run(send()), passed


def test_a_nodes_call_passes_both_ways_but_cannot_choose_its_origin():
    headers = {"flwr-signature": "signed", "x-forwarded-for": "192.0.2.1"}
    answer, (request,) = call("/v1/fleet/pull-messages?x=1", content=b"body", headers=headers)
    assert (str(request.url), request.content) == ("https://superlink/v1/fleet/pull-messages", b"body")
    assert request.headers["flwr-signature"] == "signed" and "x-forwarded-for" not in request.headers
    assert (answer.status_code, answer.content, answer.headers["flwr-reply"]) == (418, b"answer", "yes")


@pytest.mark.parametrize(
    "path",
    [
        "/v1/control/start-run",
        "/v1/fleet/%2e%2e",
        "/v1/fleet/..%2fcontrol%2fstart-run",
        "/v1/fleet/a%3fb",
        "/",
    ],
)
def test_no_other_path_passes(path):
    answer, passed = call(path)
    assert answer.status_code == 404 and not passed


def test_no_other_method_passes():
    answer, passed = call("/v1/fleet/pull-messages", method="GET")
    assert answer.status_code == 405 and not passed


def test_a_request_that_never_ends_is_cut():
    async def endless():
        for _ in range(MAX_REQUEST_BYTES // 2**20 + 1):
            yield bytes(2**20)
        pytest.fail("the gateway read past its limit")

    answer, passed = call("/v1/fleet/push-object", content=endless())
    assert answer.status_code == 413 and not passed


def test_a_dead_superlink_gives_the_status_on_which_nodes_retry():
    assert call("/v1/fleet/pull-messages", down=True)[0].status_code == 503
