// Fits a line with autograd and with an executor, in C++, leaving out the arguments that have defaults.
#include <cmath>

#include "check.h"

static const float X[] = {1, 0, 0, 1, 1, 1}, Y[] = {2, -3, -1}, ZEROS[] = {0, 0};

static void descend(NDArrayHandle weight, NDArrayHandle gradient) {
  NDArrayHandle inputs[] = {weight, gradient};
  OK(invoke("sgd_update", 2, inputs, "lr", "0.2", &weight));
}

static void expect_line(NDArrayHandle weight) {
  float found[2];
  OK(MXNDArraySyncCopyToCPU(weight, found, 2));
  CHECK(std::fabs(found[0] - 2) < 1e-3 && std::fabs(found[1] + 3) < 1e-3);
  OK(MXNDArraySyncCopyFromCPU(weight, ZEROS, 2));
}

static SymbolHandle compose(const char *name, SymbolHandle first, SymbolHandle second) {
  OpHandle op;
  SymbolHandle symbol, inputs[] = {first, second};
  OK(NNGetOpHandle(name, &op));
  OK(MXSymbolCreateAtomicSymbol(op, 0, nullptr, nullptr, &symbol));
  OK(MXSymbolCompose(symbol, name, 2, nullptr, inputs));
  OK(MXSymbolFree(first));
  OK(MXSymbolFree(second));
  return symbol;
}

static SymbolHandle variable(const char *name) {
  SymbolHandle symbol;
  OK(MXSymbolCreateVariable(name, &symbol));
  return symbol;
}

int main() {
  AtomicSymbolCreator op;
  const char *name, *description, *count_key, **names, **types, **descriptions;
  mx_uint count;
  OK(NNGetOpHandle("concat", &op));
  OK(MXSymbolGetAtomicSymbolInfo(op, &name, &description, &count, &names, &types, &descriptions, &count_key));
  CHECK(!strcmp(name, "Concat") && !strcmp(count_key, "num_args") && !strcmp(types[0], "NDArray-or-Symbol[]"));

  NDArrayHandle arrays[] = {matrix(3, 2, X), matrix(2, 1, ZEROS), matrix(3, 1, Y)};
  NDArrayHandle weight = arrays[1], gradients[] = {nullptr, matrix(2, 1, nullptr), nullptr};
  mx_uint requests[] = {0, 1, 0};
  SymbolHandle loss = compose("LinearRegressionOutput", compose("dot", variable("x"), variable("w")), variable("y"));

  ExecutorHandle executor;
  OK(MXExecutorBind(loss, 1, 0, 3, arrays, gradients, requests, 0, nullptr, &executor));
  for (int step = 0; step < 60; step++) {
    OK(MXExecutorForward(executor, 1));
    OK(MXExecutorBackward(executor, 0, nullptr));
    descend(weight, gradients[1]);
  }
  expect_line(weight);
  OK(MXExecutorFree(executor));

  CachedOpHandle cached;
  OK(MXCreateCachedOpEX(loss, 0, nullptr, nullptr, &cached));
  OK(MXAutogradMarkVariables(1, &weight, requests + 1, gradients + 1));
  for (int step = 0; step < 60; step++) {
    int previous, outputs = 0;
    NDArrayHandle *results = nullptr;
    OK(MXAutogradSetIsRecording(1, &previous));
    OK(MXInvokeCachedOp(cached, 3, arrays, &outputs, &results));
    OK(MXAutogradSetIsRecording(0, &previous));
    OK(MXAutogradComputeGradient(1, results));
    OK(MXNDArrayFree(results[0]));
    descend(weight, gradients[1]);
  }
  expect_line(weight);

  OK(MXFreeCachedOp(cached));
  OK(MXSymbolFree(loss));
  for (NDArrayHandle array : arrays) OK(MXNDArrayFree(array));
  OK(MXNDArrayFree(gradients[1]));
  return finish();
}
