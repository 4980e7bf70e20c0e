"""A slow and flaky way to a bucket: a proxy that delays every request and fails some, in each way that networks do."""

import asyncio
import contextlib
import json
import random
import sys
import urllib.request

from tests.servers import HOST, Bucket, free_ports, serving


@contextlib.contextmanager
def through_proxy(bucket, delay=0.05, failing=0.05):
    """The same bucket, reached through the proxy."""
    [port] = free_ports(1)
    settings = [bucket.options["endpoint_url"], port, delay, failing]
    launch = f"import sys; sys.path[:] = {sys.path!r}; from tests.proxy import serve; serve(*{settings!r})"
    with serving([sys.executable, "-c", launch], port) as endpoint:
        yield Bucket(bucket.root, {**bucket.options, "endpoint_url": endpoint})


def traffic(proxied):
    """Since last asked: the `requests` (as "GET /path"), their `tokens`, the prefixes that were `listed`, how many
    `failed`, and the most `at_once`."""
    with urllib.request.urlopen(f"{proxied.options['endpoint_url']}/-/traffic") as response:
        return json.load(response)


def serve(upstream, port, delay, failing):
    from aiohttp import ClientSession, TCPConnector, web
    from yarl import URL

    chance, waiting, seen = (
        random.Random(0),
        set(),
        {"requests": [], "listed": [], "tokens": [], "failed": 0, "at_once": 0},
    )

    async def handle(request):
        if request.path == "/-/traffic":
            response = web.json_response(seen)
            seen.update(requests=[], listed=[], tokens=[], failed=0, at_once=0)
            return response
        body = await request.read()
        waiting.add(id(request))
        seen["requests"].append(f"{request.method} {request.path}")
        if "list-type" in request.query:
            seen["listed"].append(request.query.get("prefix", ""))
        seen["tokens"].append(request.headers.get("Authorization"))
        seen["at_once"] = max(seen["at_once"], len(waiting))
        await asyncio.sleep(delay)
        waiting.remove(id(request))
        fault = chance.choice([500, 503, "hang up", "cut short"]) if chance.random() < failing else None
        seen["failed"] += fault is not None
        if fault in (500, 503):
            return web.Response(status=fault)
        url, headers = URL(upstream + request.raw_path, encoded=True), request.headers.copy()
        headers.popall("Expect", None)
        async with request.app["session"].request(request.method, url, headers=headers, data=body or None) as answer:
            contents, headers = await answer.read(), answer.headers.copy()
        headers.popall("Transfer-Encoding", None)
        response = web.Response(status=answer.status, headers=headers, body=contents)
        if fault == "cut short":
            head = f"HTTP/1.1 {answer.status} OK\r\nContent-Length: {len(contents) + 1}\r\n\r\n"
            request.transport.write(head.encode() + contents[: len(contents) // 2])
        if fault:
            request.transport.close()
        return response

    async def application():
        app = web.Application(client_max_size=2**30)
        app["session"] = ClientSession(connector=TCPConnector(limit=0), auto_decompress=False)
        app.router.add_route("*", "/{path:.*}", handle)
        return app

    web.run_app(application(), host=HOST, port=port, backlog=1024, access_log=None)
