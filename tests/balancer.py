"""A real nginx on the shipped configuration, with a stand-in for Docker's DNS."""

import contextlib
import socket
import socketserver
import struct
import tempfile
import threading
from pathlib import Path

import pytest
from benchmarks.servers import Server, free_port

from helpers import ROOT, program, run

CONFIGURATION = (ROOT / "deploy/nginx/nginx.conf").read_text()


class DockerDns(socketserver.BaseRequestHandler):
    """Its answers hold for ten minutes, and a container that is gone has no name."""

    def handle(self):
        query, connection = self.request
        address = self.server.addresses.get(query[13 : 13 + query[12]].decode())
        header = query[:2] + struct.pack(">5H", 0x8180 if address else 0x8183, 1, bool(address), 0, 0)
        answer = struct.pack(">3HIH", 0xC00C, 1, 1, 600, 4) + socket.inet_aton(address) if address else b""
        connection.sendto(header + query[12:] + answer, self.client_address)


@contextlib.contextmanager
def balancer(*ports, addresses=("127.0.0.2", "127.0.0.3")):
    """Only addresses and ports are changed. The result's `addresses` are what the DNS answers."""
    nginx, port = program("nginx"), free_port()
    version = run(nginx, "-v").stderr.partition("/")[2].split()[0]
    if tuple(map(int, version.split("."))) < (1, 27, 3):
        pytest.skip(f"nginx {version} is older than 1.27.3")
    with tempfile.TemporaryDirectory() as folder, socketserver.UDPServer(("127.0.0.1", 0), DockerDns) as dns:
        dns.addresses = dict(zip(["replica-1", "replica-2"], addresses, strict=True))
        threading.Thread(target=dns.serve_forever, args=[0.02], daemon=True).start()
        text = CONFIGURATION.replace("listen 8080", f"listen 127.0.0.1:{port}")
        text = text.replace("127.0.0.11", f"127.0.0.1:{dns.server_address[1]}")
        for name, own_port in zip(dns.addresses, ports, strict=True):
            text = text.replace(f"{name}:8000", f"{name}:{own_port}")
        Path(folder).chmod(0o755)  # nginx's workers drop root
        Path(folder, "nginx.conf").write_text(text)
        command = nginx, "-e", "stderr", "-p", folder, "-c", f"{folder}/nginx.conf", "-g", "user nobody nogroup;"
        try:
            with Server(command, port, "/readyz") as server:
                server.addresses = dns.addresses
                yield server
        finally:
            dns.shutdown()
