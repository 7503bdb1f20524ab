"""Where a round's time goes, from a run's metrics."""

import pandas as pd

from healsplit_flwr.runs.folder import METRICS, RunFolder

PARTS = ("client", "wire", "server", "Flower", "detection", "defense training", "replay", "aggregation")


def mean_round(run: RunFolder, *, skip: int = 0) -> dict[str, float]:
    """Seconds of an average round, without its evaluation, in all and by part. The parts add up."""
    rounds = pd.json_normalize(run.lines(METRICS)[skip:])
    optional = [f"seconds.{part}" for part in ("detection", "substitution", "replay")]
    mean = rounds.reindex(columns=rounds.columns.union(optional)).select_dtypes("number").fillna(0).mean()
    # Clients train side by side, so each second of the round holds as many of theirs as there are workers.
    client, waiting, server = (
        mean[f"work.{part}"] / rounds["work.workers"].max() for part in ("client", "waiting", "server")
    )
    total, training = mean["seconds.total"] - mean["seconds.evaluation"], mean["seconds.training"]
    healing = mean[optional].tolist()
    parts = [client, waiting - server, server, training - client - waiting, *healing]
    parts.append(total - sum(parts))
    return {"round": total, "samples": mean["samples"], "bytes": mean["bytes"]} | dict(
        zip(PARTS, parts, strict=True)
    )
