"""Serves the Jupyter protocol for bash_kernel, in place of ipykernel.kernelbase.

ipykernel imports all of IPython, which would take most of the time of a first cell.
"""

import base64
import hmac
import json
import os
import signal
import threading
import time
from typing import Any

import zmq

DELIMITER = b"<IDS|MSG>"
PROTOCOL_VERSION = "5.3"

Content = dict[str, Any]


def encode_bytes(data: bytes) -> str:
    return base64.b64encode(data).decode()


def echo(heartbeat: Any) -> None:
    # An interrupt must wake the main thread.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    while True:
        heartbeat.send_multipart(heartbeat.recv_multipart())


class Kernel:
    """Handles one request at a time. A subclass has do_execute and do_complete."""

    implementation: str
    implementation_version: str
    language_info: Content
    do_execute: Any
    do_complete: Any

    def __init__(self, connection: Content) -> None:
        self.connection, self.context = connection, zmq.Context()
        self.session, self.execution_count = os.urandom(16).hex(), 0
        self.parent = b"{}"
        self.shell = self.bind("shell", zmq.ROUTER)
        self.control = self.bind("control", zmq.ROUTER)
        self.stdin = self.bind("stdin", zmq.ROUTER)
        self.iopub_socket = self.bind("iopub", zmq.XPUB)
        # A cell waits for a slow client, where a PUB socket would drop its output.
        self.iopub_socket.setsockopt(zmq.XPUB_NODROP, 1)
        threading.Thread(target=echo, args=[self.bind("hb", zmq.REP)], daemon=True).start()

    def bind(self, channel: str, kind: int) -> Any:
        transport, port = self.connection["transport"], self.connection[f"{channel}_port"]
        separator = "-" if transport == "ipc" else ":"
        socket = self.context.socket(kind)
        socket.bind(f"{transport}://{self.connection['ip']}{separator}{port}")
        return socket

    def sign(self, frames: list[bytes]) -> bytes:
        key, scheme = self.connection["key"].encode(), self.connection["signature_scheme"]
        digest = hmac.digest(key, b"".join(frames), scheme.removeprefix("hmac-"))
        return digest.hex().encode() if key else b""

    def send_response(self, socket: Any, kind: str, content: Content, *routes: bytes) -> None:
        header = {
            "msg_id": os.urandom(16).hex(),
            "msg_type": kind,
            "session": self.session,
            "username": "kernel",
            "date": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "version": PROTOCOL_VERSION,
        }
        body = json.dumps(content, default=encode_bytes)
        frames = [json.dumps(header).encode(), self.parent, b"{}", body.encode()]
        socket.send_multipart([*(routes or [kind.encode()]), DELIMITER, self.sign(frames), *frames])

    def pre_handler_hook(self) -> None:
        """Runs before each request, and before its client can know that it has begun."""

    def serve(self) -> None:
        """Returns after a request to shut down."""
        kind = None
        while kind != "shutdown_request":
            ready, _, _ = zmq.select([self.control, self.shell], [], [])
            kind = self.handle(ready[0]) if ready else None

    def handle(self, socket: Any) -> str | None:
        """Answers one request and returns its type. It ignores any that lacks the signature."""
        frames = socket.recv_multipart()
        if DELIMITER not in frames[:-5]:
            return None
        start = frames.index(DELIMITER)
        routes, signature, signed = frames[:start], frames[start + 1], frames[start + 2 : start + 6]
        if not hmac.compare_digest(signature, self.sign(signed)):
            return None
        self.parent = signed[0]
        kind: str = json.loads(self.parent)["msg_type"]

        self.pre_handler_hook()
        self.send_response(self.iopub_socket, "status", {"execution_state": "busy"})
        reply = {"status": "ok", **self.answer(kind, json.loads(signed[3]))}
        self.send_response(socket, kind.replace("_request", "_reply"), reply, *routes)
        self.send_response(self.iopub_socket, "status", {"execution_state": "idle"})
        return kind

    def answer(self, kind: str, request: Content) -> Any:
        match kind:
            case "execute_request":
                code, silent = request["code"], request.get("silent", False)
                if not silent:
                    self.execution_count += 1
                    begun = {"code": code, "execution_count": self.execution_count}
                    self.send_response(self.iopub_socket, "execute_input", begun)
                return self.do_execute(code, silent)
            case "complete_request":
                return self.do_complete(request["code"], request["cursor_pos"])
            case "kernel_info_request":
                return {
                    "protocol_version": PROTOCOL_VERSION,
                    "implementation": self.implementation,
                    "implementation_version": self.implementation_version,
                    "language_info": self.language_info,
                    "banner": "",
                }
            case "shutdown_request":
                return request
        return {"status": "error", "ename": "NotImplementedError", "evalue": kind, "traceback": []}
