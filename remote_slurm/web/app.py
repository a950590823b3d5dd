"""Routes each request to a handler, which runs in a thread with its own view of the store."""

from collections import Counter

import structlog
import trio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from remote_slurm.config.service import WebSettings
from remote_slurm.config.settings import Config
from remote_slurm.model.errors import RemoteSlurmError, UsageError
from remote_slurm.store.database import open_store
from remote_slurm.web import api, pages, rendering
from remote_slurm.web.guard import PROBES, Guard, refusal
from remote_slurm.web.visit import Handler, Visit

_log = structlog.get_logger()


def application(config: Config, counters: Counter[str]) -> ASGIApp:
    # Each thread competes with the tick for the interpreter, so visitors wait for each other
    # instead. Monitoring has a turn of its own.
    visitors, monitors = trio.CapacityLimiter(2), trio.CapacityLimiter(1)

    def route(path: str, handler: Handler) -> Route:
        def answer(request: Request) -> Response:
            with open_store(config) as store:
                store.execute("PRAGMA query_only = ON")
                store.execute("BEGIN")
                return handler(Visit(request, config, store, counters))

        async def endpoint(request: Request) -> Response:
            turn = monitors if path in (*PROBES, "/metrics") else visitors
            return await trio.to_thread.run_sync(answer, request, limiter=turn)

        return Route(path, endpoint, methods=["GET"])

    async def failed(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            status, message = error.status_code, error.detail
        elif type(error) is UsageError:
            status, message = 400, str(error)
        elif isinstance(error, RemoteSlurmError):
            _log.error("cannot read the store", problem=str(error))
            status, message = 503, "the store cannot be read; see the controller's log"
        else:
            _log.error("a request failed", exc_info=error)
            status, message = 500, "the request failed; see the controller's log"
        if "text/html" in request.headers.get("accept", ""):
            return rendering.error_page(request, config, status, message)
        return refusal(status, message)

    routes = [route(path, handler) for path, handler in (api.ROUTES | pages.ROUTES).items()]
    static = Mount("/static", StaticFiles(packages=[("remote_slurm.web", "static")]))
    handlers = dict.fromkeys([HTTPException, RemoteSlurmError, Exception], failed)
    app = Starlette(routes=[*routes, static], exception_handlers=handlers)
    return Guard(app, config.web or WebSettings())
