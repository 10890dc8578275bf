"""Servers whose model does nothing, for `host_cost`. The argument names one: uvicorn, mosec or oodgate.

oodgate's is the real service, with a runtime and a JPEG decoder that answer at once, as an endlessly fast GPU would.
"""

import os
import sys
from types import SimpleNamespace
from typing import Any
from unittest import mock

import mosec

PORT_VARIABLE = "BENCHMARK_PORT"
_BATCH = 128
_MOSEC_BATCH = 32  # with 128, batches of several megabytes now and then break the socket to its worker
_REPLY = b'{"class_index": 0, "ood_score": 0.0, "decision": "accept"}'


async def only_read_the_body(_scope: Any, receive: Any, send: Any) -> None:
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(_REPLY))]})
    await send({"type": "http.response.body", "body": _REPLY})


class MosecWorker(mosec.Worker):  # type: ignore[misc]
    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, files: list[bytes]) -> list[dict[str, object]]:
        return [{"class_index": 0, "ood_score": 0.0, "decision": "accept"} for _ in files]


def serve_uvicorn(port: int) -> None:
    import uvicorn

    uvicorn.run(only_read_the_body, port=port, lifespan="off", access_log=False, proxy_headers=False, log_level="error")


def serve_mosec(port: int) -> None:
    os.environ.update(MOSEC_ADDRESS="127.0.0.1", MOSEC_PORT=str(port), MOSEC_LOG_LEVEL="error")
    server = mosec.Server()
    server.append_worker(MosecWorker, max_batch_size=_MOSEC_BATCH, max_wait_time=1)
    server.run()


def serve_oodgate(port: int) -> None:
    from oodgate.service.child import Child
    from oodgate.service.supervisor import serve
    from oodgate.settings import Settings

    start = Child.start

    def with_our_engine(module: str, *arguments: str, **options: Any) -> Any:
        is_engine = module == "oodgate.engine.process"
        return start(*(("benchmarks.no_model", "engine") if is_engine else (module, *arguments)), **options)

    with mock.patch.object(Child, "start", with_our_engine):
        serve(Settings(port=port, device="cpu", fronts=1, decoders=1, grace=0))


def run_engine(_port: int) -> None:
    import torch

    from oodgate.engine import process
    from oodgate.engine.devices import CPU
    from oodgate.engine.runtimes.base import Runtime
    from oodgate.engine.scorer import Scores

    class Instant(Runtime):
        name, lanes = "none", 2

        def encode(self, images: list[torch.Tensor]) -> Any:
            return len(images)

    def checked_engine(bundle: Any, _needs: object) -> object:
        pixels, zeros = torch.zeros(1), torch.zeros(_BATCH, 5)
        backend = SimpleNamespace(
            classifier=SimpleNamespace(preprocessing=bundle.manifest.preprocessing, backbone=None),
            runtime=Instant(CPU, [_BATCH]),
            jpeg_decoder="none",
            new_batch_decoder=lambda: SimpleNamespace(decode=lambda tasks: [pixels] * len(tasks), most_work=2**27),
        )
        scores = Scores(zeros, zeros[:, 0], zeros[:, 0], zeros[:, 0].long())
        return SimpleNamespace(backend=backend, scorer=lambda count: Scores(*(column[:count] for column in scores)))

    with mock.patch.object(process, "checked_engine", checked_engine):
        process.main()


if __name__ == "__main__":
    roles = {"uvicorn": serve_uvicorn, "mosec": serve_mosec, "oodgate": serve_oodgate, "engine": run_engine}
    roles[sys.argv[1]](int(os.environ[PORT_VARIABLE]))
