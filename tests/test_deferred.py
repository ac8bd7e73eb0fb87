"""Deferred failures: what they spoil, and what they leave alone."""

import contextlib
import ctypes
import pickle
import threading

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd

from harness import library, loop_faults, loops, models
from harness.compare import assert_same


def failed(shape=(3,)):
    return nd.random.normal(0, -1, shape)


def raises(array):
    with pytest.raises(mx.MXNetError, match="scale"):
        array.wait_to_read()


def in_thread(work):
    """What `work` raises on another thread, if anything."""
    errors = [None]

    def run():
        try:
            work()
        except mx.MXNetError as error:
            errors[0] = str(error)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return errors[0]


def test_a_failed_array_raises_once_for_each_thread_then_reads_as_nan():
    bad = failed((2, 3))
    raises(bad[1])
    assert np.isnan(bad.asnumpy()).all()
    assert "scale" in in_thread(bad.asnumpy)
    integers = bad.astype("int32")
    raises(integers)
    assert not integers.asnumpy().any()


def test_a_failure_reaches_all_that_is_computed_from_it_and_nothing_else():
    good, bad = nd.ones(3), failed()
    results = [bad + 1, bad * good, bad.copy(), nd.CachedOp(mx.sym.var("x") * 2)(bad)]
    uniform = nd.random.uniform(2, 3, 100).asnumpy()
    assert ((uniform >= 2) & (uniform <= 3)).all()
    assert good.sum().asscalar() == 3
    for result in results:
        raises(result)


def test_a_bad_index_fails_only_its_result():
    data = nd.ones(3)
    bad = nd.take(data, nd.array([7]), mode="raise")
    assert data.sum().asscalar() == 3
    with pytest.raises(mx.MXNetError, match="indices has the value 7"):
        bad.asnumpy()


def test_only_overwriting_all_of_an_array_clears_its_failure():
    whole, part = failed(), failed()
    whole[:] = 1
    part[:2] = 1
    assert whole.asnumpy().tolist() == [1, 1, 1]
    raises(part)


def test_wait_all_raises_an_unreported_failure_of_this_thread_once():
    nd.waitall()
    failed()
    nd.waitall()
    first, second = failed(), failed()
    derived = first + 1
    assert in_thread(nd.waitall) is None
    with pytest.raises(mx.MXNetError, match="scale"):
        nd.waitall()
    nd.waitall()
    assert all(np.isnan(array.asnumpy()).all() for array in (first, second, derived))
    read = failed()
    raises(read)
    nd.waitall()


def add_in_place(target, bad):
    target += bad


def assign_a_part(target, bad):
    target[1:] = bad[1:]


def update_a_part(target, bad):
    target[1:] = target[1:] - bad[1:]


def optimize(target, bad):
    state = nd.ones(3), nd.ones(3)
    nd.adam_update(target, bad, *state, lr=1, out=target)
    return state


@pytest.mark.parametrize("update", [add_in_place, assign_a_part, optimize])
def test_an_update_from_a_failed_array_is_skipped(update):
    target, bad = nd.ones(3), failed()
    states = update(target, bad) or ()
    raises(target + 1)
    for array in target, *states:
        assert array.asnumpy().tolist() == [1, 1, 1]
    assert (target + 1).sum().asscalar() == 6


def test_replacing_a_whole_array_with_a_failed_one_loses_it():
    target = nd.ones(3)
    target[:] = failed()
    raises(target)
    assert np.isnan(target.asnumpy()).all()


def test_a_bad_index_in_an_assignment_changes_nothing():
    table = nd.zeros((2, 4))
    row = table[0]
    row[[1, 6]] = 9
    with pytest.raises((IndexError, mx.MXNetError), match="6"):
        row.asnumpy()
    assert not table.asnumpy().any()


@pytest.mark.parametrize("contexts", [[mx.cpu()], [mx.cpu(0), mx.cpu(1)]])
@pytest.mark.parametrize("hybridize", [False, True])
def test_a_bad_batch_never_costs_the_weights(hybridize, contexts):
    def train(batches):
        net = models.initialize(models.lenet(), nd.ones((1, 1, 16, 16)), ctx=contexts)
        net.hybridize(hybridize)
        trainer = gluon.Trainer(
            net.collect_params(), "sgd", {"learning_rate": 0.01, "momentum": 0.9}
        )
        for batch in batches:
            data = failed((4, 1, 16, 16)) if batch is None else models.array((4, 1, 16, 16), batch)
            with autograd.record():
                losses = [
                    net(part).square().mean() for part in gluon.utils.split_and_load(data, contexts)
                ]
            autograd.backward(losses)
            trainer.step(1)
            if batch is None:
                raises(losses[0])
        return models.weights_of(net)

    assert_same(train([0, None, 1]), train([0, 1]), tolerance=0)


def long_formula(target, bad):
    value = target
    for _ in range(100):
        value = value * 0.5 + 0.5
    target[:] = value + bad()


def through_scratch(target, bad):
    scratch = nd.zeros(3)
    nd.elemwise_add(target, target, out=scratch)
    target[:] = scratch - bad()


