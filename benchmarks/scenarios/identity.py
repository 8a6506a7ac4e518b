"""The cost of OIDC, budgets and tracing."""

from tests.support.gateway import wait_until
from tests.support.oidc_provider import run_provider
from tests.support.otlp_receiver import OtlpReceiver

from .. import servers
from ..load.workloads import JSON_RPC
from ..load.wrk import measure_interleaved
from ..results import compare_rates


def measure_identity_features(environment):
    """Blocking sends with a JWT, a budget and 1% sampling, 64 connections."""
    with (
        run_provider(environment.create_directory()) as provider,
        OtlpReceiver() as receiver,
        servers.run_gateway("all off", environment.create_directory()) as reference,
        servers.run_gateway("all on", environment.create_directory()) as server,
    ):
        server.gateway.run_command(
            "peer", "set", "echo", "--oidc-subject", "alice", "--token-budget", "1000M/month"
        )
        server.gateway.environment |= provider.gateway_settings | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
            "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
            "OTEL_TRACES_SAMPLER_ARG": "0.01",
        }
        server.restart()
        provider.update_state(lifetime_s=3600)
        server.tokens["echo"] = provider.fetch_token("alice")
        reference_result, result = measure_interleaved(
            [(reference, JSON_RPC), (server, JSON_RPC)], environment.sizes
        )
        with server.create_client() as client:
            client.headers["traceparent"] = f"00-{'1' * 32}-{'1' * 16}-01"
            client.send_message("A sampled message, to show that tracing was on.")
        wait_until(lambda: receiver.get_trace("1" * 32))
    yield compare_rates(
        "Send, with a JWT, a budget and tracing", result, reference.name, reference_result, at_least=0.8
    )
