"""What the service's processes say to each other. Typed MessagePack and JSON: nothing is unpickled."""

import zmq
from msgspec import Struct

from oodgate.errors import Code, RefusalError
from oodgate.imaging.header import Header

# Between a front and an engine, over ZeroMQ.


def zmq_socket(kind: int) -> "zmq.Socket[bytes]":
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    socket.hwm = 0  # a send never blocks or drops: admission is what bounds the queue
    socket.linger = 0
    return socket


class Job(Struct, array_like=True, gc=False):
    id: int
    data: bytes
    header: Header
    deadline: float  # time.monotonic(), which the processes of one machine share
    top: int
    explain: bool


class Orders(Struct, array_like=True):
    reply_to: str
    jobs: list[Job]
    cancelled: list[int]


class Scored(Struct, array_like=True, tag=True, gc=False):
    score: float
    classes: list[int]
    probabilities: list[float]
    parts: dict[str, float] | None = None
    heat: list[list[float]] | None = None


class Failure(Struct, array_like=True, tag=True, gc=False):
    """A refusal as plain data, with no traceback to keep a request's bytes alive."""

    code: Code
    message: str

    @classmethod
    def of(cls, refusal: RefusalError) -> "Failure":
        return cls(refusal.code, refusal.message)

    def refusal(self) -> RefusalError:
        return RefusalError(self.code, self.message)


Outcome = Scored | Failure
Results = list[tuple[int, Outcome]]

# Between the supervisor and its children, a line each. A child's empty line means "alive".


class EngineOrders(Struct):
    address: str
    source: str
    bundle: str  # where to keep a private copy of the source, unless it is there already
    device: str
    batch_size: int | None
    decoders: int | None
    decode_bytes: int
    hang_timeout: float
    gpu_decoding: bool


class EngineReady(Struct, tag=True):
    address: str
    bundle: str
    runtime: dict[str, str | int]
    seconds_per_image: float


class EngineFailed(Struct, tag=True):
    reason: str


class ServiceState(Struct):
    engine: EngineReady | None  # where new work goes
    retiring: list[str]  # engines that are still answering older work
    grace: float | None  # once set, stop after so many seconds
    fronts: int
    restarts: dict[str, int]
    reloads: dict[str, int]
