"""An OTLP/HTTP receiver of spans, on a real socket."""

from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from .http_server import BackgroundServer


@dataclass
class Span:
    service: str
    name: str
    trace_id: str
    span_id: str
    parent_id: str
    attributes: dict
    is_failed: bool


class OtlpReceiver(BackgroundServer):
    def __init__(self):
        super().__init__(_Handler)
        self.bodies = []
        self.spans = []

    def get_trace(self, trace_id):
        return [span for span in self.spans if span.trace_id == trace_id]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bodies.append(body)
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = _decode_attributes(group.resource.attributes)["service.name"]
            for span in (span for scope in group.scope_spans for span in scope.spans):
                ids = (span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex())
                is_failed = span.status.code == span.status.STATUS_CODE_ERROR
                self.server.spans.append(
                    Span(service, span.name, *ids, _decode_attributes(span.attributes), is_failed)
                )
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


def _decode_attributes(attributes):
    return {each.key: _decode_value(each.value) for each in attributes}


def _decode_value(value):
    kind = value.WhichOneof("value")
    return [*map(_decode_value, value.array_value.values)] if kind == "array_value" else getattr(value, kind)
