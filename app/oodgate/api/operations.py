"""The routes for operators: health checks, information and metrics."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from oodgate.api import openapi
from oodgate.api.access import NEEDS_NO_KEY
from oodgate.api.front import Front
from oodgate.monitoring import metrics
from oodgate.monitoring.signs import expectations

_CEILING_PROBABILITY = 0.999
_LIMITS = {"timeout", "max_bytes", "max_pixels", "max_images"}


def add_routes(app: FastAPI, front: Front) -> None:
    release = version("oodgate")
    registry = CollectorRegistry()
    registry.register(_ServiceCollector(front))

    @app.get("/healthz", openapi_extra=NEEDS_NO_KEY)
    async def live() -> dict[str, str]:
        """The process is running."""
        return {"status": "ok"}

    @app.get("/readyz", responses={503: openapi.ERRORS[503]}, openapi_extra=NEEDS_NO_KEY)
    async def ready() -> dict[str, str]:
        """The model is warm, and the server is not shutting down."""
        front.check_ready()
        return {"status": "ready"}

    @app.get("/info", responses=openapi.ERRORS)
    async def info() -> dict[str, Any]:
        """The bundle, its promise, the path that runs it, and the limits."""
        connection = front.engine.connection()
        counts, edges = np.histogram(connection.judge.calibration.scores, bins=30)
        return connection.summary | {
            "version": release,
            "runtime": connection.runtime | {"fronts": front.state.fronts},
            "limits": front.settings.model_dump(include=_LIMITS),
            "calibration_histogram": {"edges": edges.tolist(), "counts": counts.tolist()},
        }

    @app.get(
        "/metrics",
        response_class=Response,
        responses={200: {"content": {"text/plain": {}}}},
        openapi_extra=NEEDS_NO_KEY,
    )
    async def scrape() -> Response:
        """Prometheus metrics, summed over all processes."""
        report_queue(front)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def report_queue(front: Front) -> None:
    metrics.QUEUE_DEPTH.set(front.admission.images)
    wait_pressure = front.admission.expected_wait() / (front.settings.timeout / 2)
    metrics.QUEUE_PRESSURE.set(max(wait_pressure, front.uploads.pressure))


class _ServiceCollector(Collector):
    """What all the processes have counted, and what the supervisor tells every front alike."""

    def __init__(self, front: Front) -> None:
        self._front = front

    def collect(self) -> Iterator[Metric]:
        state, connection = self._front.state, self._front.engine.current
        for family in MultiProcessCollector(None).collect():
            if connection:  # or each reload would leave its series for ever
                serving = connection.judge.manifest.id
                family.samples = [own for own in family.samples if own.labels.get("bundle", serving) == serving]
            yield family
        yield GaugeMetricFamily("oodgate_ready", "1 when /readyz is.", bool(connection) and state.grace is None)
        yield GaugeMetricFamily("oodgate_start_time_seconds", "When the service started, in Unix time.", state.started)
        yield _counters("oodgate_restarts", "Processes replaced.", "process", state.restarts)
        yield _counters("oodgate_reloads", "Bundle reloads.", "result", state.reloads)
        if connection is None:
            return
        labels = {name: connection.summary[name] for name in ("bundle", "detector", "model")}
        yield InfoMetricFamily(
            "oodgate_bundle", "What is being served.", labels | {"runtime": connection.runtime["name"]}
        )
        yield from expectations(connection.judge)
        threshold = connection.judge.threshold
        yield GaugeMetricFamily("oodgate_promised_false_alarm_rate", "The promise.", threshold.false_alarm_rate)
        if connection.judge.terms.errors:
            yield GaugeMetricFamily("oodgate_promised_error_rate", "The promise.", connection.summary["error_rate"])
            share = connection.summary["confident_share"]
            yield GaugeMetricFamily("oodgate_expected_confident_share", "That of the calibration images.", share)
        yield GaugeMetricFamily("oodgate_calibration_k", "The threshold's rank from the top.", threshold.k)
        yield GaugeMetricFamily("oodgate_calibration_n", "Calibration images.", threshold.n)
        yield GaugeMetricFamily(
            "oodgate_false_alarm_rate_ceiling",
            "The true false-alarm rate is below this for 999 in 1,000 calibration sets of this size.",
            threshold.true_rate_quantile(_CEILING_PROBABILITY),
        )


def _counters(name: str, description: str, label: str, counts: dict[str, int]) -> Metric:
    family = CounterMetricFamily(name, description, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
