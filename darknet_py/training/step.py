"""One iteration: the passes over a batch, and Darknet's update."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from darknet_py.network.darknet import Darknet
from darknet_py.network.layers import Layer
from darknet_py.network.layers.base import is_ours
from darknet_py.network.layers.blocks import Norm
from darknet_py.training.group import Group
from darknet_py.training.losses import Loss
from darknet_py.training.schedule import Schedule


class LossInputs(nn.Module):
    def __init__(self, net: Darknet, losses: Sequence[Loss]) -> None:
        super().__init__()
        self.net = net
        self.sources = [loss.layer.sources[0] for loss in losses]
        self.silent = [loss.layer.section.flag("onlyforward") for loss in losses]

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs = zip(self.net.run(x, self.sources), self.silent, strict=True)
        return [y.detach() if silent else y for y, silent in outputs]


class Stepper:
    def __init__(
        self,
        net: Darknet,
        schedule: Schedule,
        group: Group,
        losses: Sequence[Loss],
        bf16: bool = False,
    ) -> None:
        """With `bf16` the layers compute in it; weights, losses and the update stay float32."""
        self._mixed = partial(torch.autocast, group.device.type, torch.bfloat16, bf16)
        self.net, self.schedule, self.group, self.losses = net, schedule, group, losses
        net.place(group.device)
        for module in net.modules():
            if isinstance(module, Norm) and group.device.type == "cpu":
                module.momentum = net.dialect.cpu_norm_momentum
        self._still: list[nn.Module] = []  # whose statistics the weights file does not hold
        self._owned = self._parameters_by_layer()
        # Darknet's update is SGD with momentum on the batch's mean gradient.
        groups: dict[tuple[float, bool], list[Tensor]] = {}
        for layer, parameters in self._owned.items():
            for name, parameter in parameters.items():
                decays = name.endswith("weight") and layer.decays
                groups.setdefault((layer.section.number("learning_rate", 1), decays), []).append(
                    parameter
                )
        self.optimizer = torch.optim.SGD(
            [
                {"params": parameters, "share": share, "weight_decay": schedule.decay * decays}
                for (share, decays), parameters in groups.items()
            ],
            momentum=schedule.momentum,
            foreach=True,
        )
        self._frozen: tuple[int, set[int]] | None = None
        self._module: nn.Module = LossInputs(net, losses)
        self._hooks = [
            layer.register_forward_hook(lambda _layer, _inputs, output: output.detach())
            for layer in net.layers
            if layer.section.flag("onlyforward")
        ]

    def _parameters_by_layer(self) -> dict[Layer, dict[str, nn.Parameter]]:
        owned, seen = {}, set[nn.Parameter]()
        for layer in self.net.layers:
            # What the weights file does not hold must stay as it is, or saving would lose it.
            saved = {array.values.untyped_storage().data_ptr() for array in layer.arrays()}
            for parameter in set(layer.parameters()) - seen:
                if parameter.untyped_storage().data_ptr() not in saved:
                    parameter.requires_grad_(False)
            if not is_ours(layer):
                self._still += [
                    module
                    for module in layer.modules()
                    if (mean := getattr(module, "running_mean", None)) is not None
                    and mean.untyped_storage().data_ptr() not in saved
                ]
            learned = {
                n: p for n, p in layer.named_parameters() if p.requires_grad and p not in seen
            }
            seen.update(learned.values())
            owned[layer] = learned
        return owned

    def _freeze(self, iteration: int) -> None:
        """stopbackward=1 freezes a layer and all before it, and N does so through iteration N.
        dont_update=N holds the layer's own weights through iteration N (update_network_gpu)."""
        layers = self.net.layers
        stops = ((layer.index, layer.section.integer("stopbackward", 0)) for layer in layers)
        frozen = max((i for i, until in stops if until == 1 or until >= iteration), default=-1)
        held = {x.index for x in layers if x.section.integer("dont_update", 0) >= iteration}
        if (frozen, held) == self._frozen:
            return
        self._frozen = frozen, held
        for layer, parameters in self._owned.items():
            layer.train(layer.index > frozen)
            for parameter in parameters.values():
                parameter.requires_grad_(layer.index > frozen and layer.index not in held)
        for module in self._still:
            module.training = False
        if self.group.size > 1 and any(p.requires_grad for p in self.net.parameters()):
            self._module = DistributedDataParallel(
                LossInputs(self.net, self.losses),
                broadcast_buffers=False,
                find_unused_parameters=True,
            )

    def __call__(self, images: Tensor, truths: Tensor, iteration: int) -> float:
        """Learn from this process's share of a batch, and return its part of the batch's loss."""
        schedule = self.schedule
        self._freeze(iteration)
        size = images.shape[3], images.shape[2]
        passes = list(
            zip(images.split(schedule.mini_batch), truths.split(schedule.mini_batch), strict=True)
        )
        loss = images.new_zeros(())
        seen = (iteration - 1) * schedule.batch
        for number, (x, wanted) in enumerate(passes, 1):
            seen += len(x) * self.group.size
            module: Any = self._module
            waits = number < len(passes) and isinstance(module, DistributedDataParallel)
            with module.no_sync() if waits else nullcontext():
                with self._mixed():
                    outputs = [y.float() for y in module(x)]
                live = []
                for f, y in zip(self.losses, outputs, strict=True):
                    with torch.no_grad():
                        delta = f(y, wanted, size, seen)
                        loss += f.cost(y, wanted, delta)
                    if y.requires_grad:
                        live.append((y, delta))
                scale = -self.group.size / schedule.batch  # the processes' gradients are averaged
                torch.autograd.backward([y for y, _ in live], [delta * scale for _, delta in live])
        for settings in self.optimizer.param_groups:
            settings["lr"] = schedule.rate(iteration) * settings["share"]
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(loss) / schedule.batch

    def close(self) -> None:
        """Leave the network as an ordinary one."""
        for hook in self._hooks:
            hook.remove()
        self.net.eval()
