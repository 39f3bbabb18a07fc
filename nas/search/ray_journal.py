"""The run folder's journal, for workers on machines that cannot see the folder."""

from pathlib import Path
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from nas.errors import import_extra
from nas.hosts.ray import beside_us
from nas.search.storage import file_journal

Logs = list[dict[str, Any]]


class _Keeper:
    def __init__(self, folder: Path) -> None:
        self._journal = file_journal(folder)

    def read(self, start: int) -> Logs:
        return list(self._journal.read_logs(start))

    def append(self, logs: Logs) -> None:
        self._journal.append_logs(logs)


class RayJournal(BaseJournalBackend):
    def __init__(self, folder: Path) -> None:
        self._keeper = beside_us(_Keeper, folder.resolve())

    def read_logs(self, log_number_from: int) -> Logs:
        return import_extra("ray", "ray").get(self._keeper.read.remote(log_number_from))

    def append_logs(self, logs: Logs) -> None:
        import_extra("ray", "ray").get(self._keeper.append.remote(logs))
