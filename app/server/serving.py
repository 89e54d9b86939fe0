"""Runs the server, from binding its port to its last request."""

import errno
import queue
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, suppress

import uvicorn
from msgspec.structs import replace
from starlette.types import ASGIApp

from ..client.service import EngineClient
from ..protocol.errors import DraftscopeError, InputError, PromptError
from ..protocol.requests import Request, messages_for
from ..runs.served import ServedStore
from ..system.progress import POLL_SECONDS, Monitor
from .connections import TimedProtocol
from .guards import Access
from .handlers import Handlers
from .health import Health
from .jobs import ServedJobs
from .models import Defaults, Offering, ServedModels
from .routes import application
from .settings import address_of
from .traffic import Listening, Note

KEEP_ALIVE_SECONDS = 120  # longer than clients keep an idle connection, so that they close first
CLOSING_SECONDS = 2


def listen(access: Access) -> socket.socket:
    access.check()
    family = socket.AF_INET6 if ":" in access.host else socket.AF_INET
    try:
        listener = socket.create_server((access.host, access.port), family=family)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        if getattr(error, "errno", None) in (errno.EADDRINUSE, errno.EACCES):
            raise DraftscopeError(
                f"Port {access.port} is in use or reserved. Choose another (--port), or stop the "
                "program that has it."
            ) from error
        raise InputError(
            f"{access.host!r} is not an address of this machine. Use 127.0.0.1, or 0.0.0.0 for all."
        ) from error
    # Connections inherit it. Without it, a reply's last bytes wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    listener: socket.socket,
    access: Access,
    client: EngineClient,
    offering: Offering,
    store: ServedStore,
    parallel: int,
    monitor: Monitor,
) -> Iterator[Listening | Note]:
    """Until `monitor` is cancelled."""
    address, models = address_of(*listener.getsockname()[:2]), ServedModels(offering, monitor)
    with (
        listener,
        client.serving(parallel),
        closing(jobs := ServedJobs(client, store)),
        closing(health := Health(client)),
        closing(handlers := Handlers(client, jobs, models, health, parallel)),
    ):

        def warm_up() -> None:
            _warm_up(client, handlers.target_with_draft(), monitor)

        server = uvicorn.Server(_configuration(application(handlers, jobs, access)))
        thread = threading.Thread(target=server.run, args=([listener],), name="server", daemon=True)
        thread.start()
        try:
            yield Listening(address, is_ready=False)
            target = models.target().setup.target
            health.load(warm_up)
            yield Listening(address, is_ready=True)
            while not monitor.cancel.is_set():
                with suppress(queue.Empty):
                    yield jobs.notes.get(timeout=POLL_SECONDS)
                earlier, target = target, models.target().setup.target
                if target != earlier or health.reload_wanted.is_set():
                    yield Listening(address, is_ready=False)
                    problem = health.load_again(warm_up)
                    yield Listening(address, is_ready=not problem, problem=problem)
        finally:
            server.should_exit = True
            jobs.cancel_all()
            thread.join()
    while not jobs.notes.empty():
        yield jobs.notes.get()


def _configuration(routes: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        routes,
        loop="asyncio",
        http=TimedProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=CLOSING_SECONDS,
    )


def _warm_up(client: EngineClient, defaults: Defaults, monitor: Monitor) -> None:
    """Loads the models, so that the first request is as quick as any."""
    options = replace(defaults.options, max_tokens=1)
    request = Request(messages=messages_for("Hi", ""), options=options)
    with suppress(PromptError):  # raw completion needs no template
        client.submit(defaults.setup, request).finished_run(monitor)
