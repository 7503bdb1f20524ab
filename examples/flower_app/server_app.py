"""The strategy starts a main server, and logs its verdicts after each round."""

from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from task import CLIENTS, halves, load_part

from healsplit_flwr.flower import HealSplitStrategy

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    strategy = HealSplitStrategy(halves, input_shape=(1, 8, 8), classes=10, min_available_nodes=CLIENTS)
    images, labels = load_part(CLIENTS)

    def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord:
        answers = strategy.model(arrays)(images).argmax(1)
        return MetricRecord({"accuracy": (answers == labels).float().mean().item()})

    rounds = int(context.run_config["rounds"])
    result = strategy.start(grid, num_rounds=rounds, evaluate_fn=evaluate)
    print(f"Final accuracy: {result.evaluate_metrics_serverapp[rounds]['accuracy']:.1%}")
