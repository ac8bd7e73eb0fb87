"""What happens when a callback fails, is interrupted, or is running at exit."""

import ctypes

import mxnet as mx
import pytest
from mxnet import autograd, nd

from harness import keel, library, loops
from harness.process import run_snippet
from test_deferred import in_thread

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

# Each function of PROGRAMS makes the library call `hook` at the place that its key names.
CALLBACKS = """
        import os, signal, sys, threading, time
        from mxnet import autograd, nd

        class Double(mx.operator.CustomOp):
            def forward(self, is_train, req, in_data, out_data, aux):
                hook("forward")
                out_data[0][:] = in_data[0] * 2

            def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
                hook("backward")
                in_grad[0][:] = out_grad[0] * 2

        class Instances(dict):
            def __delitem__(self, key):
                hook("deleter")
                super().__delitem__(key)

        mx.operator._registry.ref_holder = Instances(mx.operator._registry.ref_holder)

        @mx.operator.register("double")
        class Property(mx.operator.CustomOpProp):
            def __init__(self, fresh):
                super().__init__()
                hook("constructor")

            def infer_shape(self, shapes):
                hook("infer_shape")
                return super().infer_shape(shapes)

            def create_operator(self, *_):
                hook("create_operator")
                return Double()

        class Function(autograd.Function):
            def forward(self, x):
                return x * 2

            def backward(self, head):
                hook("function")
                return head * 2

        def gradient(function):
            x = nd.ones(1)
            x.attach_grad()
            with autograd.record():
                y = function(x)
            y.backward()
            return (y * x.grad).asscalar() / 2

        def custom():
            return gradient(lambda x: nd.Custom(x, op_type="double", fresh=time.time_ns()))

        def inference():
            return nd.Custom(nd.ones(1), op_type="double", fresh=0).asscalar()

        def push():
            store, out = mx.kv.create(), nd.zeros(1)
            store.init(0, nd.ones(1))
            store._set_updater(lambda key, sum, stored: (hook("updater"), stored.__iadd__(sum)))
            store.pushpull(0, nd.ones(1), out)
            return out.asscalar()

        def monitored():
            executor = (mx.sym.var("x") * 2).bind(mx.cpu(), [nd.ones(1)])
            executor.set_monitor_callback(lambda *_: hook("monitor"))
            return executor.forward()[0].asscalar()

        PROGRAMS = dict.fromkeys(
            ["constructor", "infer_shape", "create_operator", "forward", "backward"], custom
        )
        PROGRAMS |= {"function": lambda: gradient(Function()), "deleter": inference}
        PROGRAMS |= {"updater": push, "monitor": monitored}
"""


@pytest.mark.parametrize("exception", ["KeyboardInterrupt", "SystemExit"])
def test_a_signal_during_any_callback_reaches_the_program(exception):
    code = f"""{CALLBACKS}
        def handle(*_):
            raise {exception}

        def hook(place):
            global armed
            if place == armed:
                armed = None
                os.kill(os.getpid(), signal.SIGUSR1)
                time.sleep(0.01)

        signal.signal(signal.SIGUSR1, handle)
        for place, program in PROGRAMS.items():
            armed = place
            try:
                print(place, "gave", program())
            except {exception}:
                print(program())
    """
    assert run_snippet(code) == "2.0\n" * 9


def test_a_handlers_ordinary_exception_is_not_taken_for_a_custom_operators():
    code = f"""{CALLBACKS}
        def handle(*_):
            raise TimeoutError

        def hook(place):
            if place == armed:
                os.kill(os.getpid(), signal.SIGALRM)
                time.sleep(0.01)

        signal.signal(signal.SIGALRM, handle)
        for armed in "forward", "backward", "function":
            try:
                PROGRAMS[armed]()
            except TimeoutError:
                print(armed)
    """
    assert run_snippet(code) == "forward\nbackward\nfunction\n"


def test_all_but_the_passes_run_on_the_calling_thread_and_leave_pythons_hook():
    code = f"""{CALLBACKS}
        elsewhere, before = set(), sys.unraisablehook

        def hook(place):
            if threading.current_thread() is not threading.main_thread():
                elsewhere.add(place)

        for program in PROGRAMS.values():
            program()
        print(*sorted(elsewhere), sys.unraisablehook is before)
    """
    assert run_snippet(code) == "backward deleter forward function True\n"


def test_a_pass_that_exits_gives_no_result():
    code = f"""{CALLBACKS}
        def hook(place):
            if place == armed:
                sys.exit(1)

        for armed in ["forward", "backward", "function"] * 10:
            try:
                print(armed, "gave", PROGRAMS[armed]())
            except mx.MXNetError:
                pass
        print("done")
    """
    assert run_snippet(code, quiet=False) == "done\n"


