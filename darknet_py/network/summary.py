"""What a cfg describes, without loading any weights."""

from typing import Any

from darknet_py.common.boxes import Size
from darknet_py.common.errors import DarknetError
from darknet_py.common.text import table
from darknet_py.formats.cfg import Config
from darknet_py.formats.dialect import Dialect
from darknet_py.formats.source import FileLike, Source
from darknet_py.formats.weights import WeightsFile
from darknet_py.network.darknet import Darknet, build_network, load_network
from darknet_py.network.graph import describe
from darknet_py.network.storage import count_values


def _shape(sides: list[int]) -> dict[str, int]:
    return {"width": sides[2], "height": sides[1], "channels": sides[0]}


def summarize(
    cfg: FileLike | Config,
    weights: FileLike | None = None,
    dialect: str | Dialect = "auto",
    size: Size | None = None,
) -> dict[str, Any]:
    """The facts of `dpy info --json`. With weights, `weights.problem` says what is wrong."""
    config, file = Config.read(cfg), None
    if weights is not None:
        source = Source.of(weights, "weights")
        with source.open() as stream:
            file = WeightsFile.inspect(source, stream)
    net = build_network(config, file, dialect, size)
    spec, values = describe(net), count_values(net.layers)
    config.report(spec.notes)
    header = (file.header_for(values) or file.headers[0]) if file else net.header
    facts = {
        "cfg": config.source.name,
        "dialect": spec.dialect,
        "dialect_reason": spec.dialect_reason,
        "resize": spec.resize,
        "input": _shape(list(net.input_shape)),
        "heads": [head.index for head in net.heads],
        "classes": spec.classes,
        "boxes": sum(head.count for head in net.heads),
        "parameters": values,
        "bflops": sum(layer.flops for layer in spec.layers) / 1e9,
        "expected_bytes": header.size + 4 * values,
        "weights": None,
        "layers": [
            {
                "index": index,
                "type": layer.kind,
                "line": layer.line,
                "sources": layer.sources,
                "input": _shape(layer.input),
                "output": _shape(layer.output),
                "parameters": layer.parameters,
                "bflops": layer.flops / 1e9,
            }
            for index, layer in enumerate(spec.layers)
        ],
    }
    if file:
        facts["weights"] = {
            "path": file.source.name,
            "bytes": file.size,
            "version": header.version,
            "header_bytes": header.size,
            "seen": header.seen,
            "problem": _problem(net, file),
        }
    return facts


def _problem(net: Darknet, file: WeightsFile) -> str | None:
    try:
        load_network(net.config, file.source, net.dialect, net.size)
    except DarknetError as error:
        return str(error)
    return None


def as_text(facts: dict[str, Any]) -> str:
    def shape(sides: dict[str, int]) -> str:
        return "{width}x{height}x{channels}".format(**sides)

    rows = [
        [
            str(layer["index"]),
            layer["type"],
            ""
            if layer["sources"] == [layer["index"] - 1]
            else ",".join(map(str, layer["sources"])),
            shape(layer["input"]),
            shape(layer["output"]),
            f"{layer['parameters']:,}" if layer["parameters"] else "",
            f"{layer['bflops']:.3f}" if layer["bflops"] else "",
        ]
        for layer in facts["layers"]
    ]
    header = ["layer", "type", "from", "input", "output", "parameters", "BFLOPs"]
    if heads := ", ".join(map(str, facts["heads"])):
        output = f"{facts['boxes']:,} boxes, {facts['classes']} classes, from layers {heads}"
    else:
        output = f"{facts['classes']:,} values"
    lines = [
        *table(header, rows, left=(1, 2)),
        "",
        f"input       {shape(facts['input'])}, resize {facts['resize']}",
        f"output      {output}",
        f"size        {facts['parameters']:,} parameters, {facts['bflops']:.3f} BFLOPs",
        f"dialect     {facts['dialect']}: {facts['dialect_reason']}",
        f"weights     {facts['expected_bytes']} bytes expected",
    ]
    if file := facts["weights"]:
        lines[-1] += f", {file['bytes']} found" + ("" if file["problem"] else "; all values sound")
        lines.append(
            f"header      version {file['version']}, {file['header_bytes']} bytes, "
            f"trained on {file['seen']:,} images"
        )
    return "\n".join(lines)
