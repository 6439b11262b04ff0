"""loadgen's own live metrics, for `--prometheus-port`."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from loadgen.base.errors import InputError
from loadgen.results.figures.latency import METRICS
from loadgen.run.live import BUCKETS_S, RECENT, Live


class Exporter(Collector):
    """Serves from a thread, so it reads only a snapshot that the coordinator replaces whole."""

    def __init__(self, host: str, port: int) -> None:
        self._families: list[Metric] = []
        registry = CollectorRegistry()
        registry.register(self)
        try:
            server = start_http_server(port, host, registry)[0]
        except OSError as error:
            raise InputError(f"--prometheus-port: cannot listen on {host}:{port} ({error.strerror})") from None
        self._closers: list[Callable[[], None]] = [server.shutdown, server.server_close]

    def collect(self) -> Iterator[Metric]:
        return iter(self._families)

    def show(self, live: Live, in_flight: int, lanes: int) -> None:
        requests = CounterMetricFamily("loadgen_requests", "Requests that have ended.", labels=["phase", "outcome"])
        for labels, count in live.requests.items():
            requests.add_metric(labels, count)
        tokens = CounterMetricFamily("loadgen_tokens", "Tokens of measured, successful requests.", labels=["kind"])
        for kind in ("input", "output"):
            tokens.add_metric([kind], live.tokens[kind])
        latency = GaugeMetricFamily("loadgen_p90_seconds", f"P90 of the last {RECENT} requests.", labels=["metric"])
        for metric in METRICS:
            if (value := live.p90(metric)) is not None:
                latency.add_metric([metric], value)
        flying = GaugeMetricFamily("loadgen_requests_in_flight", "Requests that have not ended.", in_flight)
        families: list[Metric] = [
            requests,
            tokens,
            latency,
            flying,
            GaugeMetricFamily("loadgen_lanes", "--conc.", lanes),
        ]
        for metric in METRICS:
            counts = list(zip([*map(str, BUCKETS_S), "+Inf"], live.buckets[metric].cumsum().tolist(), strict=True))
            about = f"{metric.upper()} of measured, successful requests."
            families.append(HistogramMetricFamily(f"loadgen_{metric}_seconds", about, counts, live.sums_s[metric]))
        self._families = families

    def close(self) -> None:
        for close in self._closers:
            close()
