"""What takes more than one draw to check. tests/operators checks each distribution."""

import mxnet as mx
import numpy as np
import pytest

from harness.process import run_snippet
from harness.statistics import assert_frequencies

DRAWS = """
    import hashlib, threading
    def digest(ctx):
        mx.random.seed(5, ctx)
        draws = [draw(0.5, shape=50000, ctx=ctx) for draw in (mx.random.gamma, mx.random.poisson)]
        draws += [mx.np.random.choice(9, 50000, ctx=ctx), mx.np.random.gumbel(size=50000, ctx=ctx)]
        digests.append(hashlib.sha256(b"".join(x.asnumpy().tobytes() for x in draws)).hexdigest())
    digests = []
    threads = [threading.Thread(target=digest, args=[mx.cpu(number)]) for number in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    print(*digests)
"""


def test_a_seed_gives_the_same_values_on_each_context_and_at_any_thread_count():
    outputs = [run_snippet(DRAWS, environment={"OMP_NUM_THREADS": count}) for count in "13"]
    digests = "".join(outputs).split()
    assert len(digests) == 6 and len(set(digests)) == 1


@pytest.mark.parametrize("chances", [None, [0.1, 0, 0.6, 0.3]])
def test_a_choice_without_replacement_starts_with_a_plain_draw(chances):
    mx.random.seed(1)
    with mx.np_shape(True):
        p = chances and mx.np.array(chances)
        firsts = [mx.np.random.choice(4, 3, False, p).asnumpy()[0] for _ in range(1000)]
    assert_frequencies(np.array(firsts), chances or [0.25] * 4)
