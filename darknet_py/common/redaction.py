"""Keep the secrets in an address out of messages and results. When in doubt, more is hidden."""

import re

HIDDEN = "***"
# pathlib turns the '//' of an address into '/'.
SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{1,30}:/{1,2}")
IN_A_MESSAGE = re.compile(rf"\b{SCHEME.pattern}\S+?(?=[:;,'\")]*(?:\s|$))")
# A password may hold any sign, so after a ':' the login reaches to the last '@'.
LOGIN = re.compile(r"(?s)(?:[^/]*:.*|[^/]*)@")
WITHOUT_SCHEME = re.compile(r"(?s)[^/\\:@]+:[^/\\].*@|[^?]*\?.*=")


def is_address(text: str) -> bool:
    return "://" in text


def redact(text: str) -> str:
    """An address less its user, password and every value. A plain path is unchanged."""
    scheme = SCHEME.search(text)
    if not scheme and not WITHOUT_SCHEME.match(text):
        return text
    start, rest = (text[: scheme.end()], text[scheme.end() :]) if scheme else ("", text)
    if login := LOGIN.match(rest):
        if re.search(r"(?s)[?/].*=", login[0]):  # the '@' may be inside a value
            return start + HIDDEN
        start, rest = f"{start}{HIDDEN}@", rest[login.end() :]
    place, mark, query = re.split(r"(?s)([?#]|\Z)", rest, maxsplit=1)
    place = re.sub(r"(?s)=.*", f"={HIDDEN}", place)  # some cameras take options in the path
    return start + place + mark + "&".join(map(_without_value, query.split("&") if query else ()))


def _without_value(option: str) -> str:
    """A lone word may be a token, and so may one that ends in base64's '='."""
    key, _, value = option.partition("=")
    return f"{key}={HIDDEN}" if value.strip("=") else HIDDEN


def scrub(message: str) -> str:
    """A message with every address in it redacted."""
    return IN_A_MESSAGE.sub(lambda match: redact(match[0]), message)
