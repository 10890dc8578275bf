"""A front's side of the wire: sending jobs to engines, and matching outcomes to the requests that wait for them."""

import asyncio
import contextlib
import itertools
import secrets
from pathlib import Path

import msgspec
import zmq

from oodgate.api.admission import Admission
from oodgate.bundle.reader import Bundle
from oodgate.bundle.summary import summarise
from oodgate.errors import Code
from oodgate.judge import Judge
from oodgate.wire import EngineReady, Failure, Job, Orders, Outcome, Results, zmq_socket

ENGINE_DOWN = Failure(Code.ENGINE_UNAVAILABLE, "The model is starting or restarting.")


class EngineLink:
    """One engine and the judge of its bundle, so that a score only ever meets its own threshold."""

    def __init__(self, engine: EngineReady, reply_to: str) -> None:
        bundle = Bundle.open(Path(engine.bundle), verify=False)  # the engine has
        self.judge, self.summary, self.runtime = Judge(bundle), summarise(bundle), engine.runtime
        self._orders = Orders(reply_to, [], [])
        self._socket = zmq_socket(zmq.PUSH)
        self._socket.connect(engine.address)

    def send(self, jobs: list[Job], cancelled: list[int]) -> None:
        """All that one turn of the event loop sends goes as one message, which wakes the engine once."""
        if not (self._orders.jobs or self._orders.cancelled):
            asyncio.get_running_loop().call_soon(self._flush)
        self._orders.jobs += jobs
        self._orders.cancelled += cancelled

    def close(self) -> None:
        self._socket.close()

    def _flush(self) -> None:
        orders, self._orders = self._orders, Orders(self._orders.reply_to, [], [])
        if not self._socket.closed:
            self._socket.send(msgspec.msgpack.encode(orders), copy=False)


class Errand:
    """The jobs of one request."""

    def __init__(self, link: EngineLink, ids: list[int]) -> None:
        self.link, self.ids = link, ids
        self.outcomes: dict[int, Outcome] = {}
        self.ended: asyncio.Future[Failure | None] = asyncio.get_running_loop().create_future()

    def end(self, failure: Failure | None = None) -> None:
        """Only the first ending counts, so a request has exactly one."""
        if not self.ended.done():
            self.ended.set_result(failure)


class Switchboard:
    def __init__(self, folder: Path, admission: Admission) -> None:
        self._admission = admission
        self._address = f"ipc://{folder}/front-{secrets.token_hex(4)}"  # never reused, unlike a process id
        self._links: dict[str, EngineLink] = {}
        self._errands: dict[int, Errand] = {}
        self._decode = msgspec.msgpack.Decoder(Results).decode
        self.ids = itertools.count()
        self.current: EngineLink | None = None
        self._inbox = zmq_socket(zmq.PULL)
        self._inbox.bind(self._address)
        asyncio.get_running_loop().add_reader(self._inbox.FD, self._receive)
        self._receive()  # ZeroMQ signals only after a read has come up empty

    def link(self) -> EngineLink:
        if self.current is None:
            raise ENGINE_DOWN.refusal()
        return self.current

    def follow(self, engine: EngineReady | None, retiring: list[str], fronts: int) -> None:
        if engine and engine.address not in self._links:
            self._links[engine.address] = EngineLink(engine, self._address)
            if self.current is None:  # in a reload the new engine timed itself while sharing the cores
                self._admission.assume(engine.seconds_per_image * fronts)
        self.current = self._links[engine.address] if engine else None
        for address, link in list(self._links.items()):
            if link is not self.current and address not in retiring:
                self._links.pop(address).close()
                for errand in self._errands.values():
                    if errand.link is link:
                        errand.end(ENGINE_DOWN)

    def send(self, link: EngineLink, jobs: list[Job]) -> Errand:
        errand = Errand(link, [job.id for job in jobs])
        self._errands.update(dict.fromkeys(errand.ids, errand))
        self._admission.update(entered=len(jobs))
        link.send(jobs, [])
        return errand

    def withdraw(self, errand: Errand) -> None:
        """Takes back whatever is still unanswered, so that it never reaches the model."""
        if unanswered := [job_id for job_id in errand.ids if self._errands.pop(job_id, None)]:
            self._admission.update(withdrawn=len(unanswered))
            errand.link.send([], unanswered)

    def _receive(self) -> None:
        with contextlib.suppress(zmq.Again):
            while True:
                answered = 0
                for job_id, outcome in self._decode(self._inbox.recv(zmq.NOBLOCK)):
                    if errand := self._errands.pop(job_id, None):
                        answered += 1
                        errand.outcomes[job_id] = outcome
                        if len(errand.outcomes) == len(errand.ids):
                            errand.end()
                self._admission.update(answered=answered)
