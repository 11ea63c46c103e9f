"""Seeded property tests: any text parses or is refused; any valid graph runs everywhere."""

import struct
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import CASES, cfg_text, conv, lively

from darknet_py import Darknet, DarknetError
from darknet_py.common.measure import SCORE_SCALE, worst_error
from darknet_py.engines.options import Options
from darknet_py.formats.cfg import Config
from darknet_py.formats.data import DataFile
from darknet_py.formats.labels import read_labels
from darknet_py.formats.lists import Tree, read_names, read_paths
from darknet_py.formats.source import Source
from darknet_py.inference.opening import open_engine
from darknet_py.network.darknet import build_network
from darknet_py.network.layers.activations import IN_SHORTCUTS
from darknet_py.network.seeded import seeded_input

pytestmark = pytest.mark.filterwarnings("ignore::darknet_py.DarknetWarning")
ACCEPTED, REFUSED = "accepted", "refused"
TEMPLATES = [
    path.read_text().replace("animals", str(CASES / "animals"))
    for path in sorted(CASES.glob("*.cfg"))
]
WORDS = [
    "",
    "0",
    "-1",
    "1",
    "2",
    "3",
    "7",
    "-99",
    "0.5",
    "1,2",
    ",",
    "1e9",
    "2147483647",
    "9" * 30,
    "nan",
    "x",
    "\0",
    "٣",
]
tokens = st.sampled_from([*WORDS, " ", "\n", "\r", "=", "#", "[", "]", "[net]", "classes", "valid"])
texts = st.one_of(
    st.binary(),
    st.text().map(str.encode),
    st.lists(tokens, max_size=30).map(lambda words: "".join(words).encode()),
)


def parse_everything(data):
    def data_file():
        file = DataFile.read(data)
        return file.names(), file.check_classes(1), file.images("valid")

    readers = [read_labels, read_names, read_paths, Tree.read, lambda _: data_file()]
    for reader in [*readers, lambda text: build_network(Config.read(text), None, "auto", None)]:
        try:
            reader(data)
        except DarknetError as error:
            assert str(error)


def outcomes(strategies, examples):
    """Make a test of a property that returns its outcome. A tenth of the examples must be accepted
    and a tenth refused, or the property says little about one of the two."""

    def decorate(check):
        def test():
            counts = Counter()

            @settings(max_examples=examples)
            @given(st.tuples(*strategies))
            def run(arguments):
                counts[check(*arguments)] += 1

            run()
            assert min(counts[ACCEPTED], counts[REFUSED]) >= counts.total() / 10, counts

        return test

    return decorate


@settings(max_examples=400)
@given(texts)
@example(b"~\0 found by fuzzing")
def test_any_text_parses_or_is_refused(data):
    parse_everything(data)


edits = st.lists(st.tuples(st.integers(0, 999), st.sampled_from(WORDS)), min_size=1, max_size=3)


@outcomes([st.sampled_from(TEMPLATES), edits], examples=600)
@torch.no_grad()
def test_a_damaged_cfg_runs_or_is_refused(template, edits):
    lines = template.splitlines()
    settable = [at for at, line in enumerate(lines) if "=" in line]
    for number, word in edits:
        at = settable[number % len(settable)]
        lines[at] = f"{lines[at].split('=')[0]}={word}"
    try:
        net = Darknet.load("\n".join(lines).encode(), None)
        outputs = net.layer_outputs(torch.zeros(1, *net.input_shape))
    except DarknetError:
        return REFUSED
    assert [output.shape[1:] for output in outputs] == [layer.shape for layer in net.layers]
    return ACCEPTED


