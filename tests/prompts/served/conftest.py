import pytest
from prompts.served.mock_server import Server


@pytest.fixture
def serve():
    """Starts a mock server of some kind, and gives it with a model that calls it."""
    from apportion.prompts.served import ServedModel

    servers = []

    def start(kind="ollama", **options):
        servers.append(server := Server(kind))
        return server, ServedModel("mock", url=server.url, **{"retries": 0} | options)

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
