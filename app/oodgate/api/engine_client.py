"""Sending a front's jobs to the engine, and matching the outcomes to the requests that wait for them."""

import asyncio
import contextlib
import functools
import itertools
from pathlib import Path

import msgspec
import zmq

from oodgate.api.admission import Booking
from oodgate.bundle.reader import Bundle
from oodgate.errors import Code, Failure
from oodgate.messages.control import EngineReady
from oodgate.messages.jobs import Job, JobMessage, ResultMessage
from oodgate.messages.shared_files import Place, Region, Slots
from oodgate.messages.sockets import receiving_socket, sending_socket
from oodgate.monitoring.signs import SignCounts
from oodgate.predictions.judge import Judge
from oodgate.predictions.outcomes import Outcome
from oodgate.reports.summary import summarise

_MESSAGE_BYTES = 2**20  # about so much stays in the cache while it is copied
_WORTH_LENDING_BYTES = 2**21
_NOTHING = memoryview(b"")
ENGINE_DOWN = Failure(Code.ENGINE_UNAVAILABLE, "The model is starting or restarting.")


class EngineConnection:
    """One engine and the judge of its bundle, so that a score only ever meets its own threshold."""

    def __init__(self, engine: EngineReady, reply_to: str, slots: Slots) -> None:
        bundle = Bundle.open(Path(engine.bundle), verify=False)  # the engine has verified it
        self.judge, self.summary, self.runtime = Judge(bundle), summarise(bundle), engine.runtime
        self.sign_counts = functools.cache(functools.partial(SignCounts, self.judge))  # by the source's label
        self.sign_counts("")
        self._message = JobMessage(reply_to, slots.region, [], [])
        self._message_bytes = 0
        self._slots = slots
        self._places: dict[int, Place] = {}  # by job id. Even a cancelled job's is the engine's until it answers.
        self._socket = sending_socket(engine.socket)

    def send(self, jobs: list[Job], cancelled: list[int]) -> None:
        """What one turn of the event loop sends goes in few messages, since each one wakes the engine."""
        if not (self._message.jobs or self._message.cancelled):
            asyncio.get_running_loop().call_soon(self._flush)
        self._message.cancelled += cancelled
        for job in jobs:
            job.place = self._slots.put(job.data)
            if job.place:
                self._places[job.id], job.data = job.place, _NOTHING
            elif self._message_bytes > _MESSAGE_BYTES:
                self._flush()
            self._message.jobs.append(job)
            self._message_bytes += len(job.data)

    def answered(self, job_id: int) -> None:
        if job_id in self._places:
            self._slots.free(self._places.pop(job_id))

    def close(self) -> None:
        self._socket.close()
        for job_id in list(self._places):
            self.answered(job_id)

    def _flush(self) -> None:
        message, self._message = self._message, JobMessage(self._message.reply_to, self._slots.region, [], [])
        self._message_bytes = 0
        if not self._socket.closed:
            encoded = msgspec.msgpack.encode(message)
            # Lending the bytes instead wakes pyzmq's collector thread, which costs more than a small copy.
            self._socket.send(encoded, 0, copy=len(encoded) < _WORTH_LENDING_BYTES)


class PendingRequest:
    """A request whose jobs have been sent."""

    def __init__(self, connection: EngineConnection, ids: list[int], booking: Booking) -> None:
        self.connection, self.ids, self.booking = connection, ids, booking
        self.outcomes: dict[int, Outcome] = {}
        self.ended: asyncio.Future[Failure | None] = asyncio.get_running_loop().create_future()

    def end(self, failure: Failure | None = None) -> None:
        """Only the first ending counts, so a request has exactly one."""
        if not self.ended.done():
            self.ended.set_result(failure)


class EngineClient:
    """Talks to the current engine and, during a reload, to the one before it."""

    def __init__(self, socket: str, region: Region) -> None:
        self.job_ids = itertools.count()
        self.current: EngineConnection | None = None
        self._socket_path, self._slots = socket, Slots(region)
        self._connections: dict[str, EngineConnection] = {}
        self._pending: dict[int, PendingRequest] = {}  # by job id
        self._decode = msgspec.msgpack.Decoder(ResultMessage).decode
        self._inbox = receiving_socket(socket)
        asyncio.get_running_loop().add_reader(self._inbox.FD, self._receive)
        self._receive()  # ZeroMQ signals only after a read has come up empty

    def connection(self) -> EngineConnection:
        """The one for new work. Refuses the request if there is none."""
        if self.current is None:
            raise ENGINE_DOWN.refusal()
        return self.current

    def follow(self, engine: EngineReady | None, retiring: list[str]) -> None:
        """Connects to a new engine, and fails the requests of any that has gone."""
        if engine and engine.socket not in self._connections:
            self._connections[engine.socket] = EngineConnection(engine, self._socket_path, self._slots)
        self.current = self._connections[engine.socket] if engine else None
        for socket, connection in list(self._connections.items()):
            if connection is not self.current and socket not in retiring:
                self._connections.pop(socket).close()
                for request in self._pending.values():
                    if request.connection is connection:
                        request.end(ENGINE_DOWN)

    def send(self, connection: EngineConnection, jobs: list[Job], booking: Booking) -> PendingRequest:
        request = PendingRequest(connection, [job.id for job in jobs], booking)
        self._pending.update(dict.fromkeys(request.ids, request))
        connection.send(jobs, [])
        return request

    def withdraw(self, request: PendingRequest) -> None:
        """Takes back whatever is still unanswered, so that it never reaches the model."""
        request.booking.backlog.remove(request.booking)
        unanswered = [job_id for job_id in request.ids if self._pending.pop(job_id, None)]
        if unanswered:
            request.connection.send([], unanswered)

    def _receive(self) -> None:
        with contextlib.suppress(zmq.Again):
            while True:
                for job_id, outcome in self._decode(self._inbox.recv(zmq.NOBLOCK)):
                    self._deliver(job_id, outcome)

    def _deliver(self, job_id: int, outcome: Outcome) -> None:
        for connection in self._connections.values():
            connection.answered(job_id)
        request = self._pending.pop(job_id, None)
        if request is None:
            return  # it was withdrawn
        request.outcomes[job_id] = outcome
        request.booking.backlog.count_answer(request.booking)
        if not request.booking.unanswered:
            request.end()
