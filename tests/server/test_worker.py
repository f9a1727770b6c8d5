"""The queue in front of a model that answers whole requests."""

import asyncio
import threading

import pytest
from prometheus_client import CollectorRegistry

from ortgen.server.errors import ApiError
from ortgen.server.worker import Worker


def endless(started):
    """Work that only its `check` can end."""

    def work(check):
        started.set()
        while True:
            check()

    return work


async def fill_queue(worker, ran):
    started = threading.Event()
    tasks = [asyncio.create_task(worker.run(work)) for work in (endless(started), ran.append)]
    await asyncio.to_thread(started.wait)
    return tasks


def test_a_full_queue_refuses_until_clients_leave():
    async def scenario():
        worker, ran = Worker("test", CollectorRegistry(), max_requests=2), []
        running, queued = await fill_queue(worker, ran)
        with pytest.raises(ApiError, match="2 of 2") as refusal:
            await worker.run(ran.append)
        for task in (queued, running):
            task.cancel()
            await asyncio.wait([task])
        assert (refusal.value.status, await worker.run(lambda check: "served"), ran) == (429, "served", [])

    asyncio.run(scenario())


def test_stopping_ends_running_and_queued_work():
    async def scenario():
        worker, ran = Worker("test", CollectorRegistry(), max_requests=2), []
        tasks = await fill_queue(worker, ran)
        worker.stop()
        errors = await asyncio.gather(*tasks, return_exceptions=True)
        worker.join()
        assert ([error.status for error in errors], ran, worker.is_ready()) == ([503, 503], [], False)

    asyncio.run(scenario())
