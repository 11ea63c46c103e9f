"""Where files live, and how they are written so that a crash leaves the old one."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from darknet_py.errors import DarknetError
from darknet_py.redaction import redact

StrPath = str | os.PathLike[str]
PACKAGE = Path(__file__).parent
PARTIAL = ".partial"


def home() -> Path:
    """The folder of downloads and compiled models."""
    moved = os.environ.get("DPY_HOME")
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "darknet_py")
    with suppress(RuntimeError):  # nobody knows where ~ is
        folder = Path(moved or usual).expanduser()
        nearest = next((p for p in folder.absolute().parents if os.path.exists(p)), folder)
        if moved or os.path.isdir(folder) or (nearest.is_dir() and os.access(nearest, os.W_OK)):
            return folder
    return _temporary_home()


@cache
def _temporary_home() -> Path:
    """For a user with no home. Compiled models are trusted, so nobody else may write there."""
    user = os.getuid() if hasattr(os, "getuid") else None  # Windows has a folder for each user
    try:
        folder = Path(tempfile.gettempdir(), f"darknet_py-{user or 0}")
        with suppress(FileExistsError):
            folder.mkdir(0o700)
        status = folder.lstat()
        private = status.st_uid == user and not status.st_mode & 0o077
        if stat.S_ISDIR(status.st_mode) and (private or user is None):
            return folder
        return Path(tempfile.mkdtemp(prefix="darknet_py-"))
    except OSError:  # nothing can be written here, which the cache and downloads cope with
        return Path(os.devnull, "darknet_py")


def bundled(name: str) -> Path:
    """A file of cfgs/, which a wheel holds inside the package and a checkout beside it."""
    inside = PACKAGE / "cfgs"
    return (inside if inside.is_dir() else PACKAGE.parent / "cfgs") / name


def locate(entry: str, *folders: Path) -> Path:
    """A path written inside a file: from the working directory, as in Darknet, then `folders`."""
    texts = entry, entry.replace("\\", "/")
    spellings = [Path(os.path.expanduser(t) if t.startswith("~/") else t) for t in texts]
    tries = (folder / spelling for folder in (Path(), *folders) for spelling in spellings)
    return next((path for path in tries if os.path.exists(path)), spellings[-1])


def not_found(path: StrPath) -> str:
    text = os.fspath(path)
    if "://" in text:
        return f"{redact(text)}: is an address, where a file is needed; download it first"
    return f"{os.path.abspath(redact(text))}: not found"


@contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Report a failure to read `path` in one line."""
    try:
        if "\0" in os.fspath(path):
            raise FileNotFoundError
        yield
    except FileNotFoundError as error:
        raise DarknetError(not_found(path)) from error
    except OSError as error:
        raise DarknetError(f"{path}: cannot read it: {error.strerror or error}") from error


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Report a failure to write `path` in one line."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (FileExistsError, NotADirectoryError) as error:
        raise DarknetError(f"{path}: cannot write it: a file has its folder's name") from error
    except OSError as error:
        raise DarknetError(f"{path}: cannot write it: {error.strerror or error}") from error


@contextmanager
def replacing(path: StrPath, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all. `durable` also survives a power cut."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}{PARTIAL}")
    with writing(path):
        if os.path.exists(path) and not os.path.isfile(path):  # never rename over a device or pipe
            with open(path, "wb") as stream:
                yield stream
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "xb") as stream:
                yield stream
                if durable:
                    stream.flush()
                    os.fsync(stream.fileno())
            os.replace(partial, target)
        finally:
            with suppress(OSError):
                partial.unlink()


def write_bytes(path: StrPath, data: bytes) -> None:
    with replacing(path) as stream:
        stream.write(data)


def protect(output: StrPath, *inputs: StrPath | None) -> None:
    """Refuse an output path that is one of the inputs."""
    if os.path.isfile(output):
        for path in inputs:
            if path is not None and os.path.exists(path) and os.path.samefile(output, path):
                raise DarknetError(f"{output}: is also an input; choose another output path")
