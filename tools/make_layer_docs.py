"""Write docs/layers.md from the layer registry. Run: python tools/make_layer_docs.py"""

from collections.abc import Iterable
from pathlib import Path

from darknet_py.formats import dialect
from darknet_py.formats.cfg import Config
from darknet_py.network.darknet import build_network
from darknet_py.network.layers import REGISTRY, activations

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "layers.md"
# The layers that have no recording in tests/cases.
MORE = b"[net]\nwidth=4\nheight=4\nchannels=1\n[deconv]\n[contrastive]\n"
MARKS = {"alexeyab": "A", "pjreddie": "P"}


def keys_read() -> dict[str, set[str]]:
    """The keys that each layer asks its section for, found by building it."""
    keys: dict[str, set[str]] = {kind: set() for kind in REGISTRY}
    cfgs: list[bytes | Path] = [MORE, *(ROOT / "tests" / "cases").glob("*.cfg")]
    for cfg in cfgs:
        fork = cfg.name.split("-")[0] if isinstance(cfg, Path) else "alexeyab"
        for layer in build_network(Config.read(cfg), None, fork, None).layers:
            keys[layer.kind] |= layer.section.asked
    return keys


def marked(word: str, known_by: dict[str, str]) -> str:
    forks = [MARKS[fork] for fork, words in known_by.items() if word in words.split()]
    return f"`{word}`" + (f" ({forks[0]})" if forks else "")


def page() -> str:
    sections = {fork: only.sections for fork, only in dialect.ONLY.items()}
    rows = []
    for kind, keys in sorted(keys_read().items()):
        aliases = [f"`{alias}`" for alias, target in dialect.ALIASES.items() if target == kind]
        only = {f: f"{o.keys.get(kind, '')} {o.keys.get('*', '')}" for f, o in dialect.ONLY.items()}
        summary = (REGISTRY[kind].__doc__ or "").splitlines()[0]
        cells = [marked(kind, sections), *aliases], [marked(key, only) for key in sorted(keys)]
        rows.append(f"| {', '.join(cells[0])} | {summary} | {', '.join(cells[1])} |")

    def listed(names: Iterable[str]) -> str:
        forks = {fork: only.activations for fork, only in dialect.ONLY.items()}
        return ", ".join(marked(name, forks) for name in sorted(names))

    anywhere, shortcuts = activations.ANYWHERE.keys(), activations.IN_SHORTCUTS.keys()
    lines = [
        "# Layers",
        "",
        "Written from the registry by `tools/make_layer_docs.py`. (A) marks a word that only",
        "AlexeyAB's fork knows, and (P) only pjreddie's; see [Dialects](dialects.md).",
        "",
        "| Section | What it computes | Keys that affect inference |",
        "|---|---|---|",
        *rows,
        "",
        "Any layer takes `dontload`. `[iseg]` is refused, because Darknet can only train it.",
        "",
        "A recurrent layer takes one time step for each call, and keeps its state until `reset()`.",
        "Each item of a batch is a sequence of its own. Such networks run on the torch engine.",
        "",
        "## Activations",
        "",
        f"- In any layer that takes one: {listed(anywhere)}.",
        f"- Also in convolutions and shortcuts: {listed(shortcuts - anywhere)}.",
        f"- Only in convolutions: {listed(activations.IN_CONVOLUTIONS.keys() - shortcuts)}.",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), newline="\n")
