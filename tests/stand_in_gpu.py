"""A CPU that behaves like a GPU where the two are known to differ. It needs TRITON_INTERPRET=1.

Streams are not imitated: on a CPU all work is done by the time that a call returns.
"""

import contextlib
import functools
import threading
import time
from unittest import mock

import simplejpeg
import torch
from torch._inductor.exc import InductorError
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from oodgate.engine import backends, selection
from oodgate.engine.cuda import chroma, hardware, host, jpeg, resize
from oodgate.model.backbone import Backbone

GIB = 2**30


class Card:
    """The memory that a batch takes is in proportion to its size, and is limited as torch limits it."""

    def __init__(self):
        self.total = self.free = 80 * GIB
        self.bytes_an_image, self.fraction = 1, 1.0
        self.waits_sleep = False
        self.spins = 0  # waits that kept a core busy
        self.idle_decoders, self.decoders_made = 0, 0
        self.decode_seconds = 0  # for each megapixel

    def allocate(self, images):
        if images * self.bytes_an_image > min(self.free, self.fraction * self.total):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    def decode_jpeg(self, files, device):
        """As torchcodec does, it keeps a decoder for the next call, unless this one fails."""
        self.decoders_made += not self.idle_decoders
        self.idle_decoders = max(0, self.idle_decoders - 1)
        images = like_nvjpeg(files, device)
        time.sleep(self.decode_seconds * sum(image[0].numel() for image in images) / 1e6)
        self.spins += not self.waits_sleep
        self.idle_decoders += 1
        return images


def like_nvjpeg(files, device):
    """Repeats chroma, never decodes at a reduced scale, gives planes, and fails as a whole for one bad file."""
    contents = [file.numpy().tobytes() for file in files]
    if any(b"poison" in content for content in contents):
        raise RuntimeError("nvjpegDecodeBatched failed")
    images = (simplejpeg.decode_jpeg(content, fastupsample=True, strict=False) for content in contents)
    return [torch.tensor(image).permute(2, 0, 1).contiguous() for image in images]


def like_inductor(module, **_):
    """Compiles at the first call of each shape, and wraps whatever goes wrong then."""
    compiled = set()

    def call(pixels):
        try:
            result = module(pixels)
        except torch.OutOfMemoryError as error:
            raise (error if pixels.shape in compiled else InductorError(error, None)) from None
        compiled.add(pixels.shape)
        return result

    return call


class Event:
    def __init__(self, card, *, blocking=False):
        self._card, self._blocking = card, blocking

    def synchronize(self):
        self._card.spins += not self._blocking


class Pool(list):
    is_dead = False


class Graph(TorchDispatchMode):
    """Replays the recorded operations on the same memory, with no Python run again and no reading of values.

    As graphs that share a pool may, a replay overwrites the results of the others.
    """

    def __init__(self):
        super().__init__()
        self.steps, self.pool = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default):
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operation(*arguments, **options or {})
        if not any(returned.alias_info and not returned.alias_info.is_write for returned in operation._schema.returns):
            self.steps.append((functools.partial(operation, *arguments, **options or {}), tree_leaves(result)))
        return result

    def replay(self):
        for graph in self.pool:
            for tensor in (t for _, results in graph.steps for t in results if t.is_floating_point()):
                tensor.fill_(torch.nan)
        for step, results in self.steps:
            for kept, new in zip(results, tree_leaves(step()), strict=True):
                kept.copy_(new)


@contextlib.contextmanager
def capturing(graph, pool, stream):
    assert not pool.is_dead, "use_count > 0 INTERNAL ASSERT FAILED"
    graph.pool = pool
    pool.is_dead = not pool  # until it holds a graph, since it dies with its last one
    with graph:
        yield
    pool.is_dead = False
    pool.append(graph)


def one_at_a_time(function, lock=threading.Lock()):  # noqa: B008
    """Triton's interpreter is not thread-safe."""

    def call(*arguments):
        with lock:
            return function(*arguments)

    return call


def install(patch):
    """Has the `cpu` device offer the GPU's backends, and returns its card. `patch` is like monkeypatch.setattr."""
    card, forward = Card(), Backbone.forward
    patch(backends, "cpu_backends", lambda classifier, needs, _: backends.gpu_backends(classifier, needs))
    patch(backends, "_GPU_BATCH_SIZE", 12)
    patch(Backbone, "forward", lambda self, pixels: card.allocate(len(pixels)) or forward(self, pixels))
    patch(jpeg, "decode_jpeg", card.decode_jpeg)
    patch(jpeg.JpegDecoder, "_as_on_the_cpu", one_at_a_time(jpeg.JpegDecoder._as_on_the_cpu))
    patch(hardware, "has_jpeg_engine", lambda: True)
    patch(host, "sleep_while_waiting", lambda _: setattr(card, "waits_sleep", True))
    patch(selection, "_rate", lambda backend, _: 1 + bool(backend.new_batch_decoder))  # the interpreter would lose
    patch(chroma, "PROGRAMS_AN_IMAGE", 2)  # the interpreter is slow for each block, and quick within one
    patch(chroma, "BLOCK", 2**14)
    patch(resize, "BLOCK", 2**13)
    patch(torch, "compile", like_inductor)
    stream = mock.Mock(record_event=lambda event=None: event or Event(card))
    patch(torch.cuda, "Stream", lambda device, priority=0: stream)
    patch(torch.cuda, "Event", functools.partial(Event, card))
    patch(torch.cuda, "current_stream", lambda device: None)
    patch(torch.cuda, "stream", contextlib.nullcontext)
    patch(torch.cuda, "graph_pool_handle", Pool)
    patch(torch.cuda, "CUDAGraph", Graph)
    patch(torch.cuda, "graph", capturing)
    patch(torch.cuda, "mem_get_info", lambda device: (card.free, card.total))
    patch(torch.cuda, "memory_reserved", lambda device: 0)
    patch(torch.cuda, "get_per_process_memory_fraction", lambda device: card.fraction)
    patch(torch.cuda, "set_per_process_memory_fraction", lambda fraction, device: setattr(card, "fraction", fraction))
    return card
