"""Charts, drawn without a screen."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from darknet_py.common import kinds
from darknet_py.common.errors import DarknetError
from darknet_py.common.files import MARK, StrPath, replacing
from darknet_py.common.installs import needs_full

FORMATS: dict[str, dict[str, Any]] = {  # and how each takes our mark
    "png": {"metadata": {"Software": MARK}},
    "svg": {"metadata": {"Creator": MARK}},
    "pdf": {"metadata": {"Creator": MARK}},
    "jpg": {"pil_kwargs": {"comment": MARK}},
}


def chart_format(path: StrPath) -> str:
    kind = os.path.splitext(path)[1][1:].lower()
    if kind not in FORMATS:
        raise DarknetError(f"{path}: a chart's name ends in .{', .'.join(FORMATS)}")
    return kind


def check_path(path: StrPath | None) -> None:
    """Fail before the work that is to be drawn."""
    if path is not None:
        chart_format(path)
        needs_full("matplotlib", "a chart")
        kinds.CHART.check(path)


@contextmanager
def chart(path: StrPath, title: str, x_label: str, y_label: str) -> Iterator[Any]:
    """Axes to draw on, saved when the block ends."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    kind = chart_format(path)
    with rc_context({"text.parse_math": False}):  # a name with a $ stays a name
        figure = Figure(figsize=(8, 4.5), dpi=120, layout="constrained")
        axes = figure.subplots()
        axes.set(title=title, xlabel=x_label, ylabel=y_label)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
        yield axes
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":  # the default labels are written as mathematics
                axis.set_major_formatter("{x:g}")
                low, high = axis.get_view_interval()
                axis.set_minor_formatter("{x:g}" if high < 20 * low else "")
        with replacing(path) as stream:
            figure.savefig(stream, format=kind, **FORMATS[kind])
