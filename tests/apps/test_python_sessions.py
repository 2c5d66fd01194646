"""Several graphs in a session, its reports and its log, and sessions in other processes."""

import asyncio
import logging
import os
import pickle

import numpy as np
import onnx
import pytest
from helpers import AFFINE, parse
from sessions import in_new_process, session

import jumar

FEED = {"x": np.float32([[1, -2, 3]]), "b": np.float32([1, 0, -1])}
NEGATE = "g (float[N] x) => (float[N] y) { y = Neg(x) }"
COUNTER = "g (float[1] x, float[1] before) => (float[1] after) { after = Add(before, x) }"
TOTAL = [{"name": "total", "input": "before", "output": "after"}]


def content(graph):
    return parse(graph).SerializeToString()


def test_graphs_share_a_session_and_its_variables():
    with jumar.Session(threads=1) as shared:
        add = shared.add("add", content(COUNTER), variables=TOTAL)
        shared.add("read", content(NEGATE), variables=[{"name": "total", "input": "x"}])
        shared.set_variable("total", [1])
        add.run(None, {"x": [2]})
        assert shared.graph("read").run(None, {}) == [-3]
        shared.remove("add")
        assert shared.graphs() == ["read"]
        for call, code in [
            (lambda: add.run(None, {"x": [2]}), "not_found"),
            (lambda: shared.graph("add"), "not_found"),
            (lambda: shared.add("read", content(AFFINE)), "already_exists"),
        ]:
            with pytest.raises(jumar.Error) as caught:
                call()
            assert caught.value.code == code


def test_replace_switches_the_model_and_its_interface():
    model = session(NEGATE)
    assert model.run(["y"], {"x": [2]}) == [-2]
    model.replace(content("g (float[N] x) => (float[N] twice, float[N] y) { twice = Add(x, x) y = Abs(x) }"))
    assert [output.name for output in model.get_outputs()] == ["twice", "y"]
    assert model.run(["y"], {"x": [-5]}) == [5]
    with pytest.raises(jumar.Error):
        model.replace(content("g (float[N, N] x) => (y) { y = Neg(x) }"))
    assert model.run(["twice"], {"x": [1]}) == [2]
    assert pickle.loads(pickle.dumps(model)).run(["twice"], {"x": [1]}) == [2]


def test_load_compiles_and_the_counters_tell():
    affine = session(AFFINE, profile=True)
    assert affine.counters()["compiles"] == 0
    affine.load(FEED)
    assert (affine.counters()["compiles"], affine.counters()["succeeded"]) == (1, 0)
    affine.run(None, FEED)
    counters = affine.counters()
    assert (counters["compiles"], counters["succeeded"]) == (1, 1) and counters["latency_p50_ns"] > 0
    assert {node for task in affine.profile() for node in task["nodes"]} == {"add", "relu"}
    assert affine.explain()["slices"]


def test_a_model_with_fixed_shapes_compiles_at_once():
    fixed = session(AFFINE, dimensions={"N": 1})
    assert fixed.counters()["compiles"] == 1
    fixed.run(None, FEED)
    assert fixed.counters()["compiles"] == 1


def test_trim_returns_working_memory():
    chain = session("g (float[N, N] x) => (y) { p = MatMul(x, x) y = MatMul(p, p) }", device="sim:910b2")
    chain.run(None, {"x": np.zeros((256, 256), np.float32)})
    before = chain.devices()[0]["used_bytes"]
    chain.trim()
    assert chain.devices()[0]["used_bytes"] < before
    assert "sim:910b2" in [device["name"] for device in jumar.list_devices()]


def test_the_log_goes_through_logging(caplog):
    with caplog.at_level(logging.DEBUG, "jumar"):
        session(AFFINE).run(None, FEED)
    assert [(record.name, record.levelname) for record in caplog.records] == [("jumar", "DEBUG")]
    assert "compiled slice 0" in caplog.text


