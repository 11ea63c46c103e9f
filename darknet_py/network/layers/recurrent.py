"""Layers with a state that lasts from one call to the next. A call is one time step."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from darknet_py.network.layers.activations import Activation, linear, loggy, read_activation
from darknet_py.network.layers.base import Array, Layer, Shape, Site, layer, planes
from darknet_py.network.layers.blocks import ConvBlock, Geometry, MatrixBlock

Block = ConvBlock | MatrixBlock


class Recurrent(Layer):
    """Each item of the batch is a sequence of its own."""

    stateful = True

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.blocks = nn.ModuleDict()  # in file order

    def add(self, name: str, block: Block) -> Shape:
        self.blocks[name] = block
        self.flops += block.flops
        return block.shape

    def arrays(self) -> list[Array]:
        blocks = (block for block in self.blocks.values() if isinstance(block, Block))
        return [array for block in blocks for array in block.arrays()]

    def recall(self, name: str, like: Tensor) -> Tensor:
        """A state with the shape of `like`: zeros at first, and when that shape changes."""
        state = self.state.get(name)
        fits = state is not None and state.shape == like.shape
        return state.to(like) if state is not None and fits else torch.zeros_like(like)

    def remember(self, **state: Tensor) -> None:
        self.state = {name: tensor.detach().clone() for name, tensor in state.items()}

    def check_keeps_size(self, geometry: Geometry) -> Geometry:
        if geometry.output(self.input_shape, self.input_shape.c) != self.input_shape:
            raise self.section.error("its state must keep its size; use stride=1 and pad=1")
        return geometry


class Simple(Recurrent):
    """h = input(x) + self(h), then output(h)."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.shortcut = self.section.flag("shortcut")
        self.activation = read_activation(site, "logistic")

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks["input"](x)
        old = self.recall("h", x)
        h = x + self.blocks["self"](old)
        h = h + old if self.shortcut else h
        self.remember(h=h)
        y: Tensor = self.blocks["output"](h)
        return y


@layer("rnn")
class Rnn(Simple):
    """A plain recurrent layer."""

    takes_vector = True

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        outputs = self.section.integer("output", 1, 1)
        hidden = self.section.integer("hidden", 1, 1) if site.dialect.rnn_has_hidden else outputs
        special: dict[int, Activation] = {1: torch.sigmoid, 2: loggy}
        inner = special.get(self.section.integer("logistic", 0), self.activation)
        state = self.add("input", MatrixBlock(site, site.shape, hidden, self.activation))
        self.add("self", MatrixBlock(site, state, hidden, inner))
        self.shape = self.add("output", MatrixBlock(site, state, outputs, self.activation))


@layer("crnn")
class Crnn(Simple):
    """A plain recurrent layer made of convolutions."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        hidden, outputs = (self.section.integer(key, 1, 1) for key in site.dialect.crnn_keys)
        geometry = self.check_keeps_size(Geometry.read(site, 3, site.dialect.crnn_padding))
        for name, filters in (("input", hidden), ("self", hidden), ("output", outputs)):
            self.shape = self.add(
                name, ConvBlock(site, self.shape, filters, geometry, self.activation)
            )


@layer("gru")
class Gru(Recurrent):
    """A gated recurrent unit, whose candidate state takes the sigmoid unless `tanh`."""

    takes_vector = True

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.shape = Shape(self.section.integer("output", 1, 1))
        self.squash = torch.tanh if self.section.flag("tanh") else torch.sigmoid
        for side in "wu" if site.dialect.gru_state_first else "uw":
            source = self.shape if side == "w" else site.shape
            for gate in "zrh":
                self.add(side + gate, MatrixBlock(site, source, self.shape.c, linear))

    def forward(self, x: Tensor) -> Tensor:
        z, r, n = (self.blocks["u" + gate](x) for gate in "zrh")
        old = self.recall("h", z)
        z = torch.sigmoid(z + self.blocks["wz"](old))
        r = torch.sigmoid(r + self.blocks["wr"](old))
        h = z * old + (1 - z) * self.squash(n + self.blocks["wh"](r * old))
        self.remember(h=h)
        return h


class Gated(Recurrent):
    """The LSTM cell. Blocks u* read the input, w* the last output and v* the cell."""

    squash: Activation
    cell_limit = 0

    def step(self, x: Tensor, recurrent: bool = True) -> Tensor:
        gates = {gate: self.blocks["u" + gate](x) for gate in "figo"}
        h, c = self.recall("h", gates["f"]), self.recall("c", gates["f"])
        if recurrent:
            gates = {gate: value + self.blocks["w" + gate](h) for gate, value in gates.items()}

        def opened(gate: str, cell: Tensor) -> Tensor:
            peep = self.blocks["v" + gate](cell) if "v" + gate in self.blocks else 0
            return torch.sigmoid(gates[gate] + peep)

        c = opened("f", c) * c + opened("i", c) * self.squash(gates["g"])
        h = opened("o", c) * self.squash(c)
        self.remember(h=h, c=c.clamp(-self.cell_limit, self.cell_limit) if self.cell_limit else c)
        return h


@layer("lstm")
class Lstm(Gated):
    """Long short-term memory."""

    takes_vector = True

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.shape = Shape(self.section.integer("output", 1, 1))
        self.squash = torch.tanh
        for side, source in (("w", self.shape), ("u", site.shape)):
            for gate in site.dialect.lstm_gates:
                self.add(side + gate, MatrixBlock(site, source, self.shape.c, linear))

    def forward(self, x: Tensor) -> Tensor:
        return self.step(x)


@layer("conv_lstm")
class ConvLstm(Gated):
    """An LSTM made of convolutions, with optional peepholes or a bottleneck."""

    training_keys = "time_normalizer"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        section = self.section
        self.shape = state = site.shape._replace(c=section.integer("output", 1, 1))
        geometry = self.check_keeps_size(Geometry.read(site, 3))
        activation = read_activation(site, "linear")
        self.squash = read_activation(site, "tanh", key="lstm_activation")
        self.cell_limit = section.integer(
            "state_constrain", 32 * site.net.integer("time_steps", 1, 1), 0
        )
        self.bottleneck, self.shortcut = section.flag("bottleneck"), section.flag("shortcut")
        if self.bottleneck and state != site.shape:
            raise section.error(
                f"a bottleneck needs output={site.shape.c}, like its input", "output"
            )
        sources = dict.fromkeys(["vf", "vi", "vo"] if section.flag("peephole") else [], state)
        if self.bottleneck:
            sources["wf"] = state._replace(c=2 * state.c)
        else:
            sources |= dict.fromkeys(["wf", "wi", "wg", "wo"], state)
        for name, source in (sources | dict.fromkeys(["uf", "ui", "ug", "uo"], site.shape)).items():
            self.add(name, ConvBlock(site, source, state.c, geometry, activation))

    def forward(self, x: Tensor) -> Tensor:
        if not self.bottleneck:
            return self.step(x)
        squeezed = self.squash(self.blocks["wf"](torch.cat([self.recall("h", x), x], 1)))
        h = self.step(squeezed, recurrent=False)
        if not self.shortcut:
            return h
        size = planes(x).size
        return h + F.pad(squeezed.flatten(1)[:, : size // 2], [0, size - size // 2]).view_as(h)


@layer("history")
class History(Layer):
    """Room for earlier time steps. Darknet's detectors run one step, so the rest stays 0."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.shape = site.shape._replace(
            c=site.shape.c * self.section.integer("history_size", 4, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, [0, 0, 0, 0, 0, self.shape.c - self.input_shape.c])
