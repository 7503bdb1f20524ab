"""The file that each host of a deployment keeps for itself. docs/deployment.md describes each key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_ssh_public_key
from pydantic import AfterValidator, Field, model_validator

from healsplit_flwr.config.base import LONGEST_SECONDS, Group, Options
from healsplit_flwr.config.groups import Columns
from healsplit_flwr.config.privacy import Allowance
from healsplit_flwr.config.renames import Renames
from healsplit_flwr.config.server import Limits
from healsplit_flwr.config.sources import parse, read_toml
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.paths import user_path

FORMAT = 1
COORDINATOR_VARIABLE = "HEALSPLIT_COORDINATOR"
"""Names the coordinator's file in the SuperLink's environment. Without it, a run is a simulation."""
SITE_KEY = "site"
"""Names a site's file in its SuperNode's node config."""


def split_port(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([^\]\s]+)\]|([^:/\s]+)):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise ValueError("expected host:port, with an IPv6 address in brackets")
    return match[1] or match[2], int(match[3])


def _with_port(address: str) -> str:
    split_port(address)
    return address


HostPort = Annotated[str, AfterValidator(_with_port)]


class HostFile(Group):
    """Paths in the file are relative to it."""

    format: int = FORMAT
    authority: Path | None = None
    certificate: Path | None = None
    key: Path | None = None

    @model_validator(mode="after")
    def _tls_is_whole(self) -> Self:
        if len({path is None for path in (self.authority, self.certificate, self.key)}) > 1:
            raise ValueError("TLS needs all of authority, certificate and key")
        return self

    @classmethod
    def _check_places(cls, values: dict[str, Any]) -> None:
        """A line at the end of a file falls into its last table, and some tables take any key."""
        for table, lines in values.items():
            for key, value in lines.items() if isinstance(lines, dict) else ():
                is_policy = key in ("allow", "privacy") and isinstance(value, dict)
                if is_policy or (key == "release" and value in get_args(Release)):
                    raise HealSplitError(
                        f"A line that begins with {key} stands below [{table}], where it has no effect. "
                        "Move it to the top of the file."
                    )

    @classmethod
    def read(cls, path: Path) -> Self:
        values = read_toml(path)
        if not isinstance(given := values.get("format", FORMAT), int | float):
            raise HealSplitError(f"In {path}, format must be a number without quotes: format = {FORMAT}.")
        if given != FORMAT:
            raise HealSplitError(f"{path} has format {given}; this release reads format {FORMAT}.")
        try:
            cls._check_places(values)
            host = parse(cls, values)
        except HealSplitError as error:
            raise HealSplitError(f"{path}: {error}") from None
        folder = path.resolve().parent
        paths = {
            name: user_path(folder / user_path(value)) for name, value in host if isinstance(value, Path)
        }
        for name, target in paths.items():
            if not target.exists():
                raise HealSplitError(
                    f"{path}: {name.replace('_', '-')} names {target}, which does not exist."
                )
        return host.model_copy(update=paths)


class MainServerFile(HostFile):
    listen: HostPort = "127.0.0.1:9500"
    allow_plaintext: bool = False
    credential_file: Path
    seed_file: Path
    threads: int = Field(default=1, ge=1, le=4096)
    limits: Limits = Limits()


class CoordinatorFile(HostFile):
    superlink: HostPort
    listen: HostPort = "127.0.0.1:9092"
    """The gateway's address."""
    main_server: HostPort
    credential_file: Path
    sites_dir: Path
    """Holds `<site>.pub`, the public key of each site's SuperNode."""
    join_seconds: float = Field(default=120.0, gt=0, le=LONGEST_SECONDS)


Release = Literal["sums", "smashed-data"]


class Allowed(Group):
    """What a site's owner allows. A list that is not given sets no limit, except on code and paths."""

    models: tuple[str, ...] | None = None
    cuts: tuple[str, ...] | None = None
    unfreeze: bool = False
    """Whether the coordinator may change the weights of a pretrained model among `models`."""
    columns: tuple[str, ...] | None = None
    samples: int | None = Field(default=None, ge=1)
    thumbnails: bool = False
    apps: tuple[Annotated[str, Field(pattern="^[0-9a-f]{64}$")], ...] = ()
    """The SHA-256 of each Flower app that may run here."""


class SiteFile(HostFile):
    """What a site decides alone. In particular it attacks only if its own file says so."""

    name: str
    main_server: HostPort
    release: Release = "sums"
    allow: Allowed = Allowed()
    privacy: Allowance = Allowance()
    dataset: str = ""
    data_dir: Path | None = None
    columns: Columns = Columns()
    labels: Renames = ()
    model_dir: Path | None = None
    """Where this site keeps a pretrained model, if not under the run's name for it."""
    corrections: Path | None = None
    partition_id: int = Field(default=0, ge=0)
    num_partitions: int = Field(default=1, ge=1)
    attack: str = "none"
    attack_options: Options = Field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        site = super().read(path)
        code, _, function = site.dataset.rpartition(":")
        located = f"{path.resolve().parent / user_path(code)}:{function}"
        return site.model_copy(update={"dataset": located}) if code.endswith(".py") else site

    @model_validator(mode="after")
    def _share_exists(self) -> Self:
        if self.partition_id >= self.num_partitions:
            raise ValueError("partition-id counts from 0, and must be below num-partitions")
        return self


class AuthorityFile(HostFile):
    """The addresses that go into the bundle of a site that joins later."""

    coordinator: HostPort
    main_server: HostPort


def read_secret(path: Path) -> str:
    try:
        secret = path.read_bytes().strip()
    except OSError as error:
        raise HealSplitError(f"Cannot read {path}: {error.strerror}.") from error
    if not re.fullmatch(rb"[ -~]{16,}", secret):
        raise HealSplitError(f"{path} must hold one line of at least 16 ASCII characters.")
    return secret.decode()


def read_sites(coordinator: CoordinatorFile, *, allow_none: bool = False) -> dict[bytes, str]:
    """Map each public key, as Flower reports it, to its site's name."""
    sites: dict[bytes, str] = {}
    for path in sorted(coordinator.sites_dir.glob("*.pub")):
        try:
            key = load_ssh_public_key(path.read_bytes())
        except (OSError, ValueError, UnsupportedAlgorithm) as error:
            raise HealSplitError(f"{path} is not an OpenSSH public key: {error}") from error
        if (pem := key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)) in sites:
            raise HealSplitError(f"The sites {sites[pem]} and {path.stem} have the same key.")
        sites[pem] = path.stem
    if not sites and not allow_none:
        raise HealSplitError(f"{coordinator.sites_dir} holds no site's public key.")
    return sites
