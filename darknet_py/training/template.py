"""A cfg for the user's own classes, made from a stock one."""

from darknet_py import loading
from darknet_py.errors import DarknetError
from darknet_py.fitting import with_classes
from darknet_py.formats.cfg import Config
from darknet_py.layers.heads import Size
from darknet_py.training.schedule import BURN_IN_PARTS

# AlexeyAB's rule of thumb.
ITERATIONS_PER_CLASS = 2000
LEAST_ITERATIONS = 6000


def new_cfg(
    base: Config,
    classes: int,
    size: Size | None = None,
    iterations: int | None = None,
    batch: int | None = None,
) -> Config:
    net = loading.outline(base, None, "auto", size)
    if not net.heads:
        raise DarknetError(f"{base.source.name}: has no detection head; start from a detector")
    iterations = iterations or max(LEAST_ITERATIONS, ITERATIONS_PER_CLASS * classes)
    stated = base.net.integer("batch", 1, 1)
    batch = batch or (stated if stated > 1 else 64)
    # The base's share for one pass is known to fit in memory; a testing cfg gives no hint.
    share = stated // base.net.integer("subdivisions", 1, 1) if stated > 1 else 4
    settings = {
        "width": net.size[0],
        "height": net.size[1],
        "batch": batch,
        "subdivisions": batch // max(n for n in range(1, max(share, 1) + 1) if batch % n == 0),
        "max_batches": iterations,
        "burn_in": min(1000, iterations // BURN_IN_PARTS),
        "policy": "steps",
        "steps": f"{iterations * 8 // 10},{iterations * 9 // 10}",
        "scales": "0.1,0.1",
    }
    config = with_classes(net, classes).edited({(-1, key): v for key, v in settings.items()})
    loading.outline(config, None, "auto", None)  # never hand over a cfg that does not build
    return config