def test_copies_of_a_pickled_session_share_one_load():
    pickled = pickle.dumps(session(AFFINE))
    for _ in range(3):
        pickle.loads(pickled).run(None, FEED)
    first, second = pickle.loads(pickled), pickle.loads(pickled)
    assert (first.counters()["succeeded"], first.counters()["compiles"]) == (3, 1)

    first.close()
    with pytest.raises(jumar.Error):
        first.run(None, FEED)
    assert second.run(["y"], FEED)[0].tolist() == [[2, -2, 2]]
    second.close()
    assert pickle.loads(pickled).counters()["succeeded"] == 0


def test_a_change_to_one_copy_reaches_no_other():
    negation = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }").SerializeToString()
    original = session(AFFINE)
    changed, unchanged = (pickle.loads(pickle.dumps(original)) for _ in range(2))
    changed.replace(negation)
    assert unchanged.run(["y"], FEED)[0].tolist() == [[2, -2, 2]]
    original.replace(negation)
    for each in [changed, original]:
        assert pickle.loads(pickle.dumps(each)).run(None, {"x": [1]}) == [-1]


def test_loads_that_no_copy_uses_are_let_go():
    pickles = [pickle.dumps(session(AFFINE)) for _ in range(4)]
    for pickled in pickles:
        pickle.loads(pickled).run(None, FEED)
    assert [pickle.loads(pickles[index]).counters()["succeeded"] for index in [3, 2, 1, 0]] == [1, 1, 1, 0]


def test_a_pickled_session_keeps_its_model_and_options(save, tmp_path, monkeypatch):
    save(AFFINE)
    monkeypatch.chdir(tmp_path)
    original = jumar.InferenceSession("model.onnx", device="sim:910b2")
    monkeypatch.chdir("/")
    copy = pickle.loads(pickle.dumps(original))
    assert copy.devices()[0]["name"] == original.devices()[0]["name"] != session(AFFINE).devices()[0]["name"]
    assert copy.run(["y"], FEED)[0].tolist() == [[2, -2, 2]]
    (tmp_path / "model.onnx").unlink()
    with pytest.raises(jumar.Error, match="changed or deleted"):
        pickle.dumps(original)


