"""Fetch a file from the first mirror that has it, and trust it only by its checksum."""

import hashlib
import logging
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from darknet_py import __version__
from darknet_py.console import Progress
from darknet_py.errors import DarknetError
from darknet_py.files import home, reading, writing

TIMEOUT_SECONDS = 30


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
        return [
            base.rstrip("/") + "/" + self.name for base in ([mirror] if mirror else self.mirrors)
        ]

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
                    "differs); move it away to download that, or run it with --cfg and --weights"
                )
        with suppress(OSError):
            marker.write_bytes(stamp.encode())

    def _download(self) -> None:
        import pooch
        import requests

        pooch.get_logger().setLevel(logging.WARNING)
        # pjreddie.com refuses the default user agent.
        agent = {"User-Agent": f"darknet_py/{__version__}"}
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path.parent).close()
        except OSError as error:
            raise DarknetError(
                f"{self.path}: cannot write it: {error.strerror}; set DPY_HOME to another folder"
            ) from error
        failures = []
        for url in self.urls():
            bar = Progress(None, "B", desc=self.name, unit_scale=True)
            downloader = pooch.HTTPDownloader(
                progressbar=bar, headers=agent, timeout=TIMEOUT_SECONDS
            )
            with writing(self.path):
                try:
                    pooch.retrieve(
                        url, self.sha256, self.name, self.path.parent, downloader=downloader
                    )
                    return
                except requests.HTTPError as error:
                    cause = f"HTTP {getattr(error.response, 'status_code', 'error')}"
                except requests.exceptions.ChunkedEncodingError:
                    cause = "the download was cut short"
                except requests.RequestException:
                    cause = "no connection"
                except ValueError:
                    cause = "wrong checksum"
                finally:
                    bar.close()
            failures.append(f"{re.sub(r'.*@', '', url.split('://')[-1]).split('/')[0]}: {cause}")
        public = re.sub(r"://.*@", "://", self.urls()[0])
        raise DarknetError(
            f"cannot download {self.name} ({'; '.join(failures)}); fetch {public} some other way "
            f"and put it at {self.path}"
        )
