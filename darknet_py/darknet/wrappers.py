"""Run a script that loads libdarknet by itself. pjreddie's example is the end of his darknet.py."""

import ast
import sys
from pathlib import Path
from types import ModuleType

from darknet_py.common.scripts import run_as_main

STRUCTURES = ("BOX", "DETECTION", "DETNUMPAIR", "IMAGE", "METADATA")


class Unbind(ast.NodeTransformer):
    """Takes out the structures and what is bound from `lib`. The script's functions stay."""

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return ast.Pass() if node.name in STRUCTURES else node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        target, value = ast.unparse(node.targets[0]), node.value
        is_bound = isinstance(value, ast.Attribute) and ast.unparse(value.value) == "lib"
        is_binding = is_bound or target == "lib" or target.endswith((".argtypes", ".restype"))
        return ast.Pass() if is_binding else node


def _loads_darknet(node: ast.AST) -> bool:
    text = ast.unparse(node) if isinstance(node, ast.Assign) else ""
    return text.startswith("lib = ") and "CDLL(" in text and "darknet" in text


def execute(path: str) -> None:
    source = Path(path).read_bytes() if Path(path).is_file() else b""
    tree = ast.parse(source if b"CDLL" in source else b"", path)
    if not any(map(_loads_darknet, ast.walk(tree))):
        return run_as_main(path)
    ours, script = sys.modules["darknet"], ModuleType("__main__")
    vars(script).update({name: getattr(ours, name) for name in ours.__all__})
    vars(script).update(lib=ours, __file__=path)
    sys.modules["__main__"] = script
    exec(compile(ast.fix_missing_locations(Unbind().visit(tree)), path, "exec"), vars(script))
