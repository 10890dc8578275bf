"""A CPU that behaves like a GPU where the two are known to differ. It needs TRITON_INTERPRET=1.

Streams are not imitated: on a CPU all work is done by the time that a call returns.
"""

import contextlib
import functools
from unittest import mock

import simplejpeg
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from oodgate.engine import backends
from oodgate.engine.cuda import chroma, hardware, jpeg, resize


def like_nvjpeg(files, device):
    """Repeats chroma, never decodes at a reduced scale, gives planes, and fails as a whole for one bad file."""
    contents = [file.numpy().tobytes() for file in files]
    if any(b"poison" in content for content in contents):
        raise RuntimeError("nvjpegDecodeBatched failed")
    images = (simplejpeg.decode_jpeg(content, fastupsample=True, strict=False) for content in contents)
    return [torch.tensor(image).permute(2, 0, 1).contiguous() for image in images]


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
    graph.pool = pool
    pool.append(graph)
    with graph:
        yield


def install(patch):
    """Has the `cpu` device offer the GPU's backends. `patch` is like monkeypatch.setattr."""
    patch(backends, "cpu_backends", lambda classifier, needs, _: backends.gpu_backends(classifier, needs))
    patch(backends, "_GPU_BATCH_SIZE", 12)
    patch(backends, "GPU_DECODE_THREADS", 1)  # the interpreter is not thread-safe
    patch(jpeg, "decode_jpeg", like_nvjpeg)
    patch(hardware, "why_no_jpeg_engine", lambda: None)
    patch(chroma, "PROGRAMS_AN_IMAGE", 2)  # the interpreter is slow for each block, and quick within one
    patch(chroma, "BLOCK", 2**14)
    patch(resize, "BLOCK", 2**13)
    patch(torch, "compile", lambda module, **_: module)
    patch(torch.cuda, "Stream", mock.MagicMock(spec=lambda device, priority=0: None))
    patch(torch.cuda, "current_stream", lambda device: None)
    patch(torch.cuda, "stream", contextlib.nullcontext)
    patch(torch.cuda, "graph_pool_handle", list)
    patch(torch.cuda, "CUDAGraph", Graph)
    patch(torch.cuda, "graph", capturing)
