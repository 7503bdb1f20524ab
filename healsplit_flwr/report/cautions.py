"""What the terminal and the report say of rounds that did not go as a user would assume."""

from collections.abc import Mapping
from typing import Any

from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.report.camps import describe_camps


def cautions(summary: Mapping[str, Any]) -> list[str]:
    texts = [describe_camps(summary)]
    if count := summary["rounds_undefended"]:
        texts.append(
            f"{count} of {summary['rounds']} rounds were averaged undefended: the defense needs "
            f"{MIN_CLIENTS} clients to finish. To refuse such rounds, set min-clients to {MIN_CLIENTS}."
        )
    if count := summary["rounds_discarded"]:
        texts.append(f"{count} rounds trained nothing, because their average was unusable.")
    return [text for text in texts if text]
