"""The long-running processes."""

from typing import Annotated

import typer

from hushtrace.cli.api import load_settings
from hushtrace.cli.output import say

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 4318,
    grpc_port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="For OTLP over gRPC; 0 is off. With port 4318, 4317 if it is free."
        ),
    ] = None,
) -> None:
    """Run the server: gateway and API."""
    from hushtrace import server

    settings = load_settings()
    store = "ClickHouse" if settings.clickhouse else settings.data
    server.serve(
        settings,
        host,
        port,
        ready=lambda url: say(f"Hushtrace is at {url}, with its data in {store}"),
        grpc_port=grpc_port,
    )


@app.command()
def worker(
    host: Annotated[str, typer.Option(help="The address for /metrics and /healthz.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default, the first free one from 9464.")
    ] = None,
) -> None:
    """Run a worker that moves events from Kafka into ClickHouse."""
    from hushtrace.processors.worker import main

    main(load_settings(), host, port)
