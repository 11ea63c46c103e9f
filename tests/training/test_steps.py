"""Whole steps against those that tools/record_steps.py recorded in both forks."""

import numpy as np
import pytest
import torch
from support import CASES

from darknet_py import Darknet
from darknet_py.network.layers.blocks import Filters, Norm
from darknet_py.training.group import Group
from darknet_py.training.losses import losses_of
from darknet_py.training.schedule import Schedule
from darknet_py.training.step import Stepper
from darknet_py.training.support import check_trainable

FOLDER = CASES / "steps"
NAMES = sorted(path.stem for path in FOLDER.glob("*-*.npz"))
SMALL = [name for name in NAMES if name.endswith("small-norm")]
TOLERANCE = 1e-3


def errors(name):
    """By array: how far ours ends from Darknet's, over how far Darknet moved it."""
    case, batch = np.load(FOLDER / f"{name}.npz"), np.load(FOLDER / "batch.npz")
    fork = name.split("-")[0]
    net, before, theirs = (
        Darknet.load(case["cfg"].tobytes(), case[key].tobytes(), fork)
        for key in ("before", "before", "after")
    )
    check_trainable(net, net.config)
    for module in net.modules():
        # AlexeyAB's backward_batchnorm_layer() forgets the bias, which its GPU code trains.
        if fork == "alexeyab" and isinstance(module, Filters) and module.norm:
            module.bias.register_hook(torch.zeros_like)
    stepper = Stepper(net, Schedule(net.config.net), Group(torch.device("cpu")), losses_of(net))
    images, truths = torch.from_numpy(batch["images"]) / 255, torch.from_numpy(batch["truths"])
    for step in range(case["steps"]):
        stepper(images.roll(step, 0), truths.roll(step, 0), step + 1)
    ours, start = net.state_dict(), before.state_dict()
    return {
        key: float((ours[key] - end).abs().max() / (end - start[key]).abs().max().clamp(min=1e-9))
        for key, end in theirs.state_dict().items()
    }


@pytest.mark.parametrize("name", [name for name in NAMES if name not in SMALL])
def test_steps_move_every_array_as_darknet_does(name):
    assert {key: error for key, error in errors(name).items() if not error < TOLERANCE} == {}


def darknets_norm(self, x, bias):
    """variance_cpu() divides by N-1, and normalize_delta_cpu() goes on as if it were N."""
    count, centred = x[:, 0].numel(), x - x.mean((0, 2, 3), keepdim=True)
    biased = centred.square().mean((0, 2, 3))
    variance = biased + biased.detach() / (count - 1)
    self.mean.lerp_(x.detach().mean((0, 2, 3)), self.momentum)
    self.variance.lerp_(variance.detach(), self.momentum)
    return centred * (self.scale / (variance + 1e-5).sqrt()).view(-1, 1, 1) + bias.view(-1, 1, 1)


@pytest.mark.parametrize("name", SMALL)
def test_a_batch_norm_over_few_values_differs_only_by_darknets_variance(name, monkeypatch):
    assert max(errors(name).values()) > TOLERANCE
    monkeypatch.setattr(Norm, "forward", darknets_norm)
    assert max(errors(name).values()) < TOLERANCE
