"""`mx.profiler` and the memory history. Both are global, so each test has its own process."""

import json

import pytest

from harness.process import run_snippet

WORK = """
        from mxnet import profiler
        import json
        graph = mx.sym.relu(mx.sym.var("x"), name='a "node"')

        def work():
            (mx.nd.ones((100, 100)) + 1).wait_to_read()
            graph.eval(x=mx.nd.ones(4))
"""


def profile(tmp_path, code, **options):
    path = tmp_path / "trace.json"
    output = run_snippet(f"{WORK}\n        path = {str(path)!r}\n{code}", cwd=tmp_path, **options)
    return output, json.loads(path.read_text())["traceEvents"] if path.exists() else None


def names(events, category):
    return [event["name"] for event in events if event.get("cat") == category]


def test_the_trace_has_operators_scopes_and_memory(tmp_path):
    _, events = profile(
        tmp_path,
        """
        profiler.set_config(filename=path, profile_all=True)
        work()
        profiler.set_state("run")
        domain = profiler.Domain("my\\\\domain")
        task, counter = domain.new_task("step"), domain.new_counter("seen", 5)
        task.start()
        work()
        counter -= 7
        domain.new_marker("here").mark("global")
        task.stop()
        profiler.pause()
        work()
        profiler.resume()
        mx.nd.zeros(1)
        profiler.dump()
        work()
        """,
    )
    assert names(events, "operator") == ["_ones", "_plus_scalar", "_ones", "relu", "_zeros"]
    relu = next(event for event in events if event["name"] == "relu")
    assert relu["args"] == {"device": "cpu(0)", "node": 'a "node"'}
    own = [event for event in events if event.get("cat") == "my\\domain"]
    assert [(event["name"], event["ph"], event.get("args")) for event in own] == [
        ("seen", "C", {"seen": 5}),
        ("seen", "C", {"seen": -2}),
        ("here", "i", None),
        ("step", "b", None),
        ("step", "e", None),
    ]
    forward = next(event for event in events if event["name"] == "MXExecutorForward")
    assert own[-2]["ts"] < forward["ts"] < relu["ts"]
    assert relu["ts"] + relu["dur"] < forward["ts"] + forward["dur"] < own[-1]["ts"]
    memory = [event["args"]["bytes"] for event in events if event["name"] == "Memory: cpu/0"]
    assert memory[1] - memory[0] == 40960


@pytest.mark.parametrize(
    ("kind", "category", "left"),
    [
        ("symbolic", "operator", ["_ones", "_plus_scalar", "_ones"]),
        ("imperative", "operator", ["relu"]),
        ("memory", "Device Storage", []),
        ("api", "MXNET_C_API", []),
    ],
)
def test_each_kind_of_event_can_be_left_out(tmp_path, kind, category, left):
    code = f"""
        profiler.set_config(filename=path, profile_{kind}=False)
        profiler.set_state("run")
        work()
    """
    assert names(profile(tmp_path, code)[1], category) == left


def test_the_file_is_whole_while_it_grows_and_a_child_leaves_it_alone(tmp_path):
    output, events = profile(
        tmp_path,
        """
        import os
        profiler.set_config(filename=path, dump_period=0, profile_api=False, profile_memory=False)
        profiler.set_state("run")
        for _ in range(3):
            mx.nd.ones(1)
            print(len(json.load(open(path))["traceEvents"]), flush=True)
            if not (child := os.fork()):
                work()
                mx.base._LIB.MXNotifyShutdown()
                os._exit(0)
            os.waitpid(child, 0)
        """,
    )
    assert (output.split(), names(events, "operator")) == (["2", "3", "4"], ["_ones"] * 3)


