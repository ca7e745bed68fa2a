"""A real PostgreSQL on loopback, with a password."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psycopg

PASSWORD = "hunter@/%-9f3b7c"
# PostgreSQL refuses to run as root.
_OWNER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def programs():
    """The folder of conda-forge's or Debian's server, or None."""
    on_path = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return next((Path(found).resolve().parent for found in (on_path, *debian) if found), None)


class Postgres:
    def __init__(self, *, fsync=False):
        """A kill loses nothing that was written, synced or not, and recovery is much quicker."""
        self._fsync = f"--fsync={'on' if fsync else 'off'}"

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ledger-"))
        (self.folder / "password").write_text(PASSWORD)
        if _OWNER:
            os.chown(self.folder, _OWNER["user"], _OWNER["group"])
        options = "--no-sync", "-U", "covert", "-A", "scram-sha-256", "--pwfile", "password"
        initdb = [programs() / "initdb", "-D", "data", "-E", "UTF8", "--no-locale", *options]
        subprocess.run(initdb, cwd=self.folder, check=True, capture_output=True, **_OWNER)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.start()
        return self

    def __exit__(self, *error):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://covert:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"ledger_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        options = "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", self._fsync
        self.process, deadline = None, time.monotonic() + 120
        while time.monotonic() < deadline:
            if self.process is None or self.process.poll() is not None:  # old backends may linger
                with (self.folder / "log").open("a") as log:
                    command = [programs() / "postgres", *options]
                    self.process = subprocess.Popen(command, cwd=self.folder, stderr=log, **_OWNER)
            with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
                return
            time.sleep(0.1)
        raise AssertionError((self.folder / "log").read_text())

    def send(self, number):
        """To the server and all its backends, each of which leads a process group of its own."""
        listed = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True)
        for pid in (self.process.pid, *map(int, listed.stdout.split())):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill(self):
        self.send(signal.SIGKILL)
        self.process.wait()