def through_many_layers(target, bad):
    layers = [nd.ones((3, 3)) for _ in range(100)]
    value = target * bad()
    for layer in layers:
        value = nd.dot(layer, value)
    value.copyto(target)


def in_a_graph(target, bad):
    nd.CachedOp(mx.sym.var("a").exp() * 2 + mx.sym.var("b"))(target, bad(), out=target)


def in_numpy(target, bad):
    target = target.as_np_ndarray()
    target[:] = mx.np.maximum(0.9 * target, bad().as_np_ndarray())


def through_a_custom_operator(target, bad):
    target[:] = nd.Custom(target, op_type="checkpoint") + bad()


def by_rows(target, bad):
    (target[1:] * 0.5 + bad()[1:]).copyto(target[1:])


def from_its_gradient(target, bad):
    target.attach_grad()
    with autograd.record():
        loss = target + bad()
    loss.backward()
    target[:] = -nd.sign(target.grad)


def by_a_bad_index(target, _):
    target[:] = nd.take(target * 2, nd.array([0, 1, 7]), mode="raise")


UPDATES = [
    long_formula,
    through_scratch,
    through_many_layers,
    in_a_graph,
    in_numpy,
    through_a_custom_operator,
    by_rows,
    from_its_gradient,
    by_a_bad_index,
]


@pytest.mark.parametrize("update", UPDATES)
def test_a_value_computed_from_its_target_in_earlier_calls_is_an_update(update):
    target = nd.ones(3)
    update(target, failed)
    with pytest.raises(mx.MXNetError, match=r"scale|indices"):
        target.wait_to_read()
    assert target.asnumpy().tolist() == (target * 1).asnumpy().tolist() == [1, 1, 1]


@pytest.mark.parametrize("update", [add_in_place, update_a_part, optimize])
def test_a_skip_leaves_no_mark_once_its_failure_has_been_raised(update):
    target, bad = nd.ones(3), failed()
    raises(bad)
    for _ in range(3):
        states = update(target, bad) or ()
    nd.waitall()
    assert all((array + 1).asnumpy().tolist() == [2, 2, 2] for array in (target, *states))


def test_a_sparse_weight_outlives_a_handwritten_update():
    weight = nd.array([[1, 2], [0, 0]]).tostype("row_sparse")
    weight[:] = weight * 0.5 - failed((2, 2))
    raises(weight)
    assert (weight.stype, weight.asnumpy().tolist()) == ("row_sparse", [[1, 2], [0, 0]])


@pytest.mark.parametrize("is_raised", [False, True])
@pytest.mark.parametrize("rows", [4, 2], ids=["whole", "view"])
def test_an_input_buffer_never_answers_with_the_batch_before(rows, is_raised):
    weight, buffer = nd.ones(3), nd.zeros((4, 3))[:rows]
    weight.attach_grad()

    def step(batch):
        buffer[:] = batch * weight.mean()
        with autograd.record():
            output = nd.dot(buffer, weight)
        output.backward()
        weight[:] -= 0.01 * weight.grad
        return output

    step(nd.ones((rows, 3))).wait_to_read()
    bad = failed((rows, 3))
    if is_raised:
        raises(bad)
    output = step(bad)
    raises(output)
    raises(buffer)
    assert np.isnan(output.asnumpy()).all() and np.isnan(buffer.asnumpy()).all()
    assert np.isfinite(step(nd.ones((rows, 3))).asnumpy()).all()


def test_the_parts_of_an_array_fail_and_recover_on_their_own():
    buffer = nd.ones((4, 2))
    failed((2, 2)).copyto(buffer[1:3])
    assert buffer[0].sum().asscalar() == buffer[3].sum().asscalar() == 2
    raises(buffer.sum())
    buffer[1:2] = nd.zeros((1, 2))
    buffer[nd.array([0])] = 5
    assert buffer[:2].sum().asscalar() == 10
    raises(buffer[2].sum())
    buffer[2][:] = 3
    assert (buffer + 0).asnumpy().tolist() == [[5, 5], [0, 0], [3, 3], [1, 1]]


def test_a_batch_with_a_row_missing_is_not_trained_on():
    weight, batch = nd.ones(3), nd.ones((2, 3))
    weight.attach_grad()
    batch[1] = failed()
    with autograd.record():
        loss = nd.dot(batch, weight).sum()
    loss.backward()
    raises(loss)
    weight[:] -= weight.grad
    assert weight.asnumpy().tolist() == [1, 1, 1]


def train_adam(batches):
    loop = loops.Gluon(loops.Recipe("adam"), loops.ONE)
    for seed in batches:
        words, label = loops.batch(seed or 0)
        loop.forward(words, failed(label.shape) if seed is None else label)
        loop.backward()
        # Adam counts a step that is skipped, too.
        loop.trainer.optimizer._index_update_count.clear()
        loop.update()
    return loop


def test_the_batches_after_a_bad_one_train_before_it_is_reported():
    loop, clean = train_adam([1, None, 2, 3]), train_adam([1, 2, 3])
    raises(loop.losses[0])
    assert_same([loop.weights(), loop.states()], [clean.weights(), clean.states()], tolerance=0)


