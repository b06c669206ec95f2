"""A real OTLP/HTTP receiver on loopback, which decodes what arrives."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Received:
    name: str
    trace: str
    id: str
    parent: str
    start: float
    end: float
    kind: str
    failed: bool
    message: str
    attributes: dict
    links: list
    service: str


class Collector:
    """It answers with `status`, and only while `answering` is set."""

    def __init__(self):
        self.spans, self.metrics, self.bodies, self.headers = [], {}, [], []
        self.status = 200
        self.answering = threading.Event()
        self.answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.collector = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def named(self, start):
        return sorted((span for span in self.spans if span.name.startswith(start)), key=lambda s: s.start)

    def outline(self, parent=""):
        """The tree, as indented names in order of their start."""
        children = sorted((s for s in self.spans if s.parent == parent), key=lambda s: (s.start, s.name))
        return [line for s in children for line in (s.name, *(f"  {it}" for it in self.outline(s.id)))]

    def take(self, path, body):
        if path == "/v1/traces":
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
                service = values(batch.resource.attributes)["service.name"]
                self.spans += [_received(span, service) for it in batch.scope_spans for span in it.spans]
        elif path == "/v1/metrics":
            for batch in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                for metric in (metric for it in batch.scope_metrics for metric in it.metrics):
                    self.metrics[metric.name] = list(getattr(metric, metric.WhichOneof("data")).data_points)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        collector = self.server.collector
        body = self.rfile.read(int(self.headers["content-length"]))
        collector.headers.append(self.headers)
        collector.bodies.append(body)
        collector.answering.wait(60)
        if collector.status == 200:
            collector.take(self.path, body)
        self.send_response(collector.status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def values(attributes):
    return {attribute.key: _value(attribute.value) for attribute in attributes}


def _value(value):
    found = getattr(value, value.WhichOneof("value"))
    return [_value(each) for each in found.values] if value.HasField("array_value") else found


def _received(span, service):
    return Received(
        name=span.name,
        trace=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        start=span.start_time_unix_nano / 1e9,
        end=span.end_time_unix_nano / 1e9,
        kind=span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
        failed=span.status.code == span.status.STATUS_CODE_ERROR,
        message=span.status.message,
        attributes=values(span.attributes),
        links=[(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
        service=service,
    )
