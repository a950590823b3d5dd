import asyncio
import threading

import pytest
import trio

from remote_slurm.transport.bridge import open_bridge


async def test_a_cancelled_call_ends_its_task_before_it_returns():
    ended = []

    async def work(cancel):
        try:
            cancel()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            ended.append(True)

    async with open_bridge() as bridge:
        with trio.CancelScope() as scope:
            await bridge.run(work(lambda: bridge.to_trio(scope.cancel)))
        assert scope.cancelled_caught
        assert ended


async def test_a_finished_result_wins_over_a_cancellation():
    seen = threading.Event()

    async def work(cancel):
        cancel()
        assert seen.wait(60)
        return "a connection that somebody must close"

    async with open_bridge() as bridge:
        with trio.CancelScope() as scope:
            cancel = lambda: (scope.cancel(), seen.set())  # noqa: E731
            result = await bridge.run(work(lambda: bridge.to_trio(cancel)))
    assert result == "a connection that somebody must close"


async def test_an_error_crosses_the_bridge():
    async def work():
        raise KeyError("there")

    async with open_bridge() as bridge:
        with pytest.raises(KeyError, match="there"):
            await bridge.run(work())
