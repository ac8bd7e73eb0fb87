"""A program for the stock frontend, which knows nothing of mxkeel. It prints JSON."""

import json
import pickle

import mxnet as mx
import mxnet.test_utils
import numpy as np
from mxnet import autograd, gluon, nd

results = {}
if "MXKEEL" in mx.runtime.Features():
    try:
        nd.ones((1 << 20, 1 << 20))
    except MemoryError as error:
        results["survived"] = isinstance(error, mx.MXNetError)

random = np.random.RandomState(0)
images, labels = random.uniform(size=(8, 1, 6, 6)).astype("float32"), random.randint(3, size=8)
net = gluon.nn.HybridSequential()
net.add(gluon.nn.Conv2D(np.int64(2), (np.int64(3), np.int64(3))), gluon.nn.Dense(3))
net.initialize(mx.init.Zero())
net.hybridize()
net(nd.array(images))
for parameter in net.collect_params().values():
    parameter.set_data(random.uniform(size=parameter.shape))
trainer, accuracy = gluon.Trainer(net.collect_params(), "adam"), mx.metric.Accuracy()
for data, label in gluon.data.DataLoader(gluon.data.ArrayDataset(images, labels), 4, num_workers=1):
    with autograd.record():
        scores = net(data.as_in_context(mx.cpu()))
        loss = gluon.loss.SoftmaxCELoss()(scores, label.as_in_context(mx.cpu()))
    loss.backward()
    trainer.step(4)
    accuracy.update(label, scores)
results["training"] = [*loss.asnumpy().tolist(), float(accuracy.get()[1])]
results["saved plainly"] = "np." not in net(mx.sym.var("data")).tojson()

matrix = nd.arange(12).reshape((np.int32(3), -1))
matrix[np.int64(1), ::2] = np.float32(0.5)
matrix = pickle.loads(pickle.dumps(matrix))[np.array([2, 1])] * np.float64(2)
results["indexing"] = matrix.tostype("csr").asnumpy().tolist()

record = mx.recordio.pack(mx.recordio.IRHeader(0, [1, 2], 0, 0), b"")
results["labels"] = mx.recordio.unpack(record)[0].label.tolist()
results["types"] = [matrix.astype(matrix, copy=False) is matrix, np.zeros(1, matrix).dtype.name]

module = mx.mod.Module(
    mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3), name="softmax")
)
batches = mx.io.NDArrayIter(images, labels, 3)
module.fit(batches, num_epoch=1, initializer=mx.init.One())
results["module"] = module.predict(batches).asnumpy().tolist()

mx.npx.set_np()
vector = mx.np.arange(6)
results["numpy"] = [
    vector[vector > 2].tolist(),
    np.sum(vector).item(),
    np.add(vector, 1).tolist(),
    mx.np.zeros((np.int64(2),), dtype=bool).astype("int32").tolist(),
    mx.np.resize(vector, (2, 2)).tolist(),
    mx.np.empty_like(vector).shape,
    mx.np.trapz(vector.asnumpy()).item(),
]
print(json.dumps(results))
