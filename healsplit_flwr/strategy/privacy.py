"""Flower's differential-privacy wrappers: what they need if their promise about the model is to hold."""

from flwr.serverapp.strategy import (
    DifferentialPrivacyClientSideAdaptiveClipping,
    DifferentialPrivacyClientSideFixedClipping,
    DifferentialPrivacyServerSideAdaptiveClipping,
    DifferentialPrivacyServerSideFixedClipping,
    Strategy,
)

_CLIENT_SIDE = DifferentialPrivacyClientSideAdaptiveClipping, DifferentialPrivacyClientSideFixedClipping
_SERVER_SIDE = DifferentialPrivacyServerSideAdaptiveClipping, DifferentialPrivacyServerSideFixedClipping
NO_CLIENT_CLIPPING = (
    "it leaves clipping to the clients, and a client holds only half of its update. Use Flower's "
    "DifferentialPrivacyServerSideFixedClipping or DifferentialPrivacyServerSideAdaptiveClipping"
)


def noise_is_for(strategy: Strategy) -> int:
    """The number of clients that a wrapper scales its noise to, or 0 for any other strategy."""
    return strategy.num_sampled_clients if isinstance(strategy, _SERVER_SIDE) else 0


def broken_promise(strategy: Strategy, *, sampled: int, joint: bool) -> str | None:
    if isinstance(strategy, _CLIENT_SIDE):
        return NO_CLIENT_CLIPPING
    if not (assumed := noise_is_for(strategy)):
        return None
    if assumed != sampled:
        return (
            f"its noise is scaled to {assumed} clients, and a round has {sampled}. Change num_sampled_clients"
        )
    if not joint:
        return "it would release each half on its own, at twice the cost in privacy. Set aggregation to joint"
    if getattr(strategy, "accountant", None) is not None:
        return "its accountant would forget the budget whenever a round is repeated or resumed. Leave it out"
    return None
