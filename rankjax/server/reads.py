"""The routes that change nothing."""

import asyncio
import functools
from typing import Any

from fastapi import Request

from rankcore.serving.base import Predictor
from rankjax.server import access, bodies, embeddings, lanes, routing, shapes, work
from rankjax.server.meters import Meters
from rankjax.server.model import Model

MAX_WAITING = 1024  # Requests of short calls.
LONG_ANSWER = 500  # Results, and entries of its `id`.


def _written(answer: Any) -> bytes:
    if isinstance(answer, Exception):
        return routing.dumped(routing.failure(answer))
    size = len(answer.get("results", ())) + work.entries(answer.get("id"))
    return (routing.dumped if size < LONG_ANSWER else routing.dumped_gently)(answer)


def add(
    route: routing.Routes, model: Model, tokens: access.Tokens, meters: Meters
) -> list[lanes.Lane]:
    """Add the routes, and return the threads that work for them."""

    def answer(lines: list[Any], predictor: Predictor | None = None) -> list[Any]:
        answers = model.answer(lines, predictor)
        meters.answered(lines, answers)
        return answers

    short, long, other = lanes.Lane(answer, MAX_WAITING), lanes.of_tasks(), lanes.of_tasks()
    meters.waiting.set_function(lambda: short.waiting)

    def written(predictor: Predictor, alone: bool, lines: list[Any]) -> list[bytes]:
        answers = lanes.each_result(functools.partial(answer, predictor=predictor), lines)
        if alone and isinstance(answers[0], Exception):
            raise answers[0]
        return list(map(_written, answers))

    @route("POST", "/v1/rank", shapes.RANK)
    async def rank(request: Request) -> Any:
        """Answers one `predict` line, or a list of them, in which a bad one gets its own error."""
        body = await bodies.read(request)
        lines, alone = (body, False) if isinstance(body, list) else ([body], True)
        if any(map(access.names_a_user, lines)):
            tokens.check_read(request.headers)
        large = bodies.is_large(request)
        costs = await asyncio.to_thread(work.of_lines, lines) if large else work.of_lines(lines)
        if sum(costs) > work.SHORT:
            do = functools.partial(written, model.predictor, alone)
            parts = await lanes.in_slices(long, short, do, work.slices(lines, costs), request)
        elif alone:
            return await short.one(body)
        else:
            parts = list(map(_written, await short.do(lines) if lines else []))
        return parts[0] if alone else b"[%b]" % b",".join(parts)

    @route("POST", "/v1/embeddings", shapes.EMBEDDINGS, token=False)
    async def embed(request: Request) -> Any:
        """Gives vectors in OpenAI's shape: of requests if `model` names a task, else of items."""
        call = embeddings.Call(model.predictor, await bodies.read(request))
        slices = work.slices(list(enumerate(call.texts)), list(map(work.of_text, call.texts)))
        return call.answer(await lanes.in_slices(long, short, call.entries, slices, request))

    @route("GET", "/v1/about")
    async def about(request: Request) -> Any:
        """Gives the tasks, signals and attributes, and with a token some users' ids."""
        found = await other.one(lambda: model.predictor.about()) | {"model": model.version}
        if found.get("users") and not tokens.may_read(request.headers):
            return found | {"users": [], "users_need_token": True}
        return found

    @route("GET", "/v1/users/{user_id:path}", shapes.USER)
    async def user(request: Request) -> Any:
        """Gives a user's events, oldest first. An unknown user has none."""
        tokens.check_read(request.headers)
        user_id = request.path_params["user_id"].strip()
        events = await other.one(lambda: model.service.events_of(user_id) if user_id else [])
        return await asyncio.to_thread(
            routing.dumped_gently, {"user_id": user_id, "events": events}
        )

    @route("GET", "/v1/rules")
    async def rules(request: Request) -> Any:
        """Gives the rules that hold for every request."""
        tokens.check_read(request.headers)
        return await other.one(lambda: routing.dumped_gently(model.service.rules()))

    return [short, long, other]
