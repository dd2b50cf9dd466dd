"""Reads a request's JSON within stated limits, and words refusals."""

import asyncio
import json
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

MAX_BYTES = 2**21
MAX_DEPTH = 16
MAX_CHARACTERS = 20_000  # Of one string.
MAX_TEXTS = 2048  # To embed, as with OpenAI.
MAX_EDITS = MAX_EVENTS = 10_000
LARGE = 2**15  # Bytes. A larger body is parsed on another thread, which short calls can interrupt.
READ_SECONDS = 30


def too_much(what: str, limit: int) -> HTTPException:
    return HTTPException(413, f"The limit is {limit:,} {what}. Send fewer at a time.")


def _too_deep() -> HTTPException:
    return HTTPException(422, f"The JSON is nested more than {MAX_DEPTH} deep.")


def _check(value: Any) -> None:
    """Refuse long strings and deep nesting, walking one level at a time."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for each in level:
            if isinstance(each, str) and len(each) > MAX_CHARACTERS:
                raise too_much("characters in a string", MAX_CHARACTERS)
            if isinstance(each, dict):
                below += (*each, *each.values())
            elif isinstance(each, list):
                below += each
        if not (level := below):
            return
    raise _too_deep()


async def _bytes(request: Request) -> bytearray:
    body, declared = bytearray(), request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > MAX_BYTES:
        raise too_much("bytes in a body", MAX_BYTES)
    try:
        async with asyncio.timeout(READ_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > MAX_BYTES:
                    raise too_much("bytes in a body", MAX_BYTES)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The body did not arrive within {READ_SECONDS} s.") from None
    return body


def _parsed(body: bytearray) -> Any:
    try:
        # Other threads can only run during the parser's calls back into Python.
        value = json.loads(body, object_hook=(lambda each: each) if len(body) > LARGE else None)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise HTTPException(422, f"The body is not JSON in UTF-8 ({error}).") from None
    _check(value)
    return value


async def read(request: Request) -> Any:
    """Return the body's JSON value, or refuse it."""
    body = await _bytes(request)
    request.state.is_large = len(body) > LARGE
    return await asyncio.to_thread(_parsed, body) if is_large(request) else _parsed(body)


def is_large(request: Request) -> bool:
    """Return whether the body that was read is too large to look through on the event loop."""
    return request.state.is_large
