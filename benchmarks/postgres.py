"""A throwaway PostgreSQL server on loopback, for the benchmarks and the tests."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def programs():
    """The folder of the server's programs, which Debian keeps off the PATH. None if there is none."""
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    return found and Path(found).parent


class Postgres:
    def __enter__(self):
        if not programs():
            raise SystemExit("This needs PostgreSQL's server programs, such as Debian's package postgresql")
        self._folder = Path(tempfile.mkdtemp(prefix="stepnas-postgres-"))
        self._user = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None  # it refuses to run as root
        self.password = secrets.token_hex(8)
        (self._folder / "password").write_text(self.password)
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        self._run("initdb", "--no-sync", "--username=nas", "--auth=scram-sha-256", "--pwfile=password")
        self.start()
        self.url = f"postgresql://nas:{self.password}@127.0.0.1:{self._port}/postgres"
        return self

    def start(self):
        settings = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={settings}")

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def _run(self, program, *words):
        command = [programs() / program, "--pgdata=data", *words]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)
