"""Taking the fronts' jobs into the pipeline, and sending the outcomes back."""

import os
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Iterable
from typing import NoReturn

import msgspec
import zmq
from PIL import Image

from oodgate.engine.pipeline import Pipeline
from oodgate.engine.readout import outcomes
from oodgate.engine.runtimes.base import Encoded
from oodgate.engine.selection import Engine
from oodgate.engine.task import Task
from oodgate.errors import Failure, RefusalError
from oodgate.imaging.encoding import as_data_url
from oodgate.messages.control import EngineConfig
from oodgate.messages.jobs import JobMessage, ResultMessage
from oodgate.messages.shared_files import contents
from oodgate.messages.sockets import receiving_socket, sending_socket
from oodgate.model.heatmap import HeatMapper
from oodgate.monitoring import metrics
from oodgate.monitoring.logs import flush_logs, log
from oodgate.predictions.outcomes import Outcome, Scored

_DECODE, _QUEUE, _MODEL = (metrics.STAGE_SECONDS.labels(stage) for stage in ("decode", "queue", "model"))


class Ticket(msgspec.Struct, gc=False):
    front: str
    id: int
    top: int
    explain: bool
    preview: bool


class EngineServer:
    def __init__(self, engine: Engine, heat_mapper: HeatMapper | None, config: EngineConfig) -> None:
        self._scorer, self._heat_mapper = engine.scorer, heat_mapper
        self._preprocessing = engine.backend.classifier.preprocessing
        self._open: dict[tuple[str, int], Task] = {}
        self._outboxes: dict[str, zmq.Socket[bytes]] = {}
        self._sending = threading.Lock()
        self._inbox = receiving_socket(config.socket)
        self.pipeline = Pipeline(
            engine.backend,
            self,
            decoders=config.decoders,
            decode_bytes=config.decode_bytes,
            hang_timeout=config.hang_timeout,
        )

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def receive_forever(self) -> NoReturn:
        decode = msgspec.msgpack.Decoder(JobMessage).decode
        while True:
            message = decode(self._inbox.recv(copy=False).buffer)
            tasks, shared = [], contents(message.region)
            for job in message.jobs:
                ticket = Ticket(message.reply_to, job.id, job.top, job.explain, job.preview)
                data = shared[slice(*job.place)] if job.place else job.data
                tasks.append(Task(ticket, data, job.header, job.deadline, job.due))
                self._open[message.reply_to, job.id] = tasks[-1]
            self.pipeline.submit(*tasks)
            for job_id in message.cancelled:
                abandoned = self._open.get((message.reply_to, job_id))
                if abandoned:
                    abandoned.cancel()

    def finished(self, tasks: list[Task], encoded: Encoded, started: float) -> None:
        results = outcomes(self._scorer(encoded), [task.ticket.top for task in tasks])
        for row, (task, result) in enumerate(zip(tasks, results, strict=True)):
            if task.ticket.explain and isinstance(result, Scored):
                self._explain(result, task, encoded, row)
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
        flush_logs()
        os._exit(1)

    def _explain(self, scored: Scored, task: Task, encoded: Encoded, row: int) -> None:
        scored.parts = self._scorer.parts(encoded, row)
        if task.ticket.preview:
            scored.preview = as_data_url(Image.fromarray(task.decoded.cpu().numpy()), quality=90)
        heat = self._heat_mapper(encoded.maps[row]) if self._heat_mapper else None
        if heat is not None:
            scored.heat = heat.double().round(decimals=3).tolist()
            scored.view = self._preprocessing.view(*task.upright_size)

    def _answer(self, answers: Iterable[tuple[Task, Outcome]]) -> None:
        by_front: dict[str, ResultMessage] = defaultdict(list)
        for task, outcome in answers:
            del self._open[task.ticket.front, task.ticket.id]
            by_front[task.ticket.front].append((task.ticket.id, outcome))
        with self._sending:
            for front, results in by_front.items():
                if front not in self._outboxes:
                    self._outboxes[front] = sending_socket(front)
                self._outboxes[front].send(msgspec.msgpack.encode(results))
