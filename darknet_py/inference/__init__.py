"""From pictures to results: resizing, NMS, `Detector` and `Classifier`."""
