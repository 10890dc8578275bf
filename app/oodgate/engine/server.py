"""The engine's side of the wire: jobs from the fronts into the pipeline, and outcomes back."""

import os
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

import msgspec
import zmq

from oodgate import metrics
from oodgate.engine.outcomes import outcomes
from oodgate.engine.pipeline import Pipeline
from oodgate.engine.runtimes.base import Encoded
from oodgate.engine.selection import Gate
from oodgate.engine.task import Task
from oodgate.errors import RefusalError
from oodgate.logs import log
from oodgate.model.heatmap import HeatMapper
from oodgate.wire import EngineOrders, Failure, Orders, Outcome, Results, Scored, zmq_socket

_DECODE, _QUEUE, _MODEL = (metrics.STAGE_SECONDS.labels(stage) for stage in ("decode", "queue", "model"))


class Ticket(NamedTuple):
    front: str
    id: int
    top: int
    explain: bool


class EngineServer:
    def __init__(self, gate: Gate, heat_mapper: HeatMapper | None, orders: EngineOrders) -> None:
        self._scorer, self._heat_mapper = gate.scorer, heat_mapper
        self._open: dict[tuple[str, int], Task] = {}
        self._outboxes: dict[str, zmq.Socket[bytes]] = {}
        self._sending = threading.Lock()
        self._inbox = zmq_socket(zmq.PULL)
        self._inbox.bind(orders.address)
        self.pipeline = Pipeline(gate.backend, self, orders.decoders, orders.decode_bytes)

    def receive_forever(self) -> NoReturn:
        decode = msgspec.msgpack.Decoder(Orders).decode
        while True:
            orders = decode(self._inbox.recv(copy=False).buffer)
            for job in orders.jobs:
                task = Task(Ticket(orders.reply_to, job.id, job.top, job.explain), job.data, job.header, job.deadline)
                self._open[orders.reply_to, job.id] = task
                self.pipeline.submit(task)
            for job_id in orders.cancelled:
                if abandoned := self._open.get((orders.reply_to, job_id)):
                    abandoned.cancel()

    def finished(self, tasks: list[Task], encoded: Encoded, started: float) -> None:
        results = outcomes(self._scorer(encoded), [task.ticket.top for task in tasks])
        for row, (task, result) in enumerate(zip(tasks, results, strict=True)):
            if task.ticket.explain and isinstance(result, Scored):
                self._explain(result, encoded, row)
        metrics.BATCH_SIZE.observe(len(tasks))
        _DECODE.observe(max(task.decode_seconds for task in tasks))
        _QUEUE.observe(max(started - task.submitted - task.decode_seconds for task in tasks))
        _MODEL.observe(time.monotonic() - started)
        self._answer(zip(tasks, results, strict=True))

    def refused(self, task: Task, refusal: RefusalError) -> None:
        self._answer([(task, Failure.of(refusal))])

    def broken(self, error: BaseException) -> NoReturn:
        """After a CUDA error nothing in this process can be trusted. The supervisor starts another."""
        log("engine_broken", "error", error="".join(traceback.format_exception(error)))
        os._exit(1)

    def _explain(self, scored: Scored, encoded: Encoded, row: int) -> None:
        scored.parts = self._scorer.parts(encoded, row)
        heat = self._heat_mapper(encoded.maps[row]) if self._heat_mapper else None
        if heat is not None:
            scored.heat = heat.double().round(decimals=3).tolist()

    def _answer(self, answers: Iterable[tuple[Task, Outcome]]) -> None:
        by_front: dict[str, Results] = defaultdict(list)
        for task, outcome in answers:
            del self._open[task.ticket.front, task.ticket.id]
            by_front[task.ticket.front].append((task.ticket.id, outcome))
        with self._sending:
            for front, results in by_front.items():
                if front not in self._outboxes:
                    self._outboxes[front] = zmq_socket(zmq.PUSH)
                    self._outboxes[front].connect(front)
                self._outboxes[front].send(msgspec.msgpack.encode(results))