def test_a_pickle_takes_a_copy_of_its_model_but_no_other_model(save):
    path = save(AFFINE)
    pickled = pickle.dumps(jumar.InferenceSession(path))
    os.utime(path, (0, 0))
    with pickle.loads(pickled) as copy:
        assert copy.run(["y"], FEED)[0].tolist() == [[2, -2, 2]]
    save("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    with pytest.raises(jumar.Error, match="not the model that the session was pickled with"):
        pickle.loads(pickled)


def test_other_external_weights_are_refused_by_a_pickle_and_ignored_by_a_fork(tmp_path):
    model = parse("g (float[N] x) => (float[1024] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(1024, 2, np.float32), "w"))
    path = str(tmp_path / "model.onnx")
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    np.full(1024, 3, np.float32).tofile(tmp_path / "retrained")
    script = f"""
        import pickle
        from_file = jumar.InferenceSession({path!r})
        pickled = pickle.dumps(from_file)
        os.replace({str(tmp_path / "retrained")!r}, {str(tmp_path / "weights.bin")!r})
        if os.fork() == 0:
            print(from_file.run(None, {{"x": [1]}})[0][0], flush=True)
            os._exit(0)
        os.wait()
        try:
            pickle.loads(pickled)
        except jumar.Error as error:
            print("not the model" in str(error))"""
    assert in_new_process(NEGATE, script) == "2.0\nTrue\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_session_goes_to_a_pool_of_processes(method):
    script = f"""
        import functools, multiprocessing
        session.run(None, {{"x": [0]}})
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            print([y.item() for [y] in pool.map(functools.partial(session.run, None), [{{"x": [1]}}, {{"x": [2]}}])])"""
    assert in_new_process(NEGATE, script) == "[-1.0, -2.0]\n"


def test_a_forked_child_uses_the_sessions_that_it_inherits(save):
    """The parent is busy on another thread, and one model's file is gone."""
    path = str(save(NEGATE))
    script = f"""
        from_file = jumar.InferenceSession({path!r})
        os.unlink({path!r})
        def serve():
            while True: session.run(None, {{"x": np.ones(1 << 16, np.float32)}})
        threading.Thread(target=serve, daemon=True).start()
        for n in range(1, 4):
            if os.fork() == 0:
                print(*asyncio.run(session.run_async(None, {{"x": [n]}})), *from_file.run(None, {{"x": [n]}}))
                sys.exit()
            assert os.wait()[1] == 0
        print(*from_file.run(None, {{"x": [4]}}))"""
    assert in_new_process(NEGATE, script) == "[-1.] [-1.]\n[-2.] [-2.]\n[-3.] [-3.]\n[-4.]\n"


def test_a_session_with_state_says_why_it_cannot_be_copied():
    with pytest.raises(jumar.Error, match=r"cannot be pickled.*state in variables"):
        pickle.dumps(session(COUNTER, variables=TOTAL))
    script = f"""
        stateful = jumar.InferenceSession(model, variables={TOTAL})
        if os.fork() == 0:
            try: stateful.set_variable("total", [1])
            except jumar.Error as error: print(error.code, error)
        else:
            sys.exit(os.wait()[1])"""
    assert in_new_process(COUNTER, script).startswith("unavailable the session cannot be used in a forked process")


def test_an_error_keeps_its_code_through_pickle():
    assert pickle.loads(pickle.dumps(jumar.Error("text", "not_found"))).code == "not_found"


def test_each_state_has_its_own_variables():
    counter = session(COUNTER, variables=TOTAL)
    counter.set_variable("total", [100])
    first = counter.create_state({"total": [1]})
    counter.run(None, {"x": [2]}, state=first)
    with first.copy() as second:
        asyncio.run(counter.run_async(None, {"x": [4]}, state=second))
        assert [holder.get_variable("total").item() for holder in (counter, first, second)] == [100, 3, 7]
    first.reset()
    assert first.get_variable("total") == [1]
    first.set_variable("total", [5])
    assert first.get_variable("total") == [5]
    for call, words in [
        (lambda: counter.run(None, {"x": [1]}, state=second), "closed"),
        (lambda: session(COUNTER, variables=TOTAL).run(None, {"x": [1]}, state=first), "another session"),
        (lambda: pickle.dumps(first), "cannot be pickled"),
    ]:
        with pytest.raises(jumar.Error, match=words):
            call()


def test_a_dropped_state_frees_its_variables():
    holder = session(NEGATE, device="sim:910b2", variables=[{"name": "held", "input": "x"}])
    state = holder.create_state({"held": np.ones(1 << 20, np.float32)})
    before = holder.devices()[0]["used_bytes"]
    del state
    holder.trim()
    assert holder.devices()[0]["used_bytes"] <= before - (4 << 20)


def test_sessions_share_a_pool_in_this_process_and_in_copies():
    script = """
        import pickle
        def pool_threads():
            names = [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]
            return names.count("jumar-pool\\n")
        session.close()
        pool = jumar.ThreadPool(2)
        sessions = [jumar.InferenceSession(model, pool=pool) for _ in range(4)]
        for each in sessions:
            asyncio.run(each.run_async(None, {"x": np.ones(1 << 20, np.float32)}))
        print(pool.threads, 1 <= pool_threads() <= 2, flush=True)
        if os.fork() == 0:
            print(*asyncio.run(sessions[0].run_async(None, {"x": [1]})))
            sys.exit()
        assert os.wait()[1] == 0
        del pool
        sessions[0].close()
        print(*sessions[1].run(None, {"x": [2]}), *pickle.loads(pickle.dumps(sessions[2])).run(None, {"x": [3]}))"""
    assert in_new_process(NEGATE, script) == "2 True\n[-1.]\n[-2.] [-3.]\n"
    with pytest.raises(jumar.Error, match="threads is 3, but the session's pool has 2"):
        jumar.Session(pool=jumar.ThreadPool(2), threads=3)
