"""What `/metrics` tells Prometheus."""

import prometheus_client as prometheus

SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)
SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Meters:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.calls = prometheus.Counter(
            "rankjax_calls", "HTTP calls.", ["route", "status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "rankjax_call_seconds", "Time to answer.", ["route"], registry=registry, buckets=SECONDS
        )
        self.batches = prometheus.Histogram(
            "rankjax_batch_size", "Requests ranked together.", registry=registry, buckets=SIZES
        )
        self.waiting = prometheus.Gauge("rankjax_waiting", "Requests in hand.", registry=registry)
