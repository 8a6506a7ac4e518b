import pytest

from tests.support.gateway import SCRIPTED_AGENT


@pytest.fixture
def start_scripted_gateway(make_gateway):
    """A function that starts `serve` with `options`, and returns the gateway and a peer."""

    def start_gateway(*options, target=SCRIPTED_AGENT, **environment):
        gateway = make_gateway(start=False, migrated=True, A2A_PYTHON_AGENTS=target, **environment)
        gateway.start(gateway.build_command("serve", "--port", gateway.port, "--no-bootstrap", *options))
        gateway.run_command(
            "agent", "add", "scripted", "--backend", "python", "--target", target, "--default"
        )
        return gateway, gateway.add_peer()

    return start_gateway
