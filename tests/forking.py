"""Run by test_hosts.py as `forking.py ENGINE`: use a model, then use it in other processes."""

import multiprocessing
import os
import signal
import sys

import numpy as np
from support import QR_CFG, QR_PICTURE, QR_WEIGHTS, same

from darknet_py import Detector, dnn


def in_child(work):
    if not (pid := os.fork()):
        signal.alarm(60)
        work()
        sys.exit()  # unlike os._exit, it frees everything
    assert os.waitpid(pid, 0)[1] == 0, work


def main(engine):
    def make(**options):
        return Detector("qr", engine=engine, device="cpu", **options)

    def check(detector):
        for found in [detector(QR_PICTURE), *detector([QR_PICTURE] * 4)]:
            same(found, expected)

    expected = make(threads=2)(QR_PICTURE)
    assert len(expected) == 3
    in_child(lambda: check(make()))  # the parent has no model left
    detector = make(threads=2)
    check(detector)
    check(make(threads=2))  # dropped, which leaves idle threads for the next model
    net = dnn.readNet(QR_CFG, QR_WEIGHTS)
    net.setInput(np.full((1, 3, 64, 64), 0.5, np.float32))
    rows = net.forward()

    def everything():
        check(detector)
        check(make(threads=2))
        check(make(threads=1, batch=2))  # not in the cache
        np.testing.assert_allclose(net.forward(), rows, atol=1e-5)
        in_child(lambda: check(detector))

    in_child(everything)
    with detector.engine.pool(False).lane():  # as if another thread were in it
        in_child(lambda: check(detector))
    check(detector)

    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            for found in pool.map_async(detector, [QR_PICTURE] * 3, 1).get(120):
                same(found, expected)


if __name__ == "__main__":
    main(sys.argv[1])
