"""Count and time the requests, for Prometheus."""

import time
from collections.abc import Callable

import prometheus_client as prometheus
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self, in_hand: Callable[[], int]) -> None:
        self._registry = own = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=own)
        prometheus.Gauge("dpy_in_hand", "Pictures running or waiting", registry=own).set_function(
            in_hand
        )
        self._count = prometheus.Counter(
            "dpy_requests", "Requests answered", ["route", "status"], registry=own
        )
        self._seconds = prometheus.Histogram(
            "dpy_request_seconds", "Time to answer", ["route"], registry=own
        )
        self.inference = prometheus.Histogram(
            "dpy_inference_seconds", "Time in a model", ["model"], registry=own
        )

    def page(self) -> Response:
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_PLAIN_0_0_4)

    def around(self, app: ASGIApp) -> ASGIApp:
        async def counting(scope: Scope, receive: Receive, send: Send) -> None:
            start = time.perf_counter()

            async def sending(message: Message) -> None:
                if message["type"] == "http.response.start":
                    # The route's pattern, so that no client can add labels.
                    route = getattr(scope.get("route"), "path", "none")
                    self._count.labels(route, message["status"]).inc()
                    self._seconds.labels(route).observe(time.perf_counter() - start)
                await send(message)

            await app(scope, receive, sending)

        return counting
