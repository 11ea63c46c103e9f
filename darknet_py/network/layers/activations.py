"""Darknet's activation functions (activations.h), by their cfg names."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.common.errors import DarknetError, nearest, quoted
from darknet_py.formats import dialect
from darknet_py.network.layers.base import Site

Activation = Callable[[Tensor], Tensor]


def linear(x: Tensor) -> Tensor:
    return x


def ramp(x: Tensor) -> Tensor:
    return F.relu(x) + 0.1 * x


def loggy(x: Tensor) -> Tensor:
    return 2 * torch.sigmoid(x) - 1


def selu(x: Tensor) -> Tensor:
    return 1.0507 * F.elu(x, 1.6732)


def lhtan(x: Tensor) -> Tensor:
    inside = x.clamp(0, 1)
    return inside + 0.001 * (x - inside)


def plse(x: Tensor) -> Tensor:
    inside = x.clamp(-4, 4)
    return 0.125 * inside + 0.5 + 0.01 * (x - inside)


def stair(x: Tensor) -> Tensor:
    step = torch.floor(x / 2)
    return step + F.relu(x - 2 * step - 1)


def hard_mish(x: Tensor) -> Tensor:
    return x * (x / 2 + 1).clamp(0, 1)


def normalize_channels(x: Tensor) -> Tensor:
    return _share(F.relu(x))


def normalize_channels_softmax(x: Tensor) -> Tensor:
    return _share(x.exp())


def normalize_channels_softmax_maxval(x: Tensor) -> Tensor:
    return _share((x - x.amax(1, keepdim=True)).exp())


def _share(x: Tensor) -> Tensor:
    return x / (x.sum(1, keepdim=True) + 1e-4)


ANYWHERE: dict[str, Activation] = {
    "linear": linear,
    "relu": F.relu,
    "leaky": partial(F.leaky_relu, negative_slope=0.1),
    "revleaky": partial(F.leaky_relu, negative_slope=0.1),
    "relie": partial(F.leaky_relu, negative_slope=0.01),
    "logistic": torch.sigmoid,
    "tanh": torch.tanh,
    "ramp": ramp,
    "loggy": loggy,
    "elu": F.elu,
    "selu": selu,
    "hardtan": F.hardtanh,
    "lhtan": lhtan,
    "plse": plse,
    "stair": stair,
    "relu6": F.relu6,  # as on AlexeyAB's GPU; its CPU code gives 0
    "gelu": partial(F.gelu, approximate="tanh"),
}
IN_SHORTCUTS: dict[str, Activation] = ANYWHERE | {"swish": F.silu, "silu": F.silu, "mish": F.mish}
IN_CONVOLUTIONS: dict[str, Activation] = IN_SHORTCUTS | {
    "hard_mish": hard_mish,
    "normalize_channels": normalize_channels,
    "normalize_channels_softmax": normalize_channels_softmax,
    "normalize_channels_softmax_maxval": normalize_channels_softmax_maxval,
}
OWN: dict[str, Activation] = {}


def activation(name: str) -> Callable[[Activation], Activation]:
    """Register a function of one tensor as `activation=name`, in any layer."""
    if not isinstance(name, str):
        raise DarknetError('an activation needs the name in the cfg, as in @activation("h_swish")')
    if name in IN_CONVOLUTIONS:
        raise DarknetError(f"{name} is one of Darknet's activations; give yours another name")

    def register(function: Activation) -> Activation:
        OWN[name] = function
        return function

    return register


def read_activation(
    site: Site, default: str, allowed: dict[str, Activation] = ANYWHERE, key: str = "activation"
) -> Activation:
    section = site.section
    name = section.text(key, default)
    if name in OWN:
        site.is_extended = True
        return OWN[name]
    fallback = "Darknet silently uses relu there, so write relu if Darknet trained it"
    if name not in IN_CONVOLUTIONS:
        raise section.error(
            f"{key}={quoted(name)} is unknown (the nearest is {nearest(name, IN_CONVOLUTIONS)}); "
            + f"{fallback}, or else define it with darknet_py.activation",
            key,
        )
    fork = dialect.other(site.dialect).fork
    if name in dialect.ONLY[fork].activations.split():
        raise section.error(
            f"only {fork} knows {key}={name}, so use that dialect; {site.dialect.fork}'s "
            + fallback,
            key,
        )
    if name not in allowed:
        raise section.error(f"Darknet has no {name} in this kind of layer; use another {key}", key)
    return allowed[name]
