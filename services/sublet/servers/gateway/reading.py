"""Reads a request in two steps: enough to tell its flow, and the rest only if that flow has room for it."""

import asyncio
import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from aiohttp import web

from sublet.api.gateway import LARGEST_BODY_BYTES
from sublet.servers.gateway.refusals import RefusalError

JSON = "application/json"
HEAD_BYTES = 16 * 1024
"""This much of a body decides its flow."""
SILENCE_S = 30

_TENANT = re.compile(rb'"tenant"\s*:\s*"([ -!#-~]{1,253})"')


class RequestHead(NamedTuple):
    tenant: str
    """The first tenant that the request seems to name. It only chooses the flow, and may be empty."""
    text: bytes
    most_bytes: int
    """How large the whole body can be."""


async def read_head(request: web.Request) -> RequestHead:
    if request.method == "GET":
        return RequestHead(request.query.get("tenant", ""), b"", 0)
    # A web page can post a form to any address, but JSON only if CORS allows it.
    if request.content_type != JSON:
        raise RefusalError("WrongContentType", f"Send the body with Content-Type: {JSON}.")
    if (request.content_length or 0) > LARGEST_BODY_BYTES:
        raise _too_large()
    text = await _read(request, b"", HEAD_BYTES)
    tenant = found[1].decode() if (found := _TENANT.search(text, 0, HEAD_BYTES)) else ""
    if request.content.at_eof():
        return RequestHead(tenant, text, len(text))
    declared = None if "Content-Encoding" in request.headers else request.content_length
    return RequestHead(tenant, text, declared or LARGEST_BODY_BYTES)


async def read_body(request: web.Request, head: RequestHead) -> bytes:
    if len(text := await _read(request, head.text, LARGEST_BODY_BYTES + 1)) > LARGEST_BODY_BYTES:
        raise _too_large()
    return text


def query_of(request: web.Request) -> dict[str, Any]:
    """aiohttp's own `query` replaces what is not UTF-8, and so would name another task."""
    try:
        fields = parse_qsl(request.rel_url.raw_query_string, keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise RefusalError("InvalidData", "The query is not UTF-8. Percent-encode it as UTF-8.") from None
    return dict(reversed(fields))


async def _read(request: web.Request, start: bytes, enough_bytes: int) -> bytes:
    chunks, size_bytes, content = [start], len(start), request.content
    while size_bytes < enough_bytes and not content.at_eof():
        try:
            async with asyncio.timeout(None if content.is_eof() else SILENCE_S):
                chunks.append(await content.readany())
        except TimeoutError:
            raise RefusalError("BodyTooSlow", f"No more of the body has come for {SILENCE_S:g} s.") from None
        size_bytes += len(chunks[-1])
    return b"".join(chunks)


def _too_large() -> RefusalError:
    return RefusalError("BodyTooLarge", f"The body is over the limit of {LARGEST_BODY_BYTES:,} bytes.")
