"""One PostgreSQL connection, which reconnects after a server restart."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from nas.common.errors import UserError, import_extra, require
from nas.common.heartbeat import heartbeat
from nas.common.progress import duration, log

_FORM = "postgresql://USER@HOST/DATABASE"
_PASSWORD_ADVICE = "Percent-encode any of @ / ? # % & or a space in the password, or put it in PGPASSWORD or ~/.pgpass"
_LOCK = 0x73746E73
# Without these, a connection to a machine that has vanished would wait for hours.
_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 20, "keepalives_interval": 5, "tcp_user_timeout": 60_000}


def connection_settings(url: str) -> dict[str, Any]:
    """No message repeats the URL: libpq would quote a misread password as a host or a port."""
    psycopg = import_extra("psycopg", "postgres")
    found = re.fullmatch(r"postgres(?:ql)?(?:\+\w+)?://(.*)", url.strip(), re.IGNORECASE)
    if not found:
        raise UserError(f"--storage must be {_FORM}. Leave it out to keep the study in the run folder")
    require(not re.search(r"[@/?].*@", found[1]), f"--storage has an @ in an unexpected place. {_PASSWORD_ADVICE}")
    # Copy PGPASSWORD into the settings, because Ray's workers do not inherit our environment.
    password = {"password": os.environ["PGPASSWORD"]} if "PGPASSWORD" in os.environ else {}
    try:
        return _TIMEOUTS | password | psycopg.conninfo.conninfo_to_dict(f"postgresql://{found[1]}")
    except (psycopg.Error, UnicodeError):
        raise UserError(f"--storage is not a valid {_FORM}. {_PASSWORD_ADVICE}") from None


@dataclass
class Database:
    settings: dict[str, Any] = field(repr=False)
    retry_seconds: float = 0.0  # seconds for which an outage is waited out
    _connection: Any = field(default=None, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Database, (self.settings, self.retry_seconds)

    def run(self, statement: str, *values: object) -> list[Any]:
        """The statement may be retried after an outage, so it must be idempotent."""
        psycopg, deadline = import_extra("psycopg", "postgres"), None
        while True:
            try:
                self._connection = self._connection or psycopg.connect(**self.settings, autocommit=True)
                cursor = self._connection.execute(statement, values or None)
                return cursor.fetchall() if cursor.description else []
            except psycopg.Error as error:
                cause = " ".join(str(error).split())[:300]
                now = time.perf_counter()
                if not isinstance(error, psycopg.OperationalError) or now >= (deadline or now + self.retry_seconds):
                    raise UserError(f"--storage: {cause}") from None
            if deadline is None:
                deadline = now + self.retry_seconds
                log.warning("the database does not answer (%s). Trying for %s", cause, duration(self.retry_seconds))
            self.close()
            heartbeat()
            time.sleep(0.5)

    @contextmanager
    def advisory_lock(self) -> Iterator[None]:
        """A lock across all machines. The server releases it when the connection closes, so it cannot go stale."""
        self.run("SELECT pg_advisory_lock(%s)", _LOCK)
        try:
            yield
        finally:
            self.close()

    def close(self) -> None:
        with suppress(AttributeError):
            self._connection.close()
        self._connection = None