def test_totals(tmp_path):
    output, _ = profile(
        tmp_path,
        """
        mx.kv.create("local")
        assert profiler.dumps() == ""
        profiler.set_config(filename=path, aggregate_stats=True)
        profiler.set_state("run")
        work()
        table = profiler.dumps(sort_by="count")
        print(json.dumps([table, profiler.dumps(True, "json"), profiler.dumps()]))
        """,
    )
    table, text, emptied = json.loads(output)
    rows = table.split("operator\n")[1].split("\n\n")[0].splitlines()[3:]
    assert [row.split()[:2] for row in rows] == [
        ["_ones", "2"],
        ["_plus_scalar", "1"],
        ["relu", "1"],
    ]
    totals = json.loads(text)
    ones = totals["Time"]["operator"]["_ones"]
    assert ones["Count"] == 2
    assert ones["Min"] + ones["Max"] == pytest.approx(ones["Total"], abs=2e-4)
    assert totals["Memory"]["Device Storage"]["Memory: cpu/0"]["Max"] == 81.92
    assert "relu" not in emptied


def test_a_dump_that_fails_can_be_repeated(tmp_path):
    output, events = profile(
        tmp_path,
        """
        profiler.set_config(filename=path + "/missing/trace.json", dump_period=0)
        profiler.set_state("run")
        work()
        try:
            profiler.dump()
        except mx.MXNetError as error:
            print(error)
        profiler.set_config(filename=path)
        profiler.dump()
        """,
    )
    assert "can't write" in output
    assert "relu" in names(events, "operator")


def test_it_can_start_with_the_process(tmp_path):
    code = "        profiler.set_config(filename=path)\n        work()"
    _, events = profile(tmp_path, code, environment={"MXNET_PROFILER_AUTOSTART": "1"})
    assert "relu" in names(events, "operator")


def test_the_history_says_who_holds_the_memory():
    code = """
        import ctypes, json
        x = mx.sym.var("x")
        wide = mx.sym.repeat(x, 4, name="<wide>")
        block = mx.nd.CachedOp(mx.sym.concat(wide, wide, wide, dim=0, name="joined"))
        kept = [mx.nd.ones(1 << 18) for _ in range(3)]
        for _ in range(5):
            kept[0] + 1
        try:
            block(kept[0])
        except mx.MXNetError as error:
            text = ctypes.c_char_p()
            library.call("MXKeelGetMemorySnapshot", ctypes.byref(text))
            print(json.dumps([str(error), json.loads(text.value)]))
    """
    settings = {"MXKEEL_MEMORY_HISTORY": "4", "MXKEEL_CPU_MEMORY_LIMIT": "16MiB"}
    message, snapshot = json.loads(run_snippet(code, environment=settings))
    holders = "repeat in '<wide>' (4.0 MiB in 1 block), _ones (2.0 MiB in 2 blocks)"
    assert f"by {holders} and variable 'x' (1.0 MiB in 1 block)." in message
    assert [(block["operator"], block["shape"]) for block in snapshot["blocks"]] == [
        (operator, [1 << 18]) for operator in ("variable", "_ones", "_ones")
    ]
    failure = snapshot["failure"]
    assert (failure["request"]["node"], failure["request"]["bytes"]) == ("joined", 12 << 20)
    assert (failure["pool"]["live"], failure["pool"]["limit"]) == (7 << 20, 16 << 20)
    assert failure["blocks"][0]["node"] == "<wide>"
    changes = [(event["change"] >> 20, event["live"] >> 20) for event in snapshot["events"]]
    assert (changes, snapshot["forgotten"]) == ([(1, 4), (-1, 3), (4, 7), (-4, 3)], 11)


def test_events_that_the_heap_refuses_are_dropped(tmp_path):
    run_snippet(f"""
        import json
        from harness import keel
        path = {str(tmp_path / "trace.json")!r}
        mx.profiler.set_config(filename=path, continuous_dump=False)
        counter = mx.profiler.Domain("domain").new_counter("counter")
        mx.profiler.set_state("run")
        with keel.fault("heap_allocation", persistent=True):
            for value in range(1000):
                counter.set_value(value)
        mx.profiler.dump()
        assert json.load(open(path))["otherData"]["dropped_events"] > 900
    """)
