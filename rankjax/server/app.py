"""The routes."""

import base64
import contextlib
import functools
import hashlib
import hmac
import json
import pathlib
import re
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import prometheus_client
from fastapi import Depends, FastAPI, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from rankcore.data import request_checks
from rankcore.errors import RunError, UserError
from rankjax.server import answers, bodies, lanes, shapes
from rankjax.server.meters import Meters
from rankjax.server.model import Model

MAX_WAITING, MAX_WAITING_TASKS = 1024, 64  # Requests to rank; calls of each other route.
PAGE = pathlib.Path(__file__).with_name("page.html")


class _Bare(APIRoute):
    """Described in the schema, but without the cost of FastAPI's injection, which none here use."""

    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


def _json(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(value, separators=(",", ":")), status, headers, "application/json")


def _failure(error: Exception) -> dict[str, Any]:
    """In the shape that OpenAI's clients read."""
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, UserError):
        status, message = 422, str(error)
    elif isinstance(error, RunError | OSError | MemoryError):
        status, message = 503, str(error) or "Out of memory."
    else:
        traceback.print_exception(error)
        status, message = 500, "A fault in rankjax. The server's log has the details."
    return {"error": {"message": message, "code": status}}


async def _refusal(_: Request, error: Exception) -> Response:
    failure = _failure(error)
    return _json(failure, failure["error"]["code"], getattr(error, "headers", None))


def _page() -> Response:
    """The browser runs the page's own script and nothing else, whatever an item is called."""
    html = PAGE.read_text("utf-8")
    (script,) = re.findall("<script>(.*)</script>", html, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "connect-src 'self'; img-src data:"
    )
    return Response(html, headers={"Content-Security-Policy": policy}, media_type="text/html")


def _authorize(request: Request, token: str | None) -> None:
    if not token:
        raise HTTPException(403, "Updates are off. Start the server with RANKJAX_TOKEN set.")
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode("latin-1"), token.encode())
    if scheme.lower() != "bearer" or not matches:
        advice = "Send the header `Authorization: Bearer` with the server's RANKJAX_TOKEN."
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})


def _changes(body: Any) -> tuple[list[Any], list[Any]]:
    if not isinstance(body, dict) or not body or body.keys() - {"upsert", "remove"}:
        raise UserError('The body must be an object with the list "upsert", "remove" or both.')
    upsert, remove = (
        request_checks.sequence(
            [] if body.get(name) is None else body[name], name, bodies.MAX_BYTES
        )
        for name in ("upsert", "remove")
    )
    if len(upsert) + len(remove) > bodies.MAX_EDITS:
        raise bodies.too_much("items in an update", bodies.MAX_EDITS)
    request_checks.text(json.dumps(upsert, ensure_ascii=False), "upsert")
    return upsert, remove


def create(model: Model, token: str | None = None) -> FastAPI:
    meters, page = Meters(), _page()

    def answer(lines: list[Any]) -> list[Any]:
        meters.batches.observe(len(lines))
        return model.answer(lines)

    # Apart, so that neither a long update nor many texts to embed hold up a search.
    ranking = lanes.Lane(answer, MAX_WAITING)
    reading, writing = lanes.of_tasks(MAX_WAITING_TASKS), lanes.of_tasks(MAX_WAITING_TASKS)
    meters.waiting.set_function(lambda: ranking.waiting)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with model.following():
            yield
        for lane in (ranking, reading, writing):
            lane.close()

    # The documentation pages are off because they load their scripts from elsewhere.
    app = FastAPI(title="rankjax", version="1", docs_url=None, redoc_url=None, lifespan=lifespan)
    app.add_exception_handler(HTTPException, _refusal)

    def route(method: str, path: str, shape: Any = None, **options: Any) -> Callable[..., None]:
        """Its function returns JSON or raises. Each call is counted and timed."""

        def add(function: Callable[[Request], Awaitable[Any]]) -> None:
            @functools.wraps(function)
            async def measured(request: Request) -> Response:
                start = time.perf_counter()
                try:
                    response = _json(await function(request))
                except Exception as error:
                    response = await _refusal(request, error)
                meters.calls.labels(path, response.status_code).inc()
                meters.seconds.labels(path).observe(time.perf_counter() - start)
                return response

            options.update(methods=[method], openapi_extra=shape, route_class_override=_Bare)
            app.router.add_api_route(path, measured, **options)

        return add

    @route("POST", "/v1/rank", shapes.RANK)
    async def rank(request: Request) -> Any:
        """Answers one `predict` line, or a list of them, in which a bad one gets its own error."""
        body = await bodies.read(request)
        bodies.check_lines(body if isinstance(body, list) else [body])
        if not isinstance(body, list):
            return await ranking.one(body)
        results = await ranking.do(body) if body else []
        return [_failure(each) if isinstance(each, Exception) else each for each in results]

    @route("POST", "/v1/embeddings", shapes.EMBEDDINGS)
    async def embeddings(request: Request) -> Any:
        """OpenAI's shape. A `model` that names a task gives requests' vectors; others, items'."""
        body = await bodies.read(request)
        return await reading.one(lambda: answers.embeddings(model.predictor, body))

    @route("POST", "/v1/items", shapes.ITEMS, dependencies=[Depends(HTTPBearer(auto_error=False))])
    async def items(request: Request) -> Any:
        """Adds, changes and removes items, all or none, and answers once that is stored."""
        _authorize(request, token)
        upsert, remove = _changes(await bodies.read(request))
        return {"items": await writing.one(lambda: model.update(upsert, remove))}

    @route("GET", "/v1/about")
    async def about(request: Request) -> Any:
        """The tasks, signals and attributes, with examples of values and of users' ids."""
        return await reading.one(lambda: answers.about(model.predictor))

    @route("GET", "/health")
    async def health(request: Request) -> Any:
        """The port only opens once the model is warm, so any answer means ready."""
        return {"status": "ready"}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        text = prometheus_client.generate_latest(meters.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return page

    return app
