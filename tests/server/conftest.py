import threading
from contextlib import ExitStack

import pytest


@pytest.fixture(autouse=True)
def needs_the_extra():
    pytest.importorskip("fastapi_offline", reason="needs the serve extra")


@pytest.fixture
def serve(qr):
    """Start a server in this process, and give its address."""
    from darknet_py.server import create_app
    from darknet_py.server.listening import reserve, server_for

    def start(models=None, **options):
        bound = stack.enter_context(reserve("127.0.0.1", 0, False))
        bound.listen()
        address = f"http://127.0.0.1:{bound.getsockname()[1]}"
        server = server_for(create_app(models or {"qr": qr}, **options))
        thread = threading.Thread(target=server.run, args=[[bound]], daemon=True)
        thread.start()
        stack.callback(thread.join, 20)
        stack.callback(setattr, server, "should_exit", True)
        return address

    with ExitStack() as stack:
        yield start
