"""The routes of the KServe v2 protocol, and the limits on a request."""

import asyncio
import re
import zlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

import burnish
from burnish.serve._limits import Limits
from burnish.serve._protocol import VERSION, Body

_JSON_BYTES = "Inference-Header-Content-Length"
_MODEL_ROUTE = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(/ready|/infer)?")
_SERVER_ROUTES = ("/v2", "/v2/health/live", "/v2/health/ready")
_SERVER = {"name": "burnish", "version": burnish.__version__, "extensions": ["binary_tensor_data"]}


@dataclass(frozen=True)
class Reply:
    status: int
    body: Body
    replica: str = ""


def _byte_count(request: Request, header: str) -> int | None:
    text = request.headers.get(header)
    if text is not None and not re.fullmatch("[0-9]{1,18}", text):
        raise HTTPException(400, f"{header} is {text!r}, not a number of bytes")
    return None if text is None else int(text)


def _require_method(request: Request, method: str) -> None:
    if request.method != method:
        raise HTTPException(405, f"this path takes {method}", {"Allow": method})


class Routes:
    """Bodies are passed on unparsed, so that the cost of JSON falls on the replicas."""

    def __init__(
        self,
        models: Mapping[str, dict[str, Any]],
        infer: Callable[[str, Body], Awaitable[Reply]],
        is_ready: Callable[[], Awaitable[bool]],
        limits: Limits,
    ) -> None:
        self._models = models
        self._infer = infer
        self._is_ready = is_ready
        self._limits = limits
        self._unanswered = 0

    async def respond(self, request: Request) -> Response:
        try:
            return await self._route(request)
        except HTTPException as error:
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    async def _route(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", "")).rstrip("/")
        if match := _MODEL_ROUTE.fullmatch(path):
            model, version, action = match.groups()
            if model not in self._models:
                known = ", ".join(map(repr, self._models))
                raise HTTPException(404, f"there is no model {model!r}, only {known}")
            if version not in (None, VERSION):
                raise HTTPException(404, f"{model!r} has no version {version!r}, only {VERSION}")
            _require_method(request, "POST" if action == "/infer" else "GET")
            if action == "/infer":
                return await self._answer(model, request)
            return await self._readiness() if action else JSONResponse(self._models[model])
        if path not in _SERVER_ROUTES:
            raise HTTPException(404, f"there is nothing at {path or '/'!r}; see /v2/models/NAME")
        _require_method(request, "GET")
        if path == "/v2/health/ready":
            return await self._readiness()
        return JSONResponse(_SERVER if path == "/v2" else {"live": True})

    async def _readiness(self) -> Response:
        if not await self._is_ready():
            raise HTTPException(503, "no replica is running")
        return JSONResponse({"ready": True})

    async def _answer(self, model: str, request: Request) -> Response:
        json_bytes = _byte_count(request, _JSON_BYTES)
        self._require_size(_byte_count(request, "Content-Length") or 0)
        self._require_room()
        seconds = self._limits.timeout
        try:
            content = await asyncio.wait_for(self._read(request), seconds)
        except (asyncio.TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"the body did not arrive within {seconds:g} s") from None

        # A place is taken only now, so that slow uploads cannot fill the queue.
        self._require_room()
        self._unanswered += 1
        try:
            reply = await asyncio.wait_for(self._infer(model, Body(content, json_bytes)), seconds)
        except asyncio.TimeoutError:
            raise HTTPException(504, f"no replica answered within {seconds:g} s") from None
        finally:
            self._unanswered -= 1

        headers = {"Burnish-Replica": reply.replica, "Content-Type": "application/json"}
        if reply.body.json_bytes is not None:
            headers[_JSON_BYTES] = str(reply.body.json_bytes)
            headers["Content-Type"] = "application/octet-stream"
        return Response(reply.body.content, reply.status, headers)

    def _require_room(self) -> None:
        if self._unanswered >= self._limits.max_queue:
            message = f"the queue is full, with {self._unanswered} requests"
            raise HTTPException(503, message, {"Retry-After": "1"})

    def _require_size(self, size: int) -> None:
        limit = self._limits.max_body_bytes
        if size > limit:
            raise HTTPException(413, f"the body is over the limit of {limit} bytes")

    async def _read(self, request: Request) -> bytes:
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise HTTPException(415, f"the encoding {encoding!r} is neither gzip nor deflate")
        chunks, size = [], 0
        async for chunk in request.stream():
            size += len(chunk)
            self._require_size(size)
            chunks.append(chunk)
        content = b"".join(chunks)
        if encoding == "identity":
            return content
        return await asyncio.to_thread(self._decompress, content)

    def _decompress(self, content: bytes) -> bytes:
        stream = zlib.decompressobj(32 + zlib.MAX_WBITS)  # With gzip's header or zlib's.
        try:
            content = stream.decompress(content, self._limits.max_body_bytes + 1)
        except zlib.error as error:
            raise HTTPException(400, f"the body cannot be decompressed: {error}") from None
        self._require_size(len(content))
        if not stream.eof or stream.unused_data:
            raise HTTPException(400, "the body is not one whole compressed stream")
        return content
