"""Serve several loopback cameras through one model; measure shares, lag and memory. Linux only.

    python -m tools.benchmark_cameras my.cfg my.weights --seconds 300

Each picture shows its number, which gives the time at which the camera had it. Lag runs from then
until its detections are in hand. The first camera is cut for the middle tenth of the run.
The cameras are another process, on the same cores.
"""

import argparse
import io
import multiprocessing
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from darknet_py import Detector
from darknet_py.media.sources import Sources

WIDTH, HEIGHT, BITS = 640, 480, 16
HOST = "127.0.0.1"
Encoder = Callable[[np.ndarray], bytes]


def picture(number: int) -> np.ndarray:
    image = np.full((HEIGHT, WIDTH, 3), 128, np.uint8)
    image[:32] = (255 * (number >> np.arange(BITS) & 1)).repeat(WIDTH // BITS)[:, None]
    return image


def number_of(image: np.ndarray) -> int:
    stripe = WIDTH // BITS
    return int((image[16, stripe // 2 :: stripe, 0] > 127) @ (1 << np.arange(BITS)))


def mjpeg(fps: int) -> Encoder:
    def encode(image: np.ndarray) -> bytes:
        data = cv2.imencode(".jpg", image)[1].tobytes()
        head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(data)}\r\n\r\n"
        return head.encode() + data + b"\r\n"

    return encode


def h264(fps: int) -> Encoder:
    buffer, numbers = io.BytesIO(), count()
    file = av.open(buffer, "w", "mpegts", {"flush_packets": "1"})
    options = {"preset": "ultrafast", "tune": "zerolatency", "g": str(fps), "threads": "1"}
    stream = file.add_stream("libx264", fps, options)
    stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT

    def encode(image: np.ndarray) -> bytes:
        frame = av.VideoFrame.from_ndarray(image, "bgr24")
        frame.pts = next(numbers)
        file.mux(stream.encode(frame))
        data = buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()
        return data

    return encode


FORMATS = {
    "mjpeg": (mjpeg, "multipart/x-mixed-replace; boundary=frame"),
    "h264": (h264, "video/mp2t"),
}


def cameras(args: argparse.Namespace, origin: float, is_cut: Any) -> ThreadingHTTPServer:
    """Picture n is taken at `origin` + n / fps, and the cameras are not in step."""
    encoder, content_type = FORMATS[args.format]

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            index, encode = int(self.path[1:]), encoder(args.fps)
            start = origin + index / args.cameras / args.fps
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            with suppress(OSError):
                for number in count(int((time.time() - start) * args.fps) + 1):
                    if index == 0 and is_cut.value:
                        return
                    time.sleep(max(0, start + number / args.fps - time.time()))
                    self.wfile.write(encode(picture(number)))

        def log_message(self, *args: Any) -> None:
            pass

    return ThreadingHTTPServer((HOST, 0), Camera)


def megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def spread(seconds: np.ndarray) -> str:
    return "{:.0f} / {:.0f} / {:.0f}".format(*1000 * np.percentile(seconds, [50, 99, 100]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg")
    parser.add_argument("weights")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--cameras", type=int, default=4)
    parser.add_argument("--fps", type=int, default=15)
    parser.add_argument("--format", choices=FORMATS, default="mjpeg")
    args = parser.parse_args()

    fork, origin = multiprocessing.get_context("fork"), time.time()
    is_cut = fork.RawValue("b", 0)
    server = cameras(args, origin, is_cut)
    fork.Process(target=server.serve_forever, daemon=True).start()
    addresses = [f"http://{HOST}:{server.server_port}/{index}" for index in range(args.cameras)]
    detector = Detector(args.cfg, args.weights)
    detector(picture(0))

    rows, memory, start = [], dict[int, float](), time.time()
    cut, restored = 0.45 * args.seconds, 0.55 * args.seconds
    request = detector.request(0.25, 0.45, keep_image=True)
    for frame, found in detector.process(Sources(addresses).series(), request):
        now, index = time.time(), addresses.index(frame.source)
        if (passed := now - start) > args.seconds:
            break
        assert frame.moment and frame.moment.utc
        taken = origin + (number_of(found.image) + index / args.cameras) / args.fps
        rows.append((index, passed, now - taken, frame.moment.utc - taken))
        memory[int(5 * passed / args.seconds)] = megabytes()
        is_cut.value = cut < passed < restored

    camera, at, lag, late = np.array(rows).T
    if not (returns := at[(camera == 0) & (at > restored)]).size:
        raise SystemExit("the camera that was cut did not come back")
    began = max(at[camera == index][0] for index in range(args.cameras))
    shares = Counter(camera[(at >= began) & ((at < cut) | (at >= returns[0]))])
    print(f"{len(rows) / (at[-1] - at[0]):.1f} frames a second; all were up after {began:.1f} s")
    print("camera  of an even share, while all are up  lag, ms (median / 99% / most)  utc late, ms")
    for index in range(args.cameras):
        share, own = shares[index] * args.cameras / shares.total(), camera == index
        print(f"{index:6}  {share:34.1%}  {spread(lag[own]):>29}  {spread(late[own])}")
    print(f"{(lag > 0.3).sum()} of {len(lag)} over 300 ms; the worst at {at[lag.argmax()]:.1f} s")
    print(f"camera 0 was back {returns[0] - restored:.1f} s after it was restored")
    print("MB at the end of each fifth:", *(f"{size:.0f}" for size in memory.values()))


if __name__ == "__main__":
    main()
