"""The routes that change what is served. Each answers once its change is stored."""

import asyncio
import json
from typing import Any

from fastapi import Request

from rankcore.data import request_checks
from rankcore.errors import UserError
from rankjax.server import access, bodies, lanes, routing, shapes
from rankjax.server.meters import Meters
from rankjax.server.model import Model

MAX_WAITING = 1024  # Calls with events.
GATHER_SECONDS = 0.025  # A transaction costs milliseconds, which searches would feel without it.


def _lists(body: Any, limit: int, what: str, *names: str) -> list[list[Any]]:
    """Return the lists that a body holds under these names, if they are short enough together."""
    if not isinstance(body, dict) or not body or body.keys() - {*names}:
        wanted = " or ".join(map(json.dumps, names))
        raise UserError(f"The body must be an object with the list {wanted}.")
    found = [
        request_checks.sequence(
            [] if body.get(name) is None else body[name], name, bodies.MAX_BYTES
        )
        for name in names
    ]
    if sum(map(len, found)) > limit:
        raise bodies.too_much(what, limit)
    return found


def add(
    route: routing.Routes, model: Model, tokens: access.Tokens, meters: Meters
) -> list[lanes.Lane]:
    """Add the routes, and return the threads that work for them."""

    def store_events(calls: list[Any]) -> list[Any]:
        try:
            return model.write(lambda service: service.add_events(calls))
        except UserError:  # Nothing was stored, and the lane finds the call that is at fault.
            raise
        except Exception as error:  # They may have been stored, so they must not be tried again.
            return [error] * len(calls)

    # Apart, so that encoding many items holds up no event. Waiting calls share a transaction.
    arriving = lanes.Lane(store_events, MAX_WAITING, MAX_WAITING, GATHER_SECONDS)
    editing = lanes.of_tasks()

    @route("POST", "/v1/items", shapes.ITEMS)
    async def items(request: Request) -> Any:
        """Adds, changes and removes items, all or none."""
        tokens.check_write(request.headers)
        body = await bodies.read(request)
        upsert, remove = _lists(body, bodies.MAX_EDITS, "items in an update", "upsert", "remove")

        def update() -> int:
            for item in upsert:
                request_checks.text(json.dumps(item, ensure_ascii=False), "upsert")
            return model.write(lambda service: service.update(upsert, remove))

        return {"items": await editing.one(update)}

    @route("POST", "/v1/events", shapes.EVENTS)
    async def events(request: Request) -> Any:
        """Stores events, all or none. They have a log's columns, and perhaps an `event_id`."""
        tokens.check_write(request.headers)
        (given,) = _lists(
            await bodies.read(request), bodies.MAX_EVENTS, "events in a call", "events"
        )
        receipt = await arriving.one(given)
        for outcome, count in receipt.items():
            meters.events.labels(outcome).inc(count)
        return receipt

    @route("PUT", "/v1/rules", shapes.RULES)
    async def rules(request: Request) -> Any:
        """Replaces the rules that hold for every request."""
        tokens.check_write(request.headers)
        body = await bodies.read(request)
        stored = await editing.one(lambda: model.write(lambda service: service.set_rules(body)))
        return await asyncio.to_thread(routing.dumped_gently, stored)

    @route("DELETE", "/v1/users/{user_id:path}", shapes.USER)
    async def erase(request: Request) -> Any:
        """Erases a user from the store and from the workdir's files."""
        tokens.check_write(request.headers)
        await editing.one(lambda: model.forget(request.path_params["user_id"]))
        return {"erased": True}

    return [arriving, editing]
