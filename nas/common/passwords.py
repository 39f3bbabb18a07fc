"""Keeping a database's password out of whatever is printed or stored."""

import os
import re
import sys
from urllib.parse import unquote


def hide_passwords(text: str) -> str:
    """Greedy, because people leave @, & and / in their passwords unescaped."""
    text = re.sub(r"(postgres[\w+]*:/+[^:/]*:).*@", r"\1***@", text, flags=re.IGNORECASE)
    return re.sub(r"(password\s*=).*", r"\1***", text, flags=re.IGNORECASE)


def restart_without_password(storage: str) -> None:
    """Run this command again, with the password of the `storage` URL moved to PGPASSWORD. Returns if it has none.

    Any user of the machine can read a process's arguments, and Ray publishes them to the whole cluster.
    """
    found = re.search(r"://[^:/@]*(:([^/?@]*))@", storage) or re.search(r"[?&](password=([^&]*)&?)", storage)
    if found and storage in " ".join(sys.orig_argv):
        without = storage[: found.start(1)] + storage[found.end(1) :]
        words = [word.replace(storage, without.rstrip("?&")) for word in sys.orig_argv[1:]]
        os.execve(sys.executable, [sys.executable, *words], {**os.environ, "PGPASSWORD": unquote(found[2])})
