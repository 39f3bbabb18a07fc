"""Commands that we print for the user to copy."""

import os
import shlex
import subprocess
from pathlib import Path


def command(*words: object) -> str:
    """A line that can be pasted into this system's shell."""
    quote = subprocess.list2cmdline if os.name == "nt" else shlex.join
    # A path that starts with a dash would be read as a flag.
    return quote(
        ["nas", *(f".{os.sep}{w}" if isinstance(w, Path) and str(w).startswith("-") else str(w) for w in words)]
    )
