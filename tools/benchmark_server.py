"""Time `dpy serve` against a folder job, Python, and FastAPI around OpenCV 4. Linux only.

    python -m tools.benchmark_server my.cfg,my.weights --image dog.jpg --soak 300

The clients run on the same cores as the servers.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from urllib3 import encode_multipart_formdata

from darknet_py import Detector
from darknet_py.common.files import bundled
from darknet_py.inference.timing import median_seconds
from tools.benchmark import HOST, ROUTE, Form, Subject, ask, lines_a_second, opencv_4, started


def rate(port: int, form: Form, clients: int = 8) -> float:
    with ThreadPoolExecutor(clients) as pool:
        runs = pool.map(lambda _: ask(port, form, 4)[0], range(clients))
        return sum(len(times) / sum(times) for times in runs)


async def soak(port: int, pid: int, form: Form, seconds: float) -> None:
    """200 clients: a tenth upload slowly, a tenth hang up, and a tenth send damaged pictures."""
    expected, end = json.loads(ask(port, form, 0.1)[1])["predictions"], time.time() + seconds
    waits, outcomes = defaultdict[str, list[float]](list), Counter[str]()

    async def once(kind: str) -> None:
        body = form[0][:3000] + form[0][-100:] if kind == "damaged" else form[0]
        reader, writer = await asyncio.open_connection(HOST, port)
        with closing(writer):
            head = f"POST {ROUTE} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: {form[1]}\r\n"
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body[:2000])
            await asyncio.sleep(random.uniform(0, 40) if kind == "slow" else 0)
            if kind == "gone":
                return
            start = time.perf_counter()
            with suppress(ConnectionError):
                writer.write(body[2000:])
                lines = (await reader.readuntil(b"\r\n\r\n")).decode()
                length = int(lines.partition("content-length:")[2].split()[0])
                answer = json.loads(await reader.readexactly(length))
                assert not answer["success"] or answer["predictions"] == expected, answer
                waits[lines.split()[1]].append(time.perf_counter() - start)
                outcomes[f"{kind} {lines.split()[1]}"] += 1
                return
            outcomes[f"{kind} cut off"] += 1

    async def client(kind: str) -> None:
        while time.time() < end:
            await once(kind)
            await asyncio.sleep(random.uniform(0, 1))

    async def watch() -> None:
        for _ in range(10):
            await asyncio.sleep(seconds / 10)
            pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
            print(f"{pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.0f} MB", end=" ", flush=True)

    await asyncio.gather(watch(), *map(client, (["plain"] * 7 + ["slow", "gone", "damaged"]) * 20))
    print(f"\n{dict(sorted(outcomes.items()))}")
    for status, times in sorted(waits.items()):
        print(f"{status}: median {statistics.median(times):.3f} s, most {max(times):.3f} s")


def measure(subject: Subject, args: argparse.Namespace) -> None:
    data, folder = Path(args.image).read_bytes(), subject.cfg.parent / "many"
    form = encode_multipart_formdata({"image": ("image", data)})
    folder.mkdir()
    for number in range(300):
        (folder / f"{number}.jpg").write_bytes(data)
    detector = Detector(subject.cfg, subject.weights, device="cpu")
    with (
        started(lambda port: subject.dpy("--port", port, command="serve")) as (ours, pid),
        started(lambda port: subject.peer(opencv_4(), "server", "", port)) as (theirs, _),
    ):
        timers: dict[str, Callable[[], float]] = {
            "8 clients, a second": lambda: rate(ours, form),
            "8 clients of OpenCV 4, a second": lambda: rate(theirs, form),
            "a folder job, a second": lambda: lines_a_second(subject.dpy(folder, "--json", "-")),
            "one client, ms": lambda: 1000 * statistics.median(ask(ours, form, 2)[0]),
            "Python, ms": lambda: 1000 * median_seconds(lambda: detector(data), 2),
        }
        rounds = [[timer() for timer in timers.values()] for _ in range(args.rounds)]
        for name, values in zip(timers, zip(*rounds, strict=True), strict=False):
            print(f"{name}: {statistics.median(values):.1f}")
        if args.soak:
            asyncio.run(soak(ours, pid, form, args.soak))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="as for benchmark.py")
    parser.add_argument("--image", default=bundled("qr.jpg"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--soak", type=float, metavar="SECONDS", help="then overload it this long")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(Subject.prepare(arguments.model, Path(scratch)), arguments)
