"""Every layer against a recording from Darknet, or its formula where Darknet's CPU code fails."""

import numpy as np
import pytest
import torch
from support import BN, CASES, cfg_text, conv, lively

from darknet_py import Darknet
from darknet_py.common.measure import SCORE_SCALE, worst_error
from darknet_py.engines.options import Options
from darknet_py.formats.cfg import Config
from darknet_py.formats.source import Source
from darknet_py.inference.opening import open_engine
from darknet_py.network.layers import REGISTRY
from darknet_py.network.layers.activations import IN_CONVOLUTIONS

RECORDED = sorted(CASES.glob("*.cfg"))
BY_FORMULA = {"deconvolutional", "contrastive"}
SMALL = "width=5 height=4 channels=4"


def load(path):
    with np.load(path.with_suffix(".npz")) as file:
        arrays = dict(file)
    dialect = "alexeyab" if path.name.startswith("alexeyab") else "pjreddie-cpu"
    return Darknet.load(path, arrays["weights"].tobytes(), dialect), arrays


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.filterwarnings("error::darknet_py.DarknetWarning")
@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_recording(path, tmp_path):
    net, arrays = load(path)
    for _ in range(2):  # the second time shows that reset() clears the state
        outputs = [net.layer_outputs(torch.from_numpy(x[None])) for x in arrays["input"]][-1]
        for key in arrays.keys() - {"weights", "input"}:
            assert worst_error(outputs[int(key[6:])].numpy(), arrays[key]) <= 1e-4, key
        net.reset()
    net.save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == arrays["weights"].tobytes()


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_a_batch_equals_its_items(path):
    net, _ = load(path)
    x = torch.rand(3, *net.input_shape, generator=torch.Generator().manual_seed(0))
    together = net.layer_outputs(x)
    net.reset()
    for whole, alone in zip(together, net.layer_outputs(x[1:2]), strict=True):
        assert worst_error(whole[1].numpy(), alone.numpy()) <= 1e-4


@pytest.mark.parametrize(
    "path", [p for p in RECORDED if "recurrent" not in p.name], ids=lambda p: p.stem
)
def test_recording_on_openvino(path):
    net, arrays = load(path)
    plain = [layer.index for layer in net.layers if layer not in net.heads]
    taps = tuple((index, 0.0) for index in plain if f"layer_{index}" in arrays)
    options, weights = (
        Options(net.dialect, engine="openvino"),
        Source.of(arrays["weights"].tobytes()),
    )
    with open_engine(Config.read(path), weights, options, taps).pool(False).lane() as lane:
        lane.put(arrays["input"])
        for (index, _), output in zip(taps, lane.run(1).values(), strict=True):
            assert worst_error(output, arrays[f"layer_{index}"], SCORE_SCALE) <= 1e-4, index


def test_every_layer_and_activation_has_a_case():
    layers = [layer for path in RECORDED for layer in load(path)[0].layers]
    assert {layer.kind for layer in layers} | BY_FORMULA == REGISTRY.keys()
    used = {layer.section.text("activation", "") for layer in layers}
    assert IN_CONVOLUTIONS.keys() - used == {"relu6", "silu"}  # these two are tested below


def run(*sections, dialect="alexeyab", x=None):
    net = lively(cfg_text(*sections, net=SMALL), dialect)
    x = np.random.default_rng(0).normal(0, 4, (4, 4, 5)).astype(np.float32) if x is None else x
    return net, x, net.layer_outputs(torch.from_numpy(x[None]))[-1][0].numpy()


def arrays_of(net, index=0):
    return [array.values.detach().numpy() for array in net.layers[index].arrays()]


def correlate(padded, kernel):
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[2:], (1, 2))
    return np.einsum("chwij,ncij->nhw", windows, kernel)


def close(found, expected):
    assert found.shape == np.shape(expected)
    assert worst_error(found, np.asarray(expected)) <= 1e-5


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def test_relu6_clamps():
    _, x, y = run("activation activation=relu6")
    close(y, x.clip(0, 6))


def test_silu_is_swish():
    close(run(conv(3, activation="silu"))[2], run(conv(3, activation="swish"))[2])


def test_contrastive_does_nothing():
    net, x, _ = run("activation activation=relu", "contrastive classes=1")
    close(net(torch.from_numpy(x[None]))[0].numpy(), x.clip(0))


def test_deconvolution():
    net, x, y = run(
        "deconv filters=3 size=3 stride=2 padding=1 activation=linear", dialect="pjreddie"
    )
    bias, kernel = arrays_of(net)
    expected = np.zeros((3, 9, 11))
    for row, column in np.ndindex(4, 5):
        patch = np.einsum("c,cnij->nij", x[:, row, column], kernel)
        expected[:, 2 * row : 2 * row + 3, 2 * column : 2 * column + 3] += patch
    close(y, expected[:, 1:-1, 1:-1] + bias[:, None, None])


