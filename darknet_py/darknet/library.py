"""What a script holds in place of libdarknet: our calls, under their names in C."""

from collections.abc import Callable
from typing import Any, NoReturn

from darknet_py.common.errors import DarknetError
from darknet_py.darknet import candidates, loading, network, pictures, showing
from darknet_py.darknet.structures import write_int


def nothing(*_: object) -> None:
    """Python frees what a script lets go of, and there is no C library to start or to quieten."""


def _dimensions(net: network.Network, *sides: Any) -> None:
    for side, value in zip(sides, network.network_dimensions(net), strict=True):
        write_int(side, value)


CALLS: dict[str, Callable[..., Any]] = {
    "copy_image_from_bytes": pictures.copy_image_from_bytes,
    "cuda_set_device": loading.set_gpu,
    "darknet_network_dimensions": _dimensions,
    "darknet_set_output_stream": nothing,
    "darknet_set_verbose": nothing,
    "darknet_show_version_info": showing.show_version_info,
    "darknet_version_short": showing.version_short,
    "darknet_version_string": showing.version_string,
    "do_nms_obj": candidates.do_nms_obj,
    "do_nms_sort": candidates.do_nms_sort,
    "get_metadata": loading.load_meta,
    "get_network_boxes": candidates.get_network_boxes,
    "init_cpu": nothing,
    "letterbox_image": pictures.letterbox_image,
    "load_image_color": pictures.load_image,
    "load_image_v2": pictures.load_image,
    "load_network": loading.load_net,
    "load_network_custom": loading.load_net_custom,
    "make_image": pictures.make_image,
    "network_height": network.network_height,
    "network_predict": network.predict,
    "network_predict_batch": candidates.network_predict_batch,
    "network_predict_image": network.predict_image,
    "network_predict_image_letterbox": network.predict_image_letterbox,
    "network_predict_ptr": network.predict,
    "network_width": network.network_width,
    "reset_rnn": network.reset_rnn,
    "rgbgr_image": pictures.rgbgr_image,
}


class Library:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def missing(*_: object) -> NoReturn:  # scripts bind many more than they call
            raise DarknetError(f"libdarknet's {name} is not provided; see docs/migrating.md")

        return CALLS.get(name, nothing if name.startswith("free_") else missing)


lib = Library()
