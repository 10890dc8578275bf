"""The ZeroMQ sockets between fronts and engines, which are files in the service's private folder."""

import functools
import os
from pathlib import Path

import zmq


def receiving_socket(path: str) -> zmq.Socket[bytes]:
    socket = _socket(zmq.PULL)
    socket.bind(_address(Path(path)))
    return socket


def sending_socket(path: str) -> zmq.Socket[bytes]:
    socket = _socket(zmq.PUSH)
    socket.connect(_address(Path(path)))
    return socket


def _socket(kind: int) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    socket.hwm = 0  # a send never blocks or drops: admission is what bounds the queue
    socket.linger = 0
    return socket


def _address(path: Path) -> str:
    """A socket's path may have only 107 bytes, so it goes by way of an open descriptor of its folder."""
    return f"ipc:///proc/self/fd/{_descriptor(path.parent)}/{path.name}"


@functools.cache
def _descriptor(folder: Path) -> int:
    return os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
