"""The two clients. They differ only in how they wait."""

import asyncio
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack

import httpx

from oodgate_client.calls import Call, ImageLike, Reply, encode
from oodgate_client.many import Many
from oodgate_client.replies import Explanation, Prediction

Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

_HEADERS = {"source": b"X-Source", "request_id": b"X-Request-ID"}


class Options(TypedDict, total=False):
    top: int
    false_alarm_rate: float
    error_rate: float
    source: str
    request_id: str


class _Base(Generic[Http]):
    _http_type: type[Http]

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        source: str | None = None,
        timeout: float = 30,
        retries: int = 3,
    ) -> None:
        """`timeout` is in seconds for each try. The server is told of it, so that it drops work nobody waits for."""
        headers = {"X-Timeout-Ms": f"{1000 * timeout:g}", "Content-Type": "application/octet-stream"}
        if api_key:
            headers["Authorization"] = f"Bearer {api_key}"
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
        self._http: Http = self._http_type(base_url=url, headers=headers, timeout=timeout + 1, limits=limits)
        self._retries, self._source = retries, source

    def _call(self, path: str, reply_type: type[Reply], image: bytes, options: Options) -> Call[Reply]:
        query = {name: str(value) for name, value in [("source", self._source), *options.items()] if value is not None}
        headers = {header: _header_value(query.pop(name)) for name, header in _HEADERS.items() if name in query}
        request = self._http.build_request("POST", path, content=image, params=query, headers=headers)
        return Call(request, reply_type, self._retries)


def _header_value(text: str) -> bytes:
    if not text.isprintable():
        raise ValueError(f"A source or a request id must be one line of text, and {text!r} is not.")
    return text.strip().encode()


class Client(_Base[httpx.Client]):
    _http_type = httpx.Client

    def predict(self, image: ImageLike, **options: Unpack[Options]) -> Prediction:
        """The prediction for a path, a file's bytes or a Pillow image."""
        return self._send(self._call("predict", Prediction, encode(image), options))

    def explain(self, image: ImageLike, **options: Unpack[Options]) -> Explanation:
        return self._send(self._call("explain", Explanation, encode(image), options))

    def predict_many(
        self,
        images: Iterable[ImageLike],
        *,
        concurrency: int = 16,
        return_exceptions: bool = False,
        **options: Unpack[Options],
    ) -> list[Any]:
        """Predictions in order. With `return_exceptions`, an image's error takes its place instead of being raised."""
        many = Many(images, concurrency, return_exceptions=return_exceptions)

        def work() -> None:
            for index, image in many:
                with many.attempt(index):
                    many.results[index] = self.predict(image, **options)

        with ThreadPoolExecutor(concurrency) as pool:
            try:
                for worker in as_completed([pool.submit(work) for _ in range(concurrency)]):
                    worker.result()
            finally:
                many.stop()
        return many.in_order()

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: Call[Reply]) -> Reply:
        while True:
            try:
                step = call.settle(self._http.send(call.request))
            except httpx.RequestError as error:
                step = call.settle(error)
            if isinstance(step, Prediction):
                return step
            time.sleep(step)


class AsyncClient(_Base[httpx.AsyncClient]):
    """`Client` for asyncio."""

    _http_type = httpx.AsyncClient

    async def predict(self, image: ImageLike, **options: Unpack[Options]) -> Prediction:
        return await self._send(self._call("predict", Prediction, await asyncio.to_thread(encode, image), options))

    async def explain(self, image: ImageLike, **options: Unpack[Options]) -> Explanation:
        return await self._send(self._call("explain", Explanation, await asyncio.to_thread(encode, image), options))

    async def predict_many(
        self,
        images: Iterable[ImageLike],
        *,
        concurrency: int = 16,
        return_exceptions: bool = False,
        **options: Unpack[Options],
    ) -> list[Any]:
        many = Many(images, concurrency, return_exceptions=return_exceptions)

        async def work() -> None:
            for index, image in many:
                with many.attempt(index):
                    many.results[index] = await self.predict(image, **options)

        try:
            await asyncio.gather(*(work() for _ in range(concurrency)))
        finally:
            many.stop()
        return many.in_order()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _send(self, call: Call[Reply]) -> Reply:
        while True:
            try:
                step = call.settle(await self._http.send(call.request))
            except httpx.RequestError as error:
                step = call.settle(error)
            if isinstance(step, Prediction):
                return step
            await asyncio.sleep(step)
