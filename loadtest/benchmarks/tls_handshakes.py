"""The gateway's peak memory as connections close before the TLS handshake.

A load balancer's TCP check does that. The baseline is aiohttp's own server, with the same garbage collector.
"""

import asyncio
import multiprocessing
import socket
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from loadtest.benchmarks.measuring import peak_mb_of, print_header, print_row
from loadtest.stack.certificate import write_self_signed
from loadtest.stack.process import LOOPBACK
from sublet.cli.shared.tls import tls_context
from sublet.runtime.process import collect_garbage_seldom

COUNTS = (1, 560, 10_000, 50_000)


def run_gateway(listener: socket.socket, certificate: Path, key: Path) -> None:
    # Import late, because importing the gateway resizes asyncio's TLS buffers, which would alter the
    # baseline.
    from sublet.adapters.bus.memory import MemoryBus
    from sublet.runtime.topics import Topics, ensure_topics
    from sublet.servers.gateway.authentication import require_loopback_host
    from sublet.servers.gateway.ledger_client import LedgerClient
    from sublet.servers.gateway.server import serve

    async def run() -> None:
        ledger = LedgerClient(bus := MemoryBus(), await ensure_topics(bus, Topics()))
        await serve(ledger, require_loopback_host, listener, tls_context(certificate, key))

    collect_garbage_seldom()
    asyncio.run(run())


def run_baseline(listener: socket.socket, certificate: Path, key: Path) -> None:
    from aiohttp import web

    collect_garbage_seldom()
    web.run_app(web.Application(), sock=listener, ssl_context=tls_context(certificate, key), print=None)


def hang_up(port: int) -> None:
    """Connect and close at once. Return when the server has closed its side too."""
    with socket.create_connection((LOOPBACK, port), timeout=60) as connection:
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(1024):
            pass


@click.command(help=__doc__)
def main() -> None:
    print_header("Peak memory after", *(f"{count:,}" for count in COUNTS))
    for title, run in {"The gateway": run_gateway, "aiohttp's own server": run_baseline}.items():
        with TemporaryDirectory() as folder, socket.create_server((LOOPBACK, 0)) as listener:
            write_self_signed(certificate := Path(folder, "tls.crt"), key := Path(folder, "tls.key"))
            server = multiprocessing.get_context("spawn").Process(
                target=run, args=(listener, certificate, key)
            )
            server.start()
            peaks = []
            try:
                for count in range(1, COUNTS[-1] + 1):
                    hang_up(listener.getsockname()[1])
                    if count in COUNTS:
                        peaks.append(f"{peak_mb_of(server.pid):.0f} MB")
            finally:
                server.kill()
                server.join()
        print_row(title, *peaks)


if __name__ == "__main__":
    main()