@pytest.mark.parametrize("place", ["infer_shape", "forward", "function", "updater", "monitor"])
def test_exit_is_quiet_while_a_daemon_thread_is_in_a_callback(place):
    code = f"""{CALLBACKS}
        inside = threading.Event()

        def hook(place):
            while place == {place!r}:
                inside.set()
                time.sleep(0.0001)

        threading.Thread(target=PROGRAMS[{place!r}], daemon=True).start()
        inside.wait()
        sys.exit(7)
    """
    run_snippet(code, status=7)


def test_a_callback_may_fork_and_start_programs():
    code = f"""{CALLBACKS}
        import multiprocessing, subprocess
        parent = os.getpid()

        def hook(place):
            if place == "forward" and os.getpid() == parent:
                child = multiprocessing.Process(target=lambda: print(inference(), flush=True))
                child.start()
                child.join()
                print(subprocess.run(["sh", "-c", "kill -TERM $$; exit 0"]).returncode)

        print(inference())
    """
    assert run_snippet(code) == "2.0\n-15\n2.0\n"


def test_callbacks_work_when_their_thread_cannot_start():
    code = f"""{CALLBACKS}
        from harness import keel
        hook = lambda place: None
        with keel.fault("thread_start", persistent=True):
            print({{program() for program in PROGRAMS.values()}})
    """
    assert run_snippet(code) == "{2.0}\n"


def test_the_package_raises_a_callbacks_own_exception():
    code = f"""
        import mxkeel
        mxkeel.activate()
        {CALLBACKS}
        def hook(place):
            raise KeyError(place)

        for place in "updater", "monitor":
            try:
                PROGRAMS[place]()
            except KeyError as error:
                print(error)
    """
    assert run_snippet(code) == "'updater'\n'monitor'\n"


def test_the_package_loses_no_signal_in_a_finalizer():
    code = """
        import mxkeel, signal
        from harness import keel
        mxkeel.activate()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        x, lost = mx.nd.ones(1), 0
        for trial in range(200):
            arrays = [x + 1 for _ in range(500)]
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-5 + trial * 1e-6)
                arrays.clear()
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    pass
                (x + 1).wait_to_read()
                lost += 1
            except KeyboardInterrupt:
                pass
        arrays.clear()
        print(lost, keel.statistic("live_handles") < 500)
    """
    assert run_snippet(code) == "0 True\n"


def store_with(updater):
    store = mx.kv.create()
    store.init([0, 1], [nd.ones(2), nd.ones(2)])
    store._set_updater(updater)
    return store


def test_a_failed_call_in_an_updater_fails_the_push():
    keys = []

    def update(key, total, stored):
        keys.append(key)
        with autograd.pause():
            stored += total * nd.ones(3)

    with pytest.raises(mx.MXNetError, match="key 0: the updater: broadcast_mul"):
        store_with(update).push([0, 1], [nd.ones(2), nd.ones(2)])
    assert keys == [0]


def test_an_updater_may_deal_with_its_own_failure():
    def update(key, total, stored):
        try:
            stored += nd.ones(1 << 44)
        except mx.MXNetError:
            stored += total

    out = nd.zeros(2)
    store_with(update).pushpull(0, nd.ones(2), out)
    assert out.asnumpy().tolist() == [2, 2]


def test_a_python_exception_in_an_updater_fails_the_push_on_any_thread():
    store = store_with(lambda *_: {}["absent"])

    def push():
        store.push(0, nd.ones(2))

    with pytest.raises(mx.MXNetError, match=r"the updater: KeyError\('absent'\)"):
        push()
    assert "KeyError" in in_thread(push)


def test_an_updater_can_report_a_failure():
    store = store_with(lambda *_: library.c_api().NNAPISetLastError(b"the disk is full"))
    with pytest.raises(mx.MXNetError, match="the updater: the disk is full"):
        store.push(0, nd.ones(2))


def test_a_failed_call_in_a_monitor_fails_the_pass():
    executor = (mx.sym.var("x") * 2).bind(mx.cpu(), [nd.ones(1)])
    executor.set_monitor_callback(
        lambda _, handle: nd.NDArray(ctypes.c_void_p(handle)).broadcast_to((1 << 44,))
    )
    with pytest.raises(mx.MXNetError, match=r"out of memory.*the monitor"):
        executor.forward()


def test_a_shortage_in_a_custom_operator_is_raised_by_its_call(monkeypatch):
    monkeypatch.setattr(loops.Checkpoint, "copy", lambda *_: nd.ones(1 << 44))
    with pytest.raises(mx.MXNetError, match=r"out of memory.*forward of custom operator"):
        nd.Custom(nd.ones(1), op_type="checkpoint")
    assert keel.last_kind() == "out of memory"


def test_a_write_that_a_custom_operator_skips_is_no_result(monkeypatch):
    def add(self, name, target, source):
        target += source * nd.random.normal(0, -1)

    monkeypatch.setattr(loops.Checkpoint, "copy", add)
    result = nd.Custom(nd.ones(1), op_type="checkpoint")
    with pytest.raises(mx.MXNetError, match="scale"):
        nd.waitall()
    with pytest.raises(mx.MXNetError, match="scale"):
        (result + 1).wait_to_read()
