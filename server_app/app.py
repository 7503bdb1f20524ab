"""The ServerApp."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from healsplit_flwr.experiment.entry import serve_app

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    serve_app(grid, context.run_config)
