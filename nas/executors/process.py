"""An executor in a child process. It is spawned afresh, so the user's script needs no `__main__` guard."""

import os
import pickle
import queue
import signal
import subprocess
import sys
from contextlib import suppress
from threading import Thread
from typing import IO

import cloudpickle

from nas.common.startup import collect_garbage_less_often
from nas.executors.base import Executor, Lost, Message, Task, TaskRunner

# Ctrl-C reaches every process of the group. The child ignores it, so that the parent can stop it in good order.
_ENTRY = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[1:]; "
    "from nas.executors.process import serve; serve()"
)


class ProcessExecutor(Executor):
    def __init__(self, hang_timeout: float) -> None:
        super().__init__(hang_timeout)
        command = [sys.executable, "-P", "-c", _ENTRY, *map(str, sys.path)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        Thread(target=self._write_tasks, args=[self._process.stdin], daemon=True).start()
        Thread(target=self._read_messages, args=[self._process.stdout], daemon=True).start()

    def _send(self, task: Task) -> None:
        self._outbox.put(cloudpickle.dumps(task))

    def _write_tasks(self, pipe: IO[bytes]) -> None:
        """In a thread, since a hung child would never empty the pipe."""
        with suppress(OSError), pipe:
            while task := self._outbox.get():
                pickle.dump(task, pipe)
                pipe.flush()

    def _read_messages(self, pipe: IO[bytes]) -> None:
        with pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._inbox.put(pickle.load(pipe))
        code = self._process.wait()
        ending = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        self._inbox.put(Lost(f"its process {ending}", interrupted=-code in (signal.SIGTERM, signal.SIGINT)))

    def kill(self) -> None:
        self._process.kill()
        self._outbox.put(b"")
        with suppress(subprocess.TimeoutExpired):  # a process stuck inside a driver cannot be reaped
            self._process.wait(10)


def serve() -> None:
    collect_garbage_less_often()
    # Private copies of both pipes, so that nothing which a library prints or reads can get into them.
    task_pipe, message_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read_tasks() -> None:
        try:
            while True:
                tasks.put(pickle.load(task_pipe))
        finally:
            os._exit(0)  # the pipe has closed, so the parent is gone

    def send(message: Message) -> None:
        message_pipe.write(pickle.dumps(message))
        message_pipe.flush()

    Thread(target=read_tasks, daemon=True).start()
    runner = TaskRunner(send)
    while True:
        runner.run(lambda: pickle.loads(tasks.get())())
