"""The processes of one training run: this one alone, or those that torchrun started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import nn

from darknet_py.engines.choose import pick_device
from darknet_py.engines.torch_engine import open_device
from darknet_py.errors import DarknetError

T = TypeVar("T")


@dataclass(frozen=True)
class Group:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def total(self, *values: float) -> list[float]:
        """Each value, summed over the processes."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, device=self.device)
        dist.all_reduce(tensor)
        return tensor.tolist()

    def by_leader(self, work: Callable[[], T]) -> T:
        """The leader does the work; all get its result, or its refusal."""
        outcome: list[Any] = [None]
        if self.size == 1:
            return work()
        if self.leads:
            try:
                outcome[0] = work()
            except DarknetError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], DarknetError):
            raise outcome[0]
        return cast(T, outcome[0])

    def share_statistics(self, net: nn.Module) -> None:
        """Each process has seen other pictures; their batch-norm statistics are averaged."""
        for name, buffer in net.named_buffers():
            if self.size > 1 and name.endswith((".mean", ".variance")):
                dist.all_reduce(buffer)
                buffer /= self.size


@contextmanager
def joined(device: str) -> Iterator[Group]:
    size, device = int(os.environ.get("WORLD_SIZE", 1)), pick_device(device)
    if size == 1:
        yield Group(open_device(device))
        return
    if device.startswith("cuda"):
        device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        torch.cuda.set_device(open_device(device))
    # The others wait while the leader scores the validation set.
    dist.init_process_group(
        "nccl" if device.startswith("cuda") else "gloo", timeout=timedelta(hours=2)
    )
    try:
        yield Group(open_device(device), dist.get_rank(), size)
    finally:
        dist.destroy_process_group()
