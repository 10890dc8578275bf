"""Between the supervisor and its children, a line each."""

from msgspec import Struct

# A running child sends one of these so often.
HEARTBEAT_SECONDS = 0.25
ALIVE, BUSY = b"\n", b"busy\n"


class EngineConfig(Struct):
    socket: str
    source: str
    bundle: str  # where to keep a private copy of the source, unless it is there already
    device: str
    batch_size: int | None
    decoders: int | None
    decode_bytes: int
    hang_timeout: float
    gpu_decoding: bool
    bf16: bool


class EngineReady(Struct, tag=True):
    socket: str
    bundle: str
    runtime: dict[str, str | int]
    seconds_per_image: float


class EngineFailed(Struct, tag=True):
    reason: str


class ServiceState(Struct):
    """All that a front needs to know, sent whenever any of it changes."""

    engine: EngineReady | None  # where new work goes
    retiring: list[str]  # the sockets of engines that are still answering older work
    grace: float | None  # once set, stop after so many seconds
    fronts: int
    restarts: dict[str, int]
    reloads: dict[str, int]
    started: float = 0  # Unix time
