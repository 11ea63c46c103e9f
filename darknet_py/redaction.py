"""Keep the secrets in an address out of messages and results."""

import re

# The user, the password and what cameras take as options. When in doubt, more is hidden.
LOGIN = re.compile(r"(?s)(://)(?:[^/]*:.*|[^/]*)@|^()[^/\\:@]+:[^/\\].*@")
OPTION = re.compile(r"(?i)((?:(?:pas|pwd|psw|token|key|secret|auth|sig|cred)[\w-]*|\bpw?)=)[^&;]*")


def redact(text: str) -> str:
    """An address, with or without its scheme, less its secrets. A plain path is unchanged."""
    text = LOGIN.sub(lambda match: f"{match[1] or ''}***@", text)
    return OPTION.sub(r"\1***", text) if "://" in text else text