@pytest.mark.parametrize(
    ("option", "dialect", "border"),
    [("xnor=1", "alexeyab", -1), ("xnor=1", "pjreddie", 0), ("binary=1", "alexeyab", 0)],
)
def test_binary_convolutions(option, dialect, border):
    net, x, y = run(conv(3, more=option, activation="linear"), dialect=dialect)
    bias, kernel = arrays_of(net)
    kernel = np.where(kernel > 0, 1, -1) * np.abs(kernel).mean((1, 2, 3), keepdims=True)
    x = np.where(x > 0, 1.0, -1.0) if "xnor" in option else x
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1)), constant_values=border)
    close(y, correlate(padded, kernel) + bias[:, None, None])


def test_bin_output_drops_the_activation_unless_the_layer_is_read():
    binary = conv(3, more="xnor=1 bin_output=1", activation="relu")
    assert run(binary)[2].min() < 0
    assert run(binary, "route layers=-1")[2].min() == 0


@pytest.mark.parametrize(
    ("dialect", "divisor"),
    [("pjreddie", lambda v: np.sqrt(v + 1e-5)), ("pjreddie-cpu", lambda v: np.sqrt(v) + 1e-6)],
)
def test_pjreddie_batchnorm_has_no_bias(dialect, divisor):
    scale, mean, variance = values = np.float32([[1, 2, 3, 4], [0, 1, 0, -1], [1e-6, 1e-4, 1, 9]])
    weights = np.int32([0, 2, 0, 0, 0]).tobytes() + values.tobytes()
    net = Darknet.load(cfg_text("batchnorm", net=SMALL).encode(), weights, dialect)
    close(net(torch.ones(1, 4, 4, 5))[0, :, 0, 0].numpy(), scale * (1 - mean) / divisor(variance))


def test_spatial_softmax():
    _, x, y = run("softmax spatial=1")
    close(y, softmax(x, 0))


def test_maxpool_zero_nonmax():
    _, x, pooled = run("maxpool size=3 stride=1")
    close(run("maxpool size=3 stride=1 maxpool_zero_nonmax=1")[2], x * (x == pooled))


def test_l2norm_of_zeros_is_zero():
    assert not run("l2norm", dialect="pjreddie", x=np.zeros((4, 4, 5), np.float32))[2].any()


def test_alexeyab_shortcut_between_sizes_adds_by_flat_index():
    _, x, y = run("upsample", "maxpool size=2 stride=2", "shortcut from=0")
    close(y, x + x.repeat(2, 1).repeat(2, 2).ravel()[: x.size].reshape(x.shape))


def test_conv_lstm_bottleneck():
    net, x, y = run("conv_lstm output=4 size=1 bottleneck=1 shortcut=1 lstm_activation=relu")
    arrays = arrays_of(net)

    def block(number, value):
        return correlate(value, arrays[2 * number + 1]) + arrays[2 * number][:, None, None]

    squeezed = block(0, np.concatenate([np.zeros_like(x), x])).clip(0)
    _, i, g, o = (block(number, squeezed) for number in (1, 2, 3, 4))
    expected = sigmoid(o) * (sigmoid(i) * g.clip(0)).clip(0)
    expected[:2] += squeezed[:2]
    close(y, expected)


@pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])
def test_tree_head_picks_the_class_that_darknet_would(dialect):
    tree = CASES / "animals.tree"
    parents = [int(line.split()[1]) for line in tree.read_text().splitlines()]
    text = cfg_text("region anchors=1,1 classes=9 tree=X", net="width=8 height=8 channels=14")
    net = Darknet.load(text.replace("=X", f"={tree}").encode(), None, dialect)
    x = np.random.default_rng(0).normal(0, 3, (1, 14, 8, 8)).astype(np.float32)
    for row, scores in zip(x[0].reshape(14, -1).T, net(torch.from_numpy(x)).scores[0], strict=True):
        p, expected = np.zeros(9), np.zeros(9)
        for node, parent in enumerate(parents):
            total = sum(np.exp(row[5 + k]) for k in range(9) if parents[k] == parent)
            p[node] = np.exp(row[5 + node]) / total * (p[parent] if parent >= 0 else 1)
        if dialect == "alexeyab":
            expected[np.flatnonzero(p > 0.5)[-1]] = p[p > 0.5][-1]
        else:
            node, reach = -1, 1.0
            while children := [k for k in range(9) if parents[k] == node]:
                best = max(children, key=p.__getitem__)
                if node >= 0 and reach * p[best] <= 0.5:
                    break
                node, reach = best, reach * p[best]
            expected[node] = sigmoid(row[4])
        np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_gaussian_corner_points_shift_the_centre():
    def boxes(point):
        head = f"Gaussian_yolo anchors=2,3 classes=1 yolo_point={point}"
        net, x, _ = run(conv(10, 1, BN, "linear"), head)
        return net(torch.from_numpy(x[None] / 9)).boxes[0].numpy()

    centre = boxes("center")
    close(boxes("left_top")[:, :2], centre[:, :2] + centre[:, 2:] / 2)
    close(boxes("right_bottom")[:, :2], centre[:, :2] - centre[:, 2:] / 2)
