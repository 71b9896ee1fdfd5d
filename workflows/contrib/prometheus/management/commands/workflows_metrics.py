from argparse import ArgumentParser
from collections.abc import Iterable
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections
from prometheus_client import Metric, start_http_server

from workflows.contrib.prometheus.gauges import StoredState, everything


class _OnItsOwnThread(StoredState):
    def collect(self) -> Iterable[Metric]:
        try:
            return super().collect()
        finally:
            connections.close_all()


class Command(BaseCommand):
    help = "Serves Prometheus metrics beside a cluster, on a machine that has no web server."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--address", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=9464)

    def handle(self, *args: Any, address: str, port: int, **options: Any) -> None:
        try:
            _server, thread = start_http_server(port, address, everything(_OnItsOwnThread()))
        except (OSError, OverflowError, ValueError) as error:
            raise CommandError(f"Metrics cannot be served at {address}:{port}: {error}") from None
        self.stdout.write(f"Serving metrics at {address}:{port}.")
        thread.join()
