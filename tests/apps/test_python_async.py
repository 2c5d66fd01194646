import asyncio
import gc
import os
import weakref

import numpy as np
import pytest
from helpers import AFFINE, ENDLESS
from sessions import in_new_process, session

import jumar

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
B = np.float32([1, 0, -1])
PAIR = {"x": np.zeros(2, np.float32)}


def test_await_and_cancel():
    async def main():
        affine, endless = session(AFFINE), session(ENDLESS)
        stuck = asyncio.create_task(endless.run_async(None, PAIR))
        results = await asyncio.gather(*(affine.run_async(["y"], {"x": X * n, "b": B}) for n in range(50)))
        np.testing.assert_array_equal(results, [[X * n + B] for n in range(50)])
        with pytest.raises(jumar.Error, match="'b'"):
            await affine.run_async(None, {"x": X})
        assert not stuck.done()
        stuck.cancel()
        with pytest.raises(asyncio.CancelledError):
            await stuck

    asyncio.run(main())


def test_no_thread_waits_for_a_request():
    async def main():
        endless = session(ENDLESS)
        with pytest.raises(jumar.Error):
            await endless.run_async(None, PAIR, timeout=0.01)
        threads = set(os.listdir("/proc/self/task"))
        stuck = [asyncio.create_task(endless.run_async(None, PAIR)) for _ in range(64)]
        await asyncio.sleep(0)
        # A request behind all those still meets its deadline.
        with pytest.raises(jumar.Error, match="deadline"):
            await asyncio.wait_for(endless.run_async(None, PAIR, timeout=0.01), 20)
        assert set(os.listdir("/proc/self/task")) <= threads
        endless.close()
        errors = await asyncio.gather(*stuck, return_exceptions=True)
        assert {error.code for error in errors} == {"cancelled"}

    asyncio.run(main())


@pytest.mark.parametrize("graph", [ENDLESS, "g (float[2] x) => (float[2] y) { y = Neg(x) }"], ids=["long", "short"])
@pytest.mark.parametrize(
    "ending",
    [
        "loop.run_until_complete(start())",
        "loop.run_until_complete(start()); loop.close()",
        "threading.Thread(target=loop.run_until_complete, args=[serve()], daemon=True).start(); time.sleep(0.1)",
    ],
    ids=["stopped loop", "closed loop", "daemon thread"],
)
def test_python_exits_with_requests_unfinished(graph, ending):
    script = f"""
        loop, feeds, tasks = asyncio.new_event_loop(), {{"x": np.zeros(2, np.float32)}}, []
        async def start():
            tasks[:] = [loop.create_task(session.run_async(None, feeds)) for _ in range(40)]
        async def serve():
            while True:
                await start()
                await asyncio.gather(*tasks, return_exceptions=True)
        {ending}
        print("end")"""
    assert in_new_process(graph, script) == "end\n"


def test_a_finished_request_keeps_nothing_alive():
    async def main():
        affine, x, buffer = session(AFFINE), X.copy(), np.empty_like(X)
        assert (await affine.run_async(["y"], {"x": x, "b": B}, into={"y": buffer}))[0] is buffer
        np.testing.assert_array_equal(buffer, X + B)
        affine.close()  # it waits for the callback
        return weakref.ref(x), weakref.ref(buffer)

    references = asyncio.run(main())
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_closed_session_refuses_requests():
    with session(AFFINE) as affine:
        pass
    with pytest.raises(jumar.Error):
        asyncio.run(affine.run_async(None, {"x": X, "b": B}))


def test_a_higher_priority_goes_first():
    """An endless request holds the graph's only place while the others queue."""
    loop = session(
        """g (int64 n, float[2] x) => (float[2] y) {
            y = Loop(n, "", x) <body = body (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
                d = Identity(c) w = Neg(v) }> }""",
        max_in_flight=1,
    )
    order = []

    async def request(trips, priority):
        await loop.run_async(None, PAIR | {"n": trips}, priority=priority)
        order.append(priority)

    async def main():
        holder = asyncio.create_task(request(1 << 62, 0))
        while loop.counters()["launches"] == 0:
            await asyncio.sleep(0)
        waiting = [asyncio.create_task(request(1000, priority)) for priority in (-5, 1, 9)]
        while loop.counters()["queued"] < 3:
            await asyncio.sleep(0)
        holder.cancel()
        await asyncio.gather(*waiting)

    asyncio.run(asyncio.wait_for(main(), 20))
    assert order == [9, 1, -5]
