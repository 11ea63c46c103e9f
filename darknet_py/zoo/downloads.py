"""Fetch a file from the first mirror that has it, and trust it only by its checksum."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from darknet_py.common.errors import DarknetError, first_line
from darknet_py.common.files import home, reading, replacing
from darknet_py.common.installs import needs_full
from darknet_py.common.progress import Task
from darknet_py.common.redaction import redact
from darknet_py.common.version import __version__

TIMEOUT_SECONDS = 30
RETRIES = 3
BUSY = (429, 500, 502, 503, 504)  # the statuses that may pass


class MirrorError(Exception):
    """Why one mirror failed, in words that do not repeat its address."""


@dataclass(frozen=True)
class Remote:
    name: str
    sha256: str
    mirrors: tuple[str, ...]

    @property
    def path(self) -> Path:
        return home() / "models" / self.name

    def urls(self) -> list[str]:
        mirror = os.environ.get("DPY_MIRROR")
        bases = (base.partition("?") for base in ([mirror] if mirror else self.mirrors))
        return [f"{path.rstrip('/')}/{self.name}{mark}{query}" for path, mark, query in bases]

    def fetch(self) -> Path:
        if not os.path.exists(self.path):
            self._download()
        self._verify()
        return self.path

    def _verify(self) -> None:
        """Hash the file once; a marker then vouches for it until it is touched."""
        marker = self.path.with_name(f".{self.name}.verified")
        with reading(self.path), open(self.path, "rb") as stream:
            status = os.fstat(stream.fileno())
            stamp = f"{self.sha256} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            with suppress(OSError):
                if marker.read_bytes() == stamp.encode():
                    return
            if hashlib.file_digest(stream, "sha256").hexdigest() != self.sha256:
                # It may be the user's only copy of something, so it is not replaced.
                raise DarknetError(
                    f"{self.path}: is not the official {self.name} (its SHA-256 checksum "
                    "differs); move it away to download that, or give it as `weights`"
                )
        with suppress(OSError):
            marker.write_bytes(stamp.encode())

    def _download(self) -> None:
        needs_full("torch", f"running {self.name}, unlike an ONNX export,")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path.parent).close()
        except OSError as error:
            raise DarknetError(
                f"{self.path}: cannot write it: {error.strerror}; set DPY_HOME to another folder"
            ) from error
        failures = []
        for url in self.urls():
            try:
                return self._download_from(url)
            except MirrorError as error:
                host = redact(url).split("://", 1)[-1].split("/")[0].split("@")[-1]
                failures.append(f"{host}: {error}")
        raise DarknetError(
            f"cannot download {self.name} ({'; '.join(failures)}); fetch {redact(self.urls()[0])} "
            f"some other way and put it at {self.path}"
        )

    def _download_from(self, url: str) -> None:
        digest = hashlib.sha256()
        with (
            replacing(self.path, durable=True) as stream,
        ):
            for piece in _pieces(url, self.name):
                stream.write(piece)
                digest.update(piece)
            if digest.hexdigest() != self.sha256:
                raise MirrorError("wrong checksum")


def _pieces(url: str, name: str) -> Iterator[bytes]:
    import requests
    from urllib3 import Retry

    retry = Retry(
        RETRIES,
        connect=0,
        read=False,
        other=0,
        status_forcelist=BUSY,
        backoff_factor=0.5,
        raise_on_status=False,
        retry_after_max=TIMEOUT_SECONDS,
    )
    agent = {"User-Agent": f"darknet_py/{__version__}"}  # pjreddie.com refuses the default one
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
            with session.get(url, headers=agent, stream=True, timeout=TIMEOUT_SECONDS) as answer:
                if not answer.ok:
                    raise MirrorError(f"HTTP {answer.status_code}")
                length = answer.headers.get("Content-Length", "")
                with Task(name, int(length) if length.isdecimal() else None, "B") as task:
                    for piece in answer.iter_content(1 << 16):
                        yield piece
                        task.step(len(piece))
    except (OSError, ValueError) as error:
        raise MirrorError(_cause(error)) from None


def _cause(error: Exception) -> str:
    """Never requests' own words, which hold the address."""
    from requests import exceptions

    match error:
        case exceptions.SSLError():
            reason = getattr(error.args[0], "reason", error.args[0])
            advice = ", so name your CA in REQUESTS_CA_BUNDLE" * ("CERTIFICATE" in str(reason))
            return f"TLS error: {first_line(reason)}{advice}"
        case exceptions.ProxyError():
            return "no connection through the proxy"
        case exceptions.Timeout():
            return f"no answer in {TIMEOUT_SECONDS} s"
        case exceptions.ChunkedEncodingError():
            return "the download was cut short"
        case exceptions.TooManyRedirects():
            return "too many redirects"
        case ValueError():
            return "not a valid http:// or https:// address"
        case exceptions.RequestException():
            return "no connection"
    return first_line(error)  # such as a CA bundle that is missing
