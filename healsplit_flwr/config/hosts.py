"""The file that each host of a deployment keeps for itself. docs/deployment.md describes each key."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from healsplit_flwr.config.base import Group, Options
from healsplit_flwr.config.server import Limits
from healsplit_flwr.config.sources import parse, read_toml
from healsplit_flwr.errors import HealSplitError

FORMAT = 1
COORDINATOR_VARIABLE = "HEALSPLIT_COORDINATOR"
"""Names the coordinator's file in the SuperLink's environment. Without it, a run is a simulation."""
SITE_KEY = "site"
"""Names a site's file in its SuperNode's node config."""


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
    def read(cls, path: Path) -> Self:
        values = read_toml(path)
        if values.get("format", FORMAT) != FORMAT:
            raise HealSplitError(f"{path} has format {values['format']}; this release reads format {FORMAT}.")
        try:
            host = parse(cls, values)
        except HealSplitError as error:
            raise HealSplitError(f"{path}: {error}") from None
        folder = path.resolve().parent
        paths = {name: folder / value.expanduser() for name, value in host if isinstance(value, Path)}
        for name, target in paths.items():
            if not target.exists():
                raise HealSplitError(
                    f"{path}: {name.replace('_', '-')} names {target}, which does not exist."
                )
        return host.model_copy(update=paths)


class MainServerFile(HostFile):
    listen: str = "127.0.0.1:9500"
    allow_plaintext: bool = False
    credential_file: Path
    seed_file: Path
    threads: int = Field(default=1, ge=1)
    limits: Limits = Limits()


class CoordinatorFile(HostFile):
    superlink: str
    main_server: str
    credential_file: Path
    sites_dir: Path
    """Holds `<site>.pub`, the public key of each site's SuperNode."""
    join_seconds: float = Field(default=120.0, gt=0)


class SiteFile(HostFile):
    """What a site decides alone. In particular it attacks only if its own file says so."""

    name: str
    main_server: str
    dataset: str = ""
    data_dir: Path | None = None
    partition_id: int = Field(default=0, ge=0)
    num_partitions: int = Field(default=1, ge=1)
    attack: str = "none"
    attack_options: Options = Field(default_factory=dict)


def read_secret(path: Path) -> str:
    if len(secret := path.read_text().strip()) < 16:
        raise HealSplitError(f"{path} must hold a secret of at least 16 characters.")
    return secret
