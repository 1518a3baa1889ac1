"""The long-running processes."""

from contextlib import suppress
from typing import Annotated

import typer

from hushtrace.cli.api import Api, Failure, load_settings
from hushtrace.cli.options import Json
from hushtrace.cli.output import emit, say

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
    """Run the server: gateway, API and web pages."""
    from hushtrace import server

    settings = load_settings()
    store = "ClickHouse" if settings.clickhouse else settings.data

    def ready(url: str) -> None:
        say(f"Hushtrace is at {url}, with its data in {store}")
        # What a shared server prints ends up in logs that others read.
        if host in ("127.0.0.1", "::1", "localhost"):
            # A stop or a store outage at this moment costs the link, not the server.
            with suppress(Failure):
                link = Api(url, load_settings().secret("token")).sign_in_link()
                say(f"This link signs you in, once: {link}")

    server.serve(settings, host, port, ready, grpc_port)


@app.command("open")
def open_pages(json: Json = False) -> None:
    """Print a link that signs a browser in, once, with the rights of your token."""
    emit({"url": Api.configured().sign_in_link()}, json, lambda link: say(link["url"]))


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
