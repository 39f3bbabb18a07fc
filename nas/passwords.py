"""Keeping a database's password out of whatever is printed or stored."""

import re


def hide_passwords(text: str) -> str:
    """Greedy, because people leave @, & and / in their passwords unescaped."""
    text = re.sub(r"(postgres[\w+]*:/+[^:/]*:).*@", r"\1***@", text, flags=re.IGNORECASE)
    return re.sub(r"(password\s*=).*", r"\1***", text, flags=re.IGNORECASE)
