"""Runs the server until SIGTERM or Ctrl-C, and then finishes the calls that are in hand."""

import contextlib
import gc
import os
import socket
from collections.abc import Callable
from typing import Any

import uvicorn

from rankcore.errors import Terminated, UserError
from rankcore.run.workdir import Workdir
from rankcore.runtime import hosts, progress
from rankjax.server import app
from rankjax.server.model import Model

DRAIN_SECONDS = 25  # Kubernetes kills a process 30 s after its SIGTERM.
IDLE_SECONDS = 75  # Longer than a load balancer keeps a connection, so that it is never surprised.


def _bound(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a mistake shows at once. It does not listen yet."""
    try:
        found = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)
        family, kind, protocol, _, address = found[0]
        with contextlib.ExitStack() as stack:
            bound = stack.enter_context(socket.socket(family, kind, protocol))
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.bind(address)
            stack.pop_all()
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"Cannot listen on {host}, port {port} ({error}). Pass another --host or --port."
        ) from None
    return bound


def serve(path: str, open_predictor: Callable[[Workdir], Any], host: str, port: int) -> None:
    if hosts.many():
        raise UserError("--mode=serve is one process. Start a replica on each host instead.")
    with _bound(host, port) as listener:
        gc.freeze()  # Else a full collection pauses requests to visit the libraries' objects.
        config = uvicorn.Config(
            app.create(Model(path, open_predictor), os.environ.get("RANKJAX_TOKEN", "").strip()),
            log_level="warning",
            access_log=False,
            proxy_headers=False,  # Nothing here reads the address of a client.
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        listener.listen(config.backlog)
        address, port = listener.getsockname()[:2]
        progress.say(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}")
        with contextlib.suppress(Terminated, KeyboardInterrupt):  # Uvicorn raises them when done.
            uvicorn.Server(config).run([listener])
    progress.say("Stopped serving.")
