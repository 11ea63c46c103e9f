"""How each kind of file that we write begins. An output replaces only one of its own kind."""

import os
import re
from typing import NamedTuple

from darknet_py.common.errors import UsageError
from darknet_py.common.files import MARK, StrPath, protect, reading

ENDS = 1 << 14  # bytes read from each end of a file


class Kind(NamedTuple):
    what: str
    pattern: str  # matches the start of the file, less its white space

    def holds(self, path: StrPath) -> bool:
        with reading(path), open(path, "rb") as stream:
            data = stream.read(ENDS)
            stream.seek(max(stream.seek(0, os.SEEK_END) - ENDS, len(data)))
            data += stream.read()
        return not data or bool(re.match(f"(?s){self.pattern}".encode(), b"".join(data.split())))

    def check(self, path: StrPath | None, *inputs: StrPath | None) -> None:
        """Refuse an output that would replace an input, or a file of another kind."""
        if path is None or path == "-":
            return
        protect(path, *inputs)
        if os.path.isfile(path) and not self.holds(path):
            raise UsageError(
                f"{path}: exists and is not {self.what} of ours, so it is kept; name another "
                "output, or remove it"
            )


_LINE = r'\{"source":"([^"\\]|\\.)*","frame":\d+,("time":[-+\d.e]+,("utc":"[^"]+",)?)?'
DETECTIONS = Kind("a file of detections", _LINE + r'"width":\d+,"height":\d+,"detections":')
CLASSES = Kind("a file of classes", _LINE + r'"classes":')
TABLE = Kind("a CSV file", "source,frame,class_id,name,confidence,")
SCORES = Kind("a report of scores", r'\{("definition":\{"text"|"images":\d+,"detections":\d)')
PAGE = Kind("a report", f'<!doctypehtml>.{{,99}}<metaname="generator"content="{MARK}report">')
SUMMARY = Kind("a summary", r'\{"cfg":"([^"\\]|\\.)*","dialect":"[\w-]+","dialect_reason"')
COMPARISON = Kind("a comparison", r'\{"found":".*"expected":".*"tolerance":')
TIMINGS = Kind("a file of timings", r'\[\{"engine":"\w+","device":')
MODELS = Kind("a list of models", r'\[\{"name":"[^"]+","classes":"\w+","dialect":')
ANCHORS = Kind("a report of anchors", r'\{"anchors":[^"]+"masks":[^"]+"mean_iou":')
ANCHOR_LINE = Kind("a line of anchors", r"[\d.,]+\Z")
LABELS = Kind("a label file", r"(\xef\xbb\xbf)?[-+\d.e]*\Z")
COCO_RESULTS = Kind(
    "a file of COCO results", r'\[(\]\Z|\{"image_id":[^{}]+,"bbox":\[[^]]+\],"score":)'
)
VOC_RESULTS = Kind("a file of VOC results", r"[^\0]{,999}?(\d+\.\d{6}){5}")
DARKNET_RESULTS = Kind("a file of results", r'\[(\]?\Z|\{"frame_id":)')
CHART = Kind("a chart", f".*{MARK}")
VIDEO = Kind("a video", f".*{MARK}")
SNAPSHOT = Kind("a picture", f".*{MARK}")
ONNX = Kind("an export", f".{{,8}}{MARK}")
NCNN_PARAM = Kind("an export", rf"7767517\d+Input{MARK}")
NCNN_END = f"\0\0{MARK}".encode()  # 12 bytes, as ncnn's weights come in fours
NCNN_BIN = Kind("an export", rf".*\0{MARK}\Z")
LITERT = Kind("an export", rf".{{,4}}TFL3.*\0{MARK}\Z")
DUMP = Kind("a dump", r"PK.{,40}input\.npy.*meta\.npy")
