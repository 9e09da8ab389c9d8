"""A PostgreSQL on loopback, with passwords and TLS, and without a Unix socket."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.install import conda_prefix
from loadtest.stack.process import LOOPBACK, Server, ServerError, dying_with_parent, free_port

PACKAGES = ("postgresql>=16",)
SUPERUSER = "postgres"
PASSWORD = "the-superusers-password"
CERTIFIED_USER = "certified"
"""A user of this name, once it is created, needs a client certificate as well as its password."""

_NOBODY = 65534
# PostgreSQL refuses to run as root. It keeps one capability, because its programs and its data may be under
# directories that only root can enter. A change of user would also clear the signal for its parent's death.
_AS_NOBODY = (
    *("setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups", "--pdeathsig=keep"),
    *("--securebits=+no_setuid_fixup", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
)


class PostgresServer(NamedTuple):
    port: int
    certificate: Path
    """The server's own, which is also the authority for client certificates."""
    key: Path

    @property
    def url(self) -> str:
        return f"postgresql://{LOOPBACK}:{self.port}/postgres"


@contextmanager
def postgres(directory: Path, *, is_standby: bool = False) -> Iterator[PostgresServer]:
    programs, home = conda_prefix("postgres", PACKAGES) / "bin", directory / "postgres"
    home.mkdir()
    found = PostgresServer(free_port(), home / "server.crt", home / "server.key")
    write_self_signed(found.certificate, found.key)
    (home / "password").write_text(PASSWORD)
    (home / "hba.conf").write_text(
        f"hostssl all {CERTIFIED_USER} all scram-sha-256 clientcert=verify-ca\n"
        f"host all {CERTIFIED_USER} all reject\n"
        "host all all all scram-sha-256\n"
    )
    as_user = _AS_NOBODY if os.geteuid() == 0 else ()
    if as_user:
        for path in (home, *home.iterdir()):
            os.chown(path, _NOBODY, _NOBODY)

    data = home / "data"
    options = [
        f"--username={SUPERUSER}",
        f"--pwfile={home / 'password'}",
        "--no-sync",
        "--no-locale",
        "-EUTF8",
    ]
    initdb = dying_with_parent([*as_user, programs / "initdb", *options, data])
    if (made := subprocess.run(initdb, capture_output=True, text=True, check=False)).returncode:
        raise ServerError(f"PostgreSQL's initdb failed: {made.stderr}")

    if is_standby:
        (data / "standby.signal").touch()
    # A flag would outrank ALTER SYSTEM, with which a test turns TLS off.
    with (data / "postgresql.conf").open("a") as configuration:
        configuration.write("ssl = on\n")
    settings = {
        "listen_addresses": LOOPBACK,
        "port": found.port,
        "unix_socket_directories": "",
        "hba_file": home / "hba.conf",
        "ssl_cert_file": found.certificate,
        "ssl_key_file": found.key,
        "ssl_ca_file": found.certificate,
        "fsync": "off",
        "shared_buffers": "16MB",
        "dynamic_shared_memory_type": "mmap",
    }
    flags = [f"--{name}={value}" for name, value in settings.items()]
    with Server(
        "PostgreSQL",
        [*as_user, programs / "postgres", "-D", data, *flags],
        log=directory / "postgres.log",
        ready=lambda: "ready" in (data / "postmaster.pid").read_text().split(),
    ) as server:
        try:
            yield found
        finally:
            # Unlike SIGKILL, an immediate shutdown frees the server's shared memory.
            if server.running:
                os.kill(server.pid, signal.SIGQUIT)
            server.stop()
