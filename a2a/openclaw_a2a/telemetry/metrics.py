"""Prometheus metrics."""

import os
from collections.abc import Iterator, Mapping
from functools import cache, partial

import prometheus_client as prometheus
from prometheus_client import multiprocess
from prometheus_client.core import GaugeMetricFamily, Metric

from ..domain.snapshots import TaskSnapshot
from ..models.statistics import LATENCY_BOUNDS

_registry = prometheus.CollectorRegistry()
prometheus.ProcessCollector(registry=_registry)
_task_durations = prometheus.Histogram(
    "a2a_task_duration_seconds",
    "From a task's arrival to its end.",
    ["agent", "state"],
    buckets=LATENCY_BOUNDS,
    registry=_registry,
)
_model_tokens = prometheus.Counter(
    "a2a_model_tokens", "Model tokens spent.", ["agent", "direction"], registry=_registry
)
_get_duration_histogram = cache(_task_durations.labels)
refused_requests = prometheus.Counter("a2a_refusals", "Requests refused.", ["reason"], registry=_registry)
open_streams = prometheus.Gauge(
    "a2a_open_streams", "Streams open in this server.", registry=_registry, multiprocess_mode="livesum"
)
# With several workers, each has a sample of its own, with the label `pid`.
_WORKER_METRIC = "a2a_worker_up"
prometheus.Gauge(
    _WORKER_METRIC, "1 for each serving process.", registry=_registry, multiprocess_mode="liveall"
).set(1)


def observe_finished_task(task: TaskSnapshot) -> None:
    _get_duration_histogram(task.agent_id, task.state.label).observe(task.duration_s)
    if task.input_tokens or task.output_tokens:
        _model_tokens.labels(task.agent_id, "input").inc(task.input_tokens)
        _model_tokens.labels(task.agent_id, "output").inc(task.output_tokens)


def render_metrics(backlog: Mapping[str, int]) -> bytes:
    """`backlog` holds the gauges that are read from the database."""
    collector = _WorkerCollector() if os.environ.get("PROMETHEUS_MULTIPROC_DIR") else _registry
    return prometheus.generate_latest(collector) + prometheus.generate_latest(_BacklogCollector(backlog))


class _WorkerCollector(prometheus.registry.Collector):
    """Merges the metric files of all workers. The counters of a worker that has exited stay in the totals."""

    def collect(self) -> Iterator[Metric]:
        file_collector: prometheus.registry.Collector = multiprocess.MultiProcessCollector(None)
        pids = [
            sample.labels["pid"]
            for metric in file_collector.collect()
            if metric.name == _WORKER_METRIC
            for sample in metric.samples
        ]
        process_metrics: dict[str, Metric] = {}
        for pid in pids:
            if not _is_running(int(pid)):
                multiprocess.mark_process_dead(pid)
            for metric in prometheus.ProcessCollector(pid=partial(str, pid), registry=None).collect():
                merged = process_metrics.setdefault(
                    metric.name, Metric(metric.name, metric.documentation, metric.type)
                )
                merged.samples += [sample._replace(labels={"pid": pid}) for sample in metric.samples]
        yield from process_metrics.values()
        # A host project's own metrics share the directory.
        yield from (metric for metric in file_collector.collect() if metric.name.startswith("a2a_"))


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


class _BacklogCollector(prometheus.registry.Collector):
    def __init__(self, backlog: Mapping[str, int]) -> None:
        self._backlog = backlog

    def collect(self) -> list[GaugeMetricFamily]:
        return [
            GaugeMetricFamily(f"a2a_{name}", "Across all processes.", value)
            for name, value in self._backlog.items()
        ]
