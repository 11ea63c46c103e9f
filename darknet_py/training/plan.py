"""What a training job is asked to do, and the cfg and names that follow from it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from darknet_py.common.errors import DarknetError
from darknet_py.common.files import StrPath
from darknet_py.common.progress import announce
from darknet_py.engines.options import Options
from darknet_py.evaluation.dataset import Data
from darknet_py.formats.cfg import Config
from darknet_py.formats.names import class_names, names_and_file, same_names
from darknet_py.media.images import read_image
from darknet_py.media.reading import Reader
from darknet_py.network.darknet import build_network
from darknet_py.network.fitting import class_count
from darknet_py.training import template


@dataclass(frozen=True)
class Plan:
    data: StrPath
    cfg: StrPath
    weights: StrPath | None = None
    valid: StrPath | None = None  # default: the data set's
    out: StrPath | None = None  # default: the .data file's backup folder
    seed: int = 0
    iterations: int | None = None  # default: the cfg's max_batches
    batch: int | None = None
    map_every: int | None = None  # iterations; 0 for never
    map_epochs: float | None = None  # the same, in passes over the data
    resume: bool | None = None  # see Claimant.claim
    count_from_seen: bool = False  # go on from the weights' own counter, as Darknet does
    as_darknet: bool = False  # take the cfg and the lists as they are, and write only weights
    stock_names: Path | None = None  # those of a named model, whose cfg is only a pattern
    options: Options = Options()
    reader: Reader = read_image
    on_chart: Callable[[Path], None] | None = None  # gets the file whenever it is drawn

    def fitted(self, base: Config, data: Data) -> tuple[Config, Sequence[str]]:
        """The cfg to train and its classes. One that has the set's class count is the user's own
        work, and keeps its schedule."""
        net = build_network(base, None, self.options.dialect, self.options.size)
        count = class_count(net)
        if self.as_darknet or not count:
            return base, class_names(data.names, base, data.checked(count)) if count else []
        names = self._names(data, base, count, is_classifier=not net.heads)
        if len(names) == count and not self.stock_names:
            config = template.with_batch(base, self.batch) if self.batch else base
        else:
            new = len(names) != count
            config = template.new_cfg(net, len(names), self.iterations, self.batch, new)
            keys = (f"{key}={config.net.text(key)}" for key in ("batch", "max_batches", "steps"))
            announce(f"{Path(self.cfg).name}: fitted to {len(names)} classes: {', '.join(keys)}")
        if bounds := template.gaussian_bounds(net):
            added = dict.fromkeys(f"{key}={value}" for (_, key), value in bounds.items())
            announce(f"{Path(self.cfg).name}: its Gaussian heads get {' and '.join(added)}")
            config = config.edited(bounds)
        return config, names

    def _names(self, data: Data, base: Config, count: int, is_classifier: bool) -> Sequence[str]:
        if (theirs := data.class_names(classifier=is_classifier)) is None:
            stated = data.file.options.integer("classes", 0, 0) if data.file else 0
            if not stated and self.stock_names:
                stated = 1 + int(
                    max(r[:, 0].max(initial=0) for r in data.labelled("all", None).labels)
                )
            if stated not in (0, count):
                return [str(number) for number in range(stated)]
            names, path = names_and_file(self.stock_names, base, count)
            if path:
                announce(f"the data set has no class names, so those in {path.name} are used")
            return names
        if len(theirs) == count and not data.file:  # heads that are kept know the model's order
            with suppress(DarknetError):
                if same_names(theirs, own := class_names(self.stock_names, base, count)):
                    return own
        return theirs
