"""The wheel under the stock frontend."""

import json
import pickle
import signal
import subprocess

from harness import library, native
from harness.compare import TOLERANCE, assert_same
from harness.oracle import oracle, printed_by
from platforms.computations import results


def test_a_program_that_trains(python):
    program = library.TESTS / "install/stock_program.py"
    output = native.run(*python(f"import runpy; runpy.run_path({str(program)!r})"))[0]
    expected = json.loads(oracle(printed_by, program)) | {"survived": True}
    oracle.stop()
    assert_same(json.loads(output), expected, TOLERANCE["float32"])


COMPUTE = """
import ctypes, json, pickle, sys
from platforms.computations import results
facts = ctypes.c_char_p()
assert mx.base._LIB.MXKeelDescribe(ctypes.byref(facts)) == 0
pickle.dump((json.loads(facts.value)["instruction_set"], results()), sys.stdout.buffer)
"""


def test_values_and_gradients(machine, python):
    instruction_set, actual = pickle.loads(native.run(*python(COMPUTE))[0])
    assert (instruction_set == "neon") == (machine.architecture == "aarch64")
    assert_same(actual, oracle(results))


THROW = """
import ctypes, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
ctypes.CDLL("libstdc++.so.6")
mx.base._LIB._ZN4dmlc6Stream6CreateEPKcS2_b(None, None, False)
"""


def test_an_exception_of_the_system_passes_through_the_library(python):
    """Nothing here catches it. With a second unwinder in the library, the search would crash."""
    done = subprocess.run(python(THROW), capture_output=True, text=True, timeout=900)
    assert done.returncode == -signal.SIGABRT
    assert "what():  NotImplementedError: dmlc::Stream::Create" in done.stderr
