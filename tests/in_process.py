"""The real routes and the real engine on the tiny bundle, as threads of the test process."""

import contextlib
import itertools
import threading

from anyio.from_thread import start_blocking_portal
from benchmarks.servers import metric_in
from starlette.testclient import TestClient

from helpers import TINY_BUNDLE
from oodgate.api.app import create_app
from oodgate.api.front import Front
from oodgate.bundle.reader import Bundle
from oodgate.engine.backends import Needs
from oodgate.engine.devices import CPU
from oodgate.engine.selection import checked_engine
from oodgate.engine.server import EngineServer
from oodgate.messages.control import EngineConfig, EngineReady, ServiceState
from oodgate.messages.shared_files import SharedMemory
from oodgate.settings import DECODE_BYTES, HANG_TIMEOUT, Settings


class Client(TestClient):
    def metric(self, name, **labels):
        return metric_in(self.get("/metrics").text, name, **labels)


class InProcess:
    def __init__(self, folder):
        self._sockets = (str(folder / str(number)) for number in itertools.count())
        self._memory = SharedMemory()
        config = EngineConfig(
            next(self._sockets), "", "", "cpu", None, 1, DECODE_BYTES, HANG_TIMEOUT, gpu_decoding=False, bf16=False
        )
        engine = EngineServer(checked_engine(Bundle.open(TINY_BUNDLE), Needs(device=CPU)), None, config)
        threading.Thread(target=engine.receive_forever, daemon=True).start()
        ready = EngineReady(config.socket, str(TINY_BUNDLE), {"name": "openvino"}, seconds_per_image=0.005)
        self._state = ServiceState(ready, [], None, 1, {}, {})

    @contextlib.contextmanager
    def front(self, **settings):
        """A client of a new front with these settings."""

        async def start():
            front = Front(Settings(**settings), next(self._sockets), self._memory.new_region())
            front.follow(self._state)
            return create_app(front)

        with start_blocking_portal() as portal:
            client = Client(portal.call(start))
            client.portal = portal  # so that every request runs on the front's own event loop
            yield client
