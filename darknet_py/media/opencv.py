"""OpenCV, with a plain message when it cannot load. Every other module takes it from here."""

from darknet_py.common.errors import DarknetError, first_line

try:
    import cv2
except ImportError as error:
    raise DarknetError(
        f"OpenCV cannot load ({first_line(error)}); on a server, run: "
        "apt-get install libgl1 libglib2.0-0 (or dnf install mesa-libGL glib2)"
    ) from error

__all__ = ["IS_OPENCV_5", "cv2"]

IS_OPENCV_5 = int(cv2.__version__.split(".")[0]) >= 5
