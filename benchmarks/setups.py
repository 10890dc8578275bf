"""The ways in which each peer can be set up. `compare` tries them all and keeps the fastest."""

from typing import Literal

from msgspec import Struct

SETUP_VARIABLE = "BENCHMARK_SETUP"


class Setup(Struct, frozen=True):
    server: Literal["mosec", "LitServe"]
    bundle: str
    device: str
    workers: int
    threads: int
    batch: int
    decoder: Literal["pillow", "torchcodec"]
    our_runtime: bool = False

    def __str__(self) -> str:
        return f"{self.workers} workers x {self.threads} threads, batch {self.batch}, {self.decoder}"


def candidates(server: Literal["mosec", "LitServe"], bundle: str, device: str, cores: int) -> list[Setup]:
    if device == "cpu":
        shapes = [(cores, 1, 1), (cores, 1, 4), (1, cores, 1), (1, cores, 4)]
        return [Setup(server, bundle, device, *shape, "torchcodec") for shape in shapes] + [
            Setup(server, bundle, device, cores, 1, 1, "pillow")
        ]
    on_gpu = [
        Setup(server, bundle, device, workers, 1, batch, "torchcodec") for workers in (2, 4, 8) for batch in (32, 128)
    ]
    return [*on_gpu, Setup(server, bundle, device, max(1, cores - 4), 1, 32, "pillow")]
