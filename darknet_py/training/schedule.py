"""The batch sizes and the learning rate that a cfg's [net] asks for."""

import math
import random

from darknet_py.formats.cfg import Section

POLICIES = ("constant", "steps", "step", "exp", "poly", "sigmoid", "random", "sgdr")
BURN_IN_PARTS = 6  # a schedule of our making warms up for at most this fraction of the run


class Schedule:
    def __init__(self, net: Section, iterations: int | None = None) -> None:
        subdivisions = net.integer("subdivisions", 1, 1)
        self.mini_batch = net.integer("batch", 1, 1) // subdivisions
        if not self.mini_batch:
            raise net.error(
                f"subdivisions={subdivisions} is more than batch; lower it", "subdivisions"
            )
        self.batch = self.mini_batch * subdivisions
        self.iterations = iterations or net.integer("max_batches", 0, 0)
        if not self.iterations:
            raise net.error("max_batches is missing or 0; set it to the number of iterations")
        self.momentum, self.decay = net.number("momentum", 0.9), net.number("decay", 1e-4)
        self.base = net.number("learning_rate", 0.001)
        for key, value in (
            ("momentum", self.momentum),
            ("decay", self.decay),
            ("learning_rate", self.base),
        ):
            if value < 0:
                raise net.error(f"{key} must not be negative", key)
        self.burn_in, self.power = net.integer("burn_in", 0, 0), net.number("power", 4)
        self.policy = net.choice("policy", "constant", POLICIES)
        self.step, self.scale = net.integer("step", 1, 1), net.number("scale", 1)
        self.gamma, self.least = net.number("gamma", 1), net.number("learning_rate_min", 1e-5)
        self.cycle = net.integer("sgdr_cycle", self.iterations, 1)
        self.cycle_growth = net.integer("sgdr_mult", 2, 1)
        self.steps: list[tuple[int, float]] = []
        if self.policy == "steps":
            steps, scales = net.integers("steps", None), net.numbers("scales", None)
            if len(scales) < len(steps):
                raise net.error(
                    f"scales needs one number for each of the {len(steps)} steps", "scales"
                )
            self.steps = list(zip(steps, scales, strict=False))
        if (stated := net.integer("max_batches", 0, 0)) and stated != self.iterations:
            self.burn_in = min(self.burn_in, self.iterations // BURN_IN_PARTS)
            self.steps = [(step * self.iterations // stated, scale) for step, scale in self.steps]

    def rate(self, n: int) -> float:
        """The learning rate of iteration n, counted from 1."""
        return self.base * float(self._factor(n))

    def _factor(self, n: int) -> float:
        if n < self.burn_in:
            return math.pow(n / self.burn_in, self.power)
        match self.policy:
            case "steps":
                return math.prod(scale for step, scale in self.steps if step <= n)
            case "step":
                return self.scale ** (n // self.step)
            case "exp":
                return self.gamma**n
            case "poly":
                return math.pow(max(1 - n / self.iterations, 0), self.power)
            case "sigmoid":
                return 1 / (1 + math.exp(min(self.gamma * (n - self.step), 700)))
            case "random":
                return math.pow(random.Random(n).random(), self.power)
            case "sgdr":
                cycle = self.cycle
                while n > cycle:
                    n, cycle = n - cycle, cycle * self.cycle_growth
                floor = self.least / self.base if self.base else 0
                return floor + (1 - floor) * (1 + math.cos(math.pi * n / cycle)) / 2
        return 1.0