def test_failures_that_meet_are_raised_as_one():
    first, second, weights = failed(), failed(), [nd.ones(3), nd.ones(3)]
    loss = first + second
    weights[0] -= first
    weights[1] -= second
    raises(loss)
    nd.waitall()
    assert (weights[0] + weights[1]).sum().asscalar() == 6


def test_state_that_stays_failed_does_not_stop_training_in_silence():
    weight, unused, velocity, messages = nd.ones(3), nd.ones(3), nd.zeros(3), []
    weight.attach_grad()
    unused.attach_grad()
    for step in range(5):
        with autograd.record():
            loss = (weight + unused) * failed() if step == 0 else weight * 2
        loss.backward()
        velocity = 0.9 * velocity + weight.grad if step != 3 else weight.grad.copy()
        weight -= velocity
        unused -= unused.grad
        try:
            nd.waitall()
        except mx.MXNetError as error:
            messages.append(str(error))
    assert ["skipped again" in message for message in messages] == [False, True]
    assert_same([weight, unused], [np.full(3, -4.8, "f4"), np.ones(3, "f4")])


def save_to_shared_memory(array, _):
    numbers = ctypes.c_int(), ctypes.c_int()
    library.call("MXNDArrayGetSharedMemHandle", array.handle, *map(ctypes.byref, numbers))


EXPORTS = {
    "file": lambda array, path: nd.save(path, {"good": nd.ones(1), "bad": array}),
    "sparse": lambda array, path: nd.save(path, [array.tostype("row_sparse")]),
    "pickle": lambda array, _: pickle.dumps(array),
    "shared memory": save_to_shared_memory,
    "dlpack": lambda array, _: array.to_dlpack_for_read(),
    "check": lambda array, _: library.call("MXKeelCheckArray", array.handle),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_a_failed_array_never_leaves_the_process(export, tmp_path):
    path, bad = str(tmp_path / "checkpoint"), failed()
    nd.save(path, [nd.ones(2)])
    for tell in (lambda: None, nd.waitall, bad.asnumpy):
        with contextlib.suppress(mx.MXNetError):
            tell()
        with pytest.raises(mx.MXNetError, match="scale"):
            EXPORTS[export](bad, path)
    assert nd.load(path)[0].asnumpy().tolist() == [1, 1]


def test_weights_can_be_saved_and_moved_after_a_step_that_was_skipped(tmp_path):
    loop, path = train_adam([1, None]), str(tmp_path / "checkpoint")
    loop.net.collect_params().reset_ctx(mx.cpu(1))
    with pytest.raises(mx.MXNetError, match="scale"):
        loop.net.save_parameters(path)
    loop.net.save_parameters(path)
    assert_same(nd.load(path)["last.weight"], train_adam([1]).weights()[-1][0], tolerance=0)


def test_a_part_that_missed_its_assignment_is_reported_even_if_the_failure_is_known():
    buffer, bad = nd.ones((4, 3)), failed((2, 3))
    raises(bad)
    buffer[:2] = bad
    raises(buffer.sum())
    assert buffer.sum().asscalar() == 12


LOOKUPS = {
    "index": lambda table, rows: table[rows],
    "take": lambda table, rows: table.take(rows),
    "embedding": lambda table, rows: nd.Embedding(rows, table, input_dim=5, output_dim=3),
}


@pytest.mark.parametrize("lookup", LOOKUPS)
def test_a_lookup_fails_only_with_the_rows_that_it_reads(lookup):
    replay = nd.ones((6, 3))[1:]
    failed().copyto(replay[2])
    assert LOOKUPS[lookup](replay, nd.array([1, 3, 4])).sum().asscalar() == 9
    raises(LOOKUPS[lookup](replay, nd.array([0, 2])))
    raises(LOOKUPS[lookup](replay, failed()))


def test_state_that_stays_failed_is_reported_without_backward_passes_too():
    weight, velocity, raised = nd.ones(3), failed(), []
    for _ in range(5):
        velocity = 0.9 * velocity + 1
        weight -= velocity
        try:
            nd.waitall()
            raised.append(False)
        except mx.MXNetError:
            raised.append(True)
    assert raised == [True, False, True, True, True]


def test_a_bad_batch_that_comes_back_in_each_epoch_fails_no_other():
    loop, (words, label) = loops.Gluon(loops.Recipe("adam"), loops.ONE), loops.batch(0)
    batches = [(words, label), (words, failed(label.shape)), (words, label)]
    errors = [len(loop_faults.step(loop, "around the step", batch)) for batch in batches * 4]
    assert errors == [0, 1, 0] * 4


def test_the_failed_gradient_of_a_head_that_is_seldom_used_fails_no_later_step():
    trunk, *heads = weights = [nd.ones(3) for _ in range(3)]
    for weight in weights:
        weight.attach_grad()
    for data, head in (failed(), heads[1]), (nd.ones(3), heads[0]):
        with autograd.record():
            loss = trunk * data * head
        loss.backward()
    assert gluon.utils.clip_global_norm([weight.grad for weight in weights], 10) == np.sqrt(
        6, dtype="f4"
    )
