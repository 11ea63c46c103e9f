"""`cv2.dnn.DetectionModel` and `ClassificationModel` (OpenCV's model.cpp), over our `Net`."""

import os
from typing import Any, ClassVar, Self

import numpy as np

from darknet_py.dnn.net import DnnError, Net, is_darknet_file, readNet
from darknet_py.dnn.versions import vector
from darknet_py.media.opencv import cv2


class Model:
    original: ClassVar[Any]  # OpenCV's class, which takes every other kind of network

    def __new__(cls, model: Any = None, config: Any = "", *, network: Any = None) -> Any:
        model = model if network is None else network
        if isinstance(model, Net) or is_darknet_file(model) or is_darknet_file(config):
            return super().__new__(cls)
        return (
            cls.original(model, config)
            if isinstance(model, str | os.PathLike)
            else cls.original(model)
        )

    def __init__(self, model: Any = None, config: Any = "", *, network: Any = None) -> None:
        model = model if network is None else network
        self.net: Net = model if isinstance(model, Net) else readNet(model, config)
        self._outputs = self.net.getUnconnectedOutLayersNames()
        self.setInputParams()

    def setInputParams(
        self,
        scale: float = 1.0,
        size: Any = (0, 0),
        mean: Any = (0, 0, 0),
        swapRB: bool = False,
        crop: bool = False,
    ) -> None:
        self._input = cv2.dnn.Image2BlobParams()
        self.setInputScale((scale,) * 4).setInputSize(size).setInputMean(mean)
        self.setInputSwapRB(swapRB).setInputCrop(crop)

    def setInputSize(
        self, size: Any = None, height: int | None = None, width: int | None = None
    ) -> Self:
        size = tuple(size) if height is None else (size if width is None else width, height)
        self._input.size = size if all(size) else self.net.size
        return self

    def setInputScale(self, scale: Any) -> Self:
        self._input.scalefactor = scale if np.ndim(scale) else (scale,) * 4
        return self

    def setInputMean(self, mean: Any) -> Self:
        self._input.mean = mean
        return self

    def setInputSwapRB(self, swapRB: bool) -> Self:
        self._input.swapRB = bool(swapRB)
        return self

    def setInputCrop(self, crop: bool) -> Self:
        self._input.paddingmode = cv2.dnn.DNN_PMODE_CROP_CENTER if crop else cv2.dnn.DNN_PMODE_NULL
        return self

    def setOutputNames(self, outNames: Any) -> Self:
        self._outputs = tuple(outNames)
        return self

    def setPreferableBackend(self, backendId: int) -> Self:
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        self.net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        return self

    def predict(self, frame: Any) -> Any:
        blob = cv2.dnn.blobFromImageWithParams(_pixels(frame), self._input)
        if blob.shape[1] != self.net.channels:
            raise DnnError(f"the frame has {blob.shape[1]} channels, not {self.net.channels}")
        return self.net.run(blob, self._outputs)


def _pixels(frame: Any) -> np.ndarray:
    pixels = frame.get() if isinstance(frame, cv2.UMat) else frame
    if not isinstance(pixels, np.ndarray) or not pixels.size:
        raise DnnError("the frame is empty; cv2.imread returns None for a file it cannot read")
    return pixels


class ClassificationModel(Model):
    original = cv2.dnn.ClassificationModel

    def classify(self, frame: Any) -> tuple[int, float]:
        scores = self.predict(frame)[0].ravel()
        return int(scores.argmax()), float(scores.max())


class DetectionModel(Model):
    original = cv2.dnn.DetectionModel

    def __init__(self, model: Any = None, config: Any = "", *, network: Any = None) -> None:
        super().__init__(model, config, network=network)
        self.net.inner_nms = dict.fromkeys(self.net.inner_nms, 0.0)
        self._across_classes = False

    def setNmsAcrossClasses(self, value: bool) -> Self:
        self._across_classes = bool(value)
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def detect(
        self, frame: Any, confThreshold: float = 0.5, nmsThreshold: float = 0.0
    ) -> tuple[Any, Any, Any]:
        """Class numbers, confidences and (left, top, width, height) boxes; three () if none."""
        if not self.net.inner_nms:
            raise DnnError("the network has no detection head; use ClassificationModel")
        frame = _pixels(frame)
        heads = (output for output in self.predict(frame) if output.ndim == 2)
        rows = np.concatenate([rows[rows[:, 4] >= confThreshold] for rows in heads])
        scores = rows[:, 5:].max(1, initial=0)
        rows, scores = rows[scores >= confThreshold], scores[scores >= confThreshold]
        if not len(rows):
            return (), (), ()
        class_ids = rows[:, 5:].argmax(1).astype(np.int32)

        extent = np.array(frame.shape[1::-1], np.int32)
        pixels = (
            (rows[:, :4] * np.tile(extent, 2).astype(np.float32)).clip(-1e9, 1e9).astype(np.int32)
        )
        corner = (pixels[:, :2] - pixels[:, 2:] // 2).clip(0, extent - 1)
        boxes = np.hstack([corner, pixels[:, 2:].clip(1, extent - corner)])
        if not nmsThreshold:
            return vector(class_ids), vector(scores), boxes
        groups = np.zeros_like(class_ids) if self._across_classes else class_ids
        kept = []
        for group in np.unique(groups):
            (members,) = np.nonzero(groups == group)
            survivors = cv2.dnn.NMSBoxes(
                boxes[members].tolist(), scores[members].tolist(), confThreshold, nmsThreshold
            )
            kept += members[list(np.ravel(survivors))].tolist()
        return (
            (vector(class_ids[kept]), vector(scores[kept]), boxes[kept]) if kept else ((), (), ())
        )
