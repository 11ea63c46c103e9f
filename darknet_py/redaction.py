"""Keep the secrets in an address out of messages and results."""

import re


def redact(text: str) -> str:
    """A URL without its secrets: the password, and the values that cameras take as options."""
    if "://" not in text:
        return text
    text = re.sub(r"(?s)(://[^:/@]*:).*@", r"\1***@", text)
    text = re.sub(r"://[^:/@]*@", "://***@", text)  # a lone user name is often a token
    secret = r"pas|pwd|pw=|psw|token|key|secret|auth|sig|cred"
    return re.sub(rf"(?i)((?=(?:{secret}))[\w-]*=)[^&;]*", r"\1***", text)
