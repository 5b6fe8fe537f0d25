"""Orbax's handlers, changed so that a failure waits for the reads and writes beside it.

Orbax raises the first error at once. Writes that go on after it would bring back the folder of a
failed checkpoint once that is removed, and late reads would each print a traceback.
"""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import type_handlers


def tree_handler() -> ocp.PyTreeCheckpointHandler:
    # One transaction must write all the arrays, with nothing beside it. That takes the base
    # handler, which sets no limit on the bytes in flight, and no store of array metadata, which
    # only typed keys would need.
    registry = type_handlers.create_type_handler_registry(
        (jax.Array, _DeviceArrays(array_metadata_store=None)), (np.ndarray, _HostArrays())
    )
    base = ocp.BasePyTreeCheckpointHandler(type_handler_registry=registry)
    return ocp.PyTreeCheckpointHandler(type_handler_registry=registry, handler_impl=base)


class _Patient(type_handlers.TypeHandler):
    async def metadata(self, infos: Sequence[Any]) -> list[Any]:
        read = super().metadata
        return await _each_to_its_end(read([info]) for info in infos)

    async def deserialize(self, infos: Sequence[Any], args: Sequence[Any]) -> list[Any]:
        read = super().deserialize
        return await _each_to_its_end(read([x], [y]) for x, y in zip(infos, args, strict=True))

    async def serialize(self, *args: Any, **options: Any) -> list["_Writes"]:
        return [_Writes(await super().serialize(*args, **options))]


class _DeviceArrays(_Patient, type_handlers.ArrayHandler):
    pass


class _HostArrays(_Patient, type_handlers.NumpyHandler):
    pass


class _Writes:
    """Several of Orbax's futures as one, which ends only when they all have."""

    def __init__(self, futures: Sequence[Any]) -> None:
        self._futures = futures

    def result(self, timeout: float | None = None) -> None:
        errors = []
        for future in self._futures:
            try:
                future.result(timeout)
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def cancel(self) -> None:
        for future in self._futures:
            future.cancel()


async def _each_to_its_end(reads: Iterable[Awaitable[Sequence[Any]]]) -> list[Any]:
    found: list[Any] = []
    for result in await asyncio.gather(*reads, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        found += result
    return found
