"""Whose code answers a message at a site: the installed release's, or an app that the owner approved."""

import hashlib
import tempfile
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.cli.install import install_from_fab
from flwr.clientapp.client_app import LoadClientAppError
from flwr.common.config import get_fab_config
from flwr.supercore.object_ref import load_app

from healsplit_flwr.config.hosts import SITE_KEY
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.site.gate import opened
from healsplit_flwr.site.jobs import job_for
from healsplit_flwr.site.policy import Objection, adding
from healsplit_flwr.support.atomic import write_atomically

REFUSED = "refused-app.zip"
_PUBLISHER = "healsplit"
_OURS = ("healsplit_flwr.runtime.client_app:app", "client_app.app:app")
"""How `healsplit run` and a checkout name the ClientApp. Only the name is read from their bundle."""
_EMPTY = "healsplit_flwr.simulation.benchmark.bare:client"
"""The benchmark's, whose replies are empty."""


def answer(message: Message, context: Context, bundle: bytes) -> RecordDict:
    with opened(str(context.node_config[SITE_KEY]), run=str(context.run_id)) as gate:
        assert gate.site and gate.file
        described = get_fab_config(bundle)["tool"]["flwr"]["app"]
        reference = described["components"]["clientapp"]
        if (digest := hashlib.sha256(bundle).hexdigest()) in gate.site.allow.apps:
            # A new folder each time: Flower's own is named by a few digits of the hash, and is reused.
            with tempfile.TemporaryDirectory() as folder:
                gate.app = install_from_fab(bundle, Path(folder), skip_prompt=True)
                share = {"partition-id": gate.site.partition_id, "num-partitions": gate.site.num_partitions}
                context.node_config = {**share, **context.node_config}  # Where Flower's apps look for it.
                reply = load_app(reference, LoadClientAppError, gate.app)(message, context)
            if reply.has_error():
                raise HealSplitError(reply.error.reason or "The app has failed.")
            return gate.reply(reply.content)
        if described["publisher"] != _PUBLISHER or reference not in (*_OURS, _EMPTY):
            write_atomically(gate.file.with_name(REFUSED), bundle)  # For the owner to read.
            gate.refuse(Objection(f"to run the app {digest}", adding("apps", gate.site.allow.apps, digest)))
        return gate.reply(RecordDict() if reference == _EMPTY else job_for(message)(message.content, gate))
