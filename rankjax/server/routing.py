"""What every route shares: JSON answers, refusals, and being counted and timed."""

import functools
import json
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from rankcore.errors import RunError, UserError
from rankcore.io import files
from rankjax.server.meters import Meters

_BEARER = [Depends(HTTPBearer(auto_error=False))]  # For the schema; the routes do the checking.

Handler = Callable[[Request], Awaitable[Any]]


class _Bare(APIRoute):
    """A route that is in the schema, but skips the cost of FastAPI's injection."""

    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


def dumped(value: Any, dumps: Callable[..., str] = json.dumps) -> bytes:
    return dumps(value, separators=(",", ":")).encode()


def dumped_gently(value: Any) -> bytes:
    return dumped(value, files.json_gently)


def _json(value: Any, status: int = 200, headers: Any = None) -> Response:
    body = value if isinstance(value, bytes) else dumped(value)
    return Response(body, status, headers, "application/json")


def failure(error: Exception) -> dict[str, Any]:
    """Return an error in the shape that OpenAI's clients read."""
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


async def refusal(_: Request, error: Exception) -> Response:
    found = failure(error)
    return _json(found, found["error"]["code"], getattr(error, "headers", None))


class Routes:
    """Adds routes whose functions return JSON, as a value or as its bytes, or raise."""

    def __init__(self, app: FastAPI, meters: Meters) -> None:
        self._app, self._meters = app, meters

    def __call__(
        self, method: str, path: str, shape: Any = None, token: bool = True
    ) -> Callable[[Handler], None]:
        """`token` says whether the route reads one."""
        name = path.replace(":path", "")

        def add(function: Handler) -> None:
            @functools.wraps(function)
            async def measured(request: Request) -> Response:
                start = time.perf_counter()
                try:
                    response = _json(await function(request))
                except Exception as error:
                    response = await refusal(request, error)
                self._meters.calls.labels(name, response.status_code).inc()
                self._meters.seconds.labels(name).observe(time.perf_counter() - start)
                return response

            self._app.router.add_api_route(
                path,
                measured,
                methods=[method],
                openapi_extra=shape,
                route_class_override=_Bare,
                dependencies=_BEARER if token else None,
            )

        return add
