"""dnn.install(version). It changes cv2 for good, so each case has a process of its own."""

from pathlib import Path

import pytest
from support import QR_CFG, QR_PICTURE, QR_WEIGHTS, python

from darknet_py import DarknetError, dnn

SCRIPT = """
import sys, cv2
net = cv2.dnn.readNet(*sys.argv[1:3])
model = cv2.dnn_DetectionModel(net)
model.setInputParams(1 / 255, (320, 320), swapRB=True)
found = model.detect(cv2.imread(sys.argv[3]), 0.5, 0.4)
kept = cv2.dnn.NMSBoxes([[0, 0, 5, 5], [9, 9, 5, 5]], [0.9, 0.8], 0.5, 0.4)
print(cv2.__version__, cv2.getVersionMinor(), type(net.getLayerNames()).__name__)
print(*(array.shape for array in (net.getUnconnectedOutLayers(), kept, *found)))
print(int(kept[1]), "%.0f" % found[1][0], cv2.dnn.NMSBoxes([], [], 0.5, 0.4))
"""


@pytest.mark.parametrize(
    ("version", "banner", "shapes"),
    [
        ("4.5.3.56", "4.5.3 5 list", "(2, 1) (2, 1) (3, 1) (3, 1) (3, 4)"),
        ("4.5.4", "4.5.4 5 tuple", "(2,) (2,) (3,) (3,) (3, 4)"),
    ],
)
def test_results_have_the_forms_that_this_opencv_gave(version, banner, shapes):
    Path("old.py").write_text(SCRIPT)
    files = QR_CFG, QR_WEIGHTS, QR_PICTURE
    done = python("-m", "darknet_py.dnn", "--opencv", version, "old.py", *files)
    assert done.stdout.splitlines() == [banner, shapes, "1 1 ()"]


@pytest.mark.parametrize("version", ["", "4", "latest", 4.1])
def test_what_is_no_version_is_refused(version):
    with pytest.raises(DarknetError, match="not an OpenCV version"):
        dnn.install(version)
