"""Load the module that holds a user's own sections and activations."""

import importlib
import os
import sys
import traceback
from pathlib import Path

from darknet_py.common.errors import DarknetError, first_line
from darknet_py.common.files import reading


def load_plugin(name: str) -> None:
    """Run a .py file, or import an installed module."""
    is_file = name.endswith(".py") or os.path.isfile(name)
    if is_file:
        with reading(name):
            code = Path(name).read_bytes()
    try:
        if not is_file:
            importlib.import_module(name)
            return
        module = type(sys)(f"dpy_plugin_{Path(name).stem}")
        sys.modules[module.__name__] = module
        module.__file__ = os.path.abspath(name)
        exec(compile(code, module.__file__, "exec"), vars(module))  # never stale bytecode
    except Exception as error:
        lines = [
            f.lineno
            for f in traceback.extract_tb(error.__traceback__)
            if f.filename == os.path.abspath(name)
        ]
        where = f"{name}:{lines[-1]}" if lines else name
        raise DarknetError(f"{where}: {type(error).__name__}: {first_line(error)}") from error
