"""Checking the names and addresses that go into certificates, file names and scripts."""

import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from healsplit_flwr.errors import HealSplitError

_SITE = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_WITH_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]]*:[^\]]*)\]|(?P<name>[^:]*))(?::(?P<port>[0-9]{1,5}))?")
_LONGEST_HOST = 253

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True)
class Address:
    host: str | IpAddress
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int) -> "Address":
        """Read a host name or an IP address, with or without a port."""
        match = _WITH_PORT.fullmatch(text)
        name = (match["ipv6"] or match["name"]) if match else text
        port = int(match["port"]) if match and match["port"] else default_port
        if (host := _host(name)) is None or not 1 <= port <= 65535:
            raise HealSplitError(
                f"{text!r} is not an address that other hosts can reach. Give a host name in ASCII or an IP "
                "address, with a port if you like: main.example.org, 192.0.2.7:9500 or [2001:db8::7]:9500."
            )
        return cls(host, port)

    @property
    def listen(self) -> str:
        """Where a server with this address listens. Behind NAT or in a container its own address differs."""
        if self.host == "localhost":
            return f"127.0.0.1:{self.port}"
        if not isinstance(self.host, str) and self.host.is_loopback:
            return str(self)
        return f"{'[::]' if isinstance(self.host, ipaddress.IPv6Address) else '0.0.0.0'}:{self.port}"

    def __str__(self) -> str:
        host = f"[{self.host}]" if isinstance(self.host, ipaddress.IPv6Address) else self.host
        return f"{host}:{self.port}"


def _host(name: str) -> str | IpAddress | None:
    with suppress(ValueError):
        address = ipaddress.ip_address(name)
        return None if address.is_unspecified or address.is_multicast or "%" in name else address
    labels = name.lower().split(".")
    # A last label of digits is a mistyped IP address.
    valid = name.isascii() and all(map(_LABEL.fullmatch, labels)) and not labels[-1].isdigit()
    return name.lower() if valid and len(name) <= _LONGEST_HOST else None


def check_sites(names: Sequence[str]) -> None:
    for name in names:
        if not _SITE.fullmatch(name):
            raise HealSplitError(
                f"{name!r} cannot name a site. Use up to 63 lower-case ASCII letters, digits, - and _, "
                "starting with a letter or digit."
            )
        if names.count(name) > 1:
            raise HealSplitError(f"The site {name!r} is named twice.")
