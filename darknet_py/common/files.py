"""Where files live, and how they are written so that a crash leaves the old one."""

import os
import re
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from darknet_py.common.errors import DarknetError, UsageError
from darknet_py.common.redaction import SCHEME, is_address, redact

StrPath = str | os.PathLike[str]
PACKAGE = Path(__file__).parent.parent
MARK = "darknet_py"  # in the metadata of what we write, so that we replace nothing else
PARTIAL = ".partial"
TEMPORARY = re.compile(r"(?s)\.(.*\.)?[0-9a-f]{8}\.partial(\.\w+)?")


def home() -> Path:
    """The folder of downloads and compiled models."""
    moved = os.environ.get("DPY_HOME")
    with suppress(RuntimeError):  # nobody knows where ~ is
        folder = Path(moved or _usual_home()).expanduser()
        nearest = next((p for p in folder.absolute().parents if os.path.exists(p)), folder)
        if moved or os.path.isdir(folder) or (nearest.is_dir() and os.access(nearest, os.W_OK)):
            return folder
    return _temporary_home()


def _usual_home() -> str:
    from platformdirs import user_cache_dir

    return user_cache_dir("darknet_py", appauthor=False, opinion=False)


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
    unescaped = entry.replace("\\ ", " ")  # Colab's guides write My\ Drive
    texts = entry, unescaped, entry.replace("\\", "/"), unescaped.replace("\\", "/")
    spellings = [*map(_home_in, dict.fromkeys(texts))]
    starts = "", *map(os.fspath, folders)  # strings, as a list may have a million entries
    tries = (os.path.join(start, text) for start in starts for text in spellings)
    return Path(next(filter(os.path.exists, tries), None) or _home_in(texts[-1]))


def _home_in(text: str) -> str:
    return os.path.expanduser(text) if text.startswith("~/") else text


def not_found(path: StrPath) -> str:
    text = os.fspath(path)
    if is_address(text):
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
    check_place(path)
    try:
        yield
    except BrokenPipeError:
        raise
    except (FileExistsError, NotADirectoryError) as error:
        raise DarknetError(f"{path}: cannot write it: a file has its folder's name") from error
    except OSError as error:
        raise DarknetError(f"{path}: cannot write it: {error.strerror or error}") from error


def hold(descriptor: int) -> bool:
    """Lock an open file until it closes or its process dies, unless another process has it."""
    if sys.platform != "win32":  # there, an open file cannot be removed anyway
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:  # a file system without locks
            pass
    return True


def sweep(paths: Iterable[Path]) -> None:
    """Remove those that are the temporary files of a killed process."""
    for path in paths:
        if TEMPORARY.fullmatch(path.name):
            with suppress(OSError):
                with open(path, "r+b") as stream:
                    abandoned = hold(stream.fileno())
                if abandoned and (path.stat().st_size or path.stat().st_mtime < time.time() - 1):
                    path.unlink()  # a new and empty one may be about to be locked


@contextmanager
def replacing(path: StrPath, *, durable: bool = False, tidy: bool = True) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all. `durable` also survives a power cut.
    `tidy` sweeps its folder, which a caller that writes many files does once instead."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}{PARTIAL}")
    with writing(path), ExitStack() as stack:
        if os.path.exists(path) and not os.path.isfile(path):  # never rename over a device or pipe
            yield stack.enter_context(open(path, "wb"))
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if tidy:
            sweep(target.parent.glob(".*"))
        with open(partial, "xb") as stream:
            stack.callback(partial.unlink, missing_ok=True)
            if sys.platform != "win32":  # keep the lock until after the rename
                stack.callback(os.close, os.dup(stream.fileno()))
                hold(stream.fileno())
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(partial, target)


def write_bytes(path: StrPath, data: bytes, *, tidy: bool = True) -> None:
    with replacing(path, tidy=tidy) as stream:
        stream.write(data)


def check_place(output: StrPath) -> None:
    if SCHEME.match(text := os.fspath(output)):
        raise UsageError(f"{redact(text)}: is an address, which is no place for output")


def protect(output: StrPath, *inputs: StrPath | None) -> None:
    """Refuse an output path that is an address, or one of the inputs."""
    check_place(output)
    if os.path.isfile(output):
        for path in inputs:
            if path is not None and os.path.exists(path) and os.path.samefile(output, path):
                raise DarknetError(f"{output}: is also an input; choose another output path")
