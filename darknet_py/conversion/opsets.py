"""Lower an ONNX model's opset. ONNX's own converter lacks most steps down from 18."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, defs, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from darknet_py.common.errors import UnsupportedError, first_line

OPSET, LOWEST = 18, 11
# An older operator needs neither: it splits equally anyway, and no shape here holds a 0.
IMPLIED = "num_outputs", "allowzero"


def lower(model: onnx.ModelProto, opset: int, cfg: str) -> None:
    """Changes `model`. The conversion's check then shows whether it still computes the same."""
    del model.opset_import[:]
    model.opset_import.add(domain="", version=opset)
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    try:
        _lower_graph(model.graph, opset, {})
        onnx.checker.check_model(model, full_check=True)
    except (defs.SchemaError, ValidationError, InferenceError) as error:
        raise UnsupportedError(
            f"{cfg}: this export needs more than `opset={opset}` ({first_line(error)})"
        ) from error


def _lower_graph(graph: GraphProto, opset: int, outer: dict[str, TensorProto]) -> set[str]:
    """Returns the names that it reads."""
    constants = outer | {tensor.name: tensor for tensor in graph.initializer}
    read = {output.name for output in graph.output}
    nodes = [older for node in graph.node for older in _spelled_out(node, opset)]
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                read |= _lower_graph(attribute.g, opset, constants)
            elif node.op_type == "Constant":
                constants[node.output[0]] = attribute.t
        _fit_signature(node, opset, constants)
        read.update(node.input)
    del graph.node[:]
    graph.node.extend(n for n in nodes if n.op_type != "Constant" or n.output[0] in read)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:
            del graph.initializer[index]
    return read


def _fit_signature(node: NodeProto, opset: int, constants: dict[str, TensorProto]) -> None:
    """Drop newer attributes that change nothing, and turn axes or parts back into attributes."""
    new, old = (defs.get_schema(node.op_type, version) for version in (OPSET, opset))
    value = helper.get_attribute_value
    for attribute in [a for a in node.attribute if a.name not in old.attributes]:
        default = new.attributes[attribute.name].default_value
        if attribute.name in IMPLIED or (default.type and value(default) == value(attribute)):
            node.attribute.remove(attribute)
    if len(node.input) > old.max_input and node.input[-1] in constants:
        name = new.inputs[len(node.input) - 1].name
        values = numpy_helper.to_array(constants[node.input.pop()])
        node.attribute.append(helper.make_attribute(name, values.ravel().tolist()))


def _spelled_out(node: NodeProto, opset: int) -> Iterator[NodeProto]:
    """The node, or older ones that do its work."""
    given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    out, make = node.output[0], helper.make_node
    a, b, c = (f"{out}_{part}" for part in "abc")

    def constant(name: str, values: object, dtype: str) -> NodeProto:
        return make("Constant", [], [name], value=numpy_helper.from_array(np.array(values, dtype)))

    match node.op_type:
        case "Mish":
            yield make("Softplus", node.input, [a])
            yield make("Tanh", [a], [b])
            yield make("Mul", [node.input[0], b], [out])
        case "Shape" if opset < 15 and given:
            yield make("Shape", node.input, [a])
            yield constant(b, [given.get("start", 0)], "int64")
            yield constant(c, [given.get("end", 2**31 - 1)], "int64")
            yield make("Slice", [a, b, c], [out])
        case "Resize" if opset < 13:  # its unused inputs were not optional
            yield constant(a, [], "float32")
            yield make("Resize", [name or a for name in node.input], [out], **given)
        case "GreaterOrEqual" | "LessOrEqual" if opset < 12:
            yield make("Less" if node.op_type == "GreaterOrEqual" else "Greater", node.input, [a])
            yield make("Not", [a], [out])
        case "Constant" if "value" not in given:
            ((kind, values),) = given.items()
            yield constant(out, values, "float32" if "float" in kind else "int64")
        case _:
            yield node