versions = st.tuples(st.integers(0, 1), st.integers(0, 3), st.integers(0, 9))
counters = st.binary(min_size=4, max_size=4) | st.binary(min_size=8, max_size=8)
headers = st.builds(lambda version, seen: struct.pack("<3i", *version) + seen, versions, counters)
four_values = st.lists(st.floats(-8, 8, width=32), min_size=4, max_size=4)  # a bias and a kernel
bodies = four_values.map(lambda values: struct.pack("<4f", *values))
weights = st.builds(bytes.__add__, headers, bodies)
noisy_weights = st.builds(
    bytes.__add__, headers | st.binary(max_size=24), bodies | st.binary(max_size=36)
)


@outcomes([weights | noisy_weights], examples=200)
def test_any_weights_load_and_save_unchanged_or_are_refused(data):
    try:
        net = Darknet.load(cfg_text(conv(1, 1), net="width=2 height=2 channels=3").encode(), data)
    except DarknetError:
        return REFUSED
    net.save("w")
    saved, (major, minor) = Path("w").read_bytes(), struct.unpack_from("<2i", data)
    assert saved[-16:] == data[-16:]
    assert int.from_bytes(saved[12:-16], "little") == int.from_bytes(data[12:-16], "little")
    # Only a header that other readers would misread is mended.
    if max(major, minor) < 1000 and len(data) - 16 == (20 if 10 * major + minor >= 2 else 16):
        assert saved == data
        return ACCEPTED
    return "mended"
    return ACCEPTED


def random_section(rng, count):
    def pick(*values):
        return values[rng.integers(len(values))]

    activation, earlier = (
        pick(*sorted(IN_SHORTCUTS.keys() - {"stair"})),
        rng.integers(max(count, 1)),
    )
    weighting = pick("none", "per_channel")
    return pick(
        conv(
            pick(4, 8, 64),
            pick(1, 3, 5),
            f"batch_normalize={pick(0, 1)} stride={pick(1, 1, 2)}",
            activation,
        ),
        conv(pick(4, 64), 3, f"batch_normalize=1 groups={pick(1, 2, 4)} dilation={pick(1, 1, 2)}"),
        f"maxpool size={pick(2, 3, 5)} stride={pick(1, 2)}",
        f"local_avgpool size={pick(2, 3)} stride={pick(1, 2)}",
        f"upsample stride={pick(2, -2)}",
        f"route layers=-1,{earlier} groups={pick(1, 2)}",
        f"shortcut from={earlier} activation={activation} weights_type={weighting}",
        f"sam from={earlier}",
        f"{pick('reorg', 'reorg3d')} stride=2 reverse={pick(0, 1)}",
        pick("batchnorm", "dropout", "lrn size=3", "activation activation=tanh"),
    )


@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph_saves_unchanged_and_agrees_across_engines(seed):
    rng, sections = np.random.default_rng(seed), []
    shape = "width={} height={} channels=3".format(*rng.integers(4, 13, 2) * 2)
    while len(sections) < 8:
        section = random_section(rng, len(sections))
        with suppress(DarknetError):
            build_network(
                Config.read(cfg_text(*sections, section, net=shape).encode()),
                None,
                "alexeyab",
                None,
            )
            sections.append(section)
    endings = [
        [],
        ["avgpool", "softmax"],
        [conv(7, 1, activation="linear"), "yolo anchors=5,7 classes=2"],
    ]
    text = cfg_text(*sections, *endings[seed % 3], net=shape)
    lively(text, seed=seed).save("first")
    net = Darknet.load(text.encode(), "first", "alexeyab")
    net.save("second")
    assert Path("first").read_bytes() == Path("second").read_bytes()

    x = seeded_input(net.input_shape, 99)
    with torch.no_grad():
        y = net(torch.from_numpy(x))
    for engine in ("openvino", "torch"):
        opened = open_engine(
            Config.read(text.encode()),
            Source.of("first"),
            Options("alexeyab", engine=engine, device="cpu"),
        )
        with opened.pool(False).lane() as lane:
            lane.put(x.transpose(0, 2, 3, 1))
            for found, expected in zip(lane.run(1).values(), y if net.heads else [y], strict=False):
                assert worst_error(found, expected.numpy(), SCORE_SCALE) <= 1e-4
