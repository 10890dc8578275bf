"""The ways in which each peer can be set up. `compare` tries them all and keeps the fastest."""

import functools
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
    decode_workers: int = 0  # in a stage of their own, which only mosec has
    our_runtime: bool = False
    bf16: bool = False  # by autocast, on a CPU

    def __str__(self) -> str:
        stage = f" in {self.decode_workers} workers of its own" if self.decode_workers else ""
        precision = ", bf16" if self.bf16 else ""
        return f"{self.workers} workers x {self.threads} threads, batch {self.batch}, {self.decoder}{stage}{precision}"


def candidates(
    server: Literal["mosec", "LitServe"], bundle: str, device: str, cores: int, *, bf16: bool
) -> list[Setup]:
    """The likeliest to be fastest under load comes first. `bf16` is whether the processor has it."""
    setup = functools.partial(Setup, server, bundle, device)
    if device == "cpu":
        shapes = [(cores, 1, 4), (1, cores, 4), (1, cores, 1), (cores, 1, 1), (cores, 1, 8), (1, cores, 16)]
        one_stage = [setup(*shape, "torchcodec", bf16=bf16) for shape in shapes]
        one_stage.append(setup(cores, 1, 4, "torchcodec" if bf16 else "pillow"))
        two_stages = setup(1, cores, 4, "pillow", decode_workers=max(1, cores // 4), bf16=bf16)
    else:
        spare_cores = max(1, cores - 4)
        on_gpu = [setup(workers, 1, batch, "torchcodec") for workers in (4, 2, 8) for batch in (128, 32)]
        one_stage = [*on_gpu, setup(spare_cores, 1, 32, "pillow")]
        two_stages = setup(2, 1, 64, "pillow", decode_workers=spare_cores)
    return [*one_stage, two_stages] if server == "mosec" else one_stage
