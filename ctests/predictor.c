/* All of c_predict_api.h, on y = relu(x * weight^T). */
#include <mxnet/c_predict_api.h>
#include <unistd.h>

#include "check.h"

static const char JSON[] =
    "{\"nodes\": [{\"op\": \"null\", \"name\": \"x\", \"inputs\": []},"
    " {\"op\": \"null\", \"name\": \"fc_weight\", \"inputs\": []},"
    " {\"op\": \"FullyConnected\", \"name\": \"fc\", \"inputs\": [[0, 0], [1, 0]],"
    "  \"attrs\": {\"num_hidden\": \"2\", \"no_bias\": \"1\"}},"
    " {\"op\": \"relu\", \"name\": \"y\", \"inputs\": [[2, 0]]}], \"heads\": [[3, 0]]}";
static const char *NAMES[] = {"x"};
static const uint32_t STARTS[] = {0, 2}, SHAPE[] = {1, 2};
static const float X[] = {3, 1, 0, 2};

static char weights[256];
static int weights_size;

static void save_weights(const char *name) {
  char path[] = "/tmp/weights-XXXXXX";
  close(mkstemp(path));
  NDArrayHandle weight = matrix(2, 2, (const float[]){1, 1, -1, 1});
  OK(MXNDArraySave(path, 1, &weight, &name));
  OK(MXNDArrayFree(weight));
  FILE *file = fopen(path, "rb");
  weights_size = (int)fread(weights, 1, sizeof weights, file);
  fclose(file);
  unlink(path);
}

static void expect(PredictorHandle predictor, uint32_t size, const float *expected) {
  float found[4];
  OK(MXPredGetOutput(predictor, 0, found, size));
  CHECK(memcmp(found, expected, size * sizeof *found) == 0);
}

static void predict(PredictorHandle predictor, const float *x, uint32_t size, const float *expected) {
  OK(MXPredSetInput(predictor, "x", x, size));
  OK(MXPredForward(predictor));
  expect(predictor, size, expected);
}

static void note_name(const char *name, NDArrayHandle array, void *names) {
  strcat(strcat(names, name), " ");
  OK(MXNDArrayFree(array));
}

static void one_predictor(void) {
  PredictorHandle predictor, batched;
  uint32_t *shape, rank;
  int dtype, left = -1;
  OK(MXPredCreate(JSON, weights, weights_size, 1, 0, 1, NAMES, STARTS, SHAPE, &predictor));
  OK(MXPredGetOutputShape(predictor, 0, &shape, &rank));
  OK(MXPredGetOutputType(predictor, 0, &dtype));
  predict(predictor, X, 2, (const float[]){4, 0});
  CHECK(rank == 2 && shape[0] == 1 && shape[1] == 2 && dtype == 0);

  FAILS(MXPredSetInput(predictor, "data", X, 2), MXKeelInvalidArgument, "no input named 'data'");
  FAILS(MXPredSetInput(predictor, "x", X, 4), MXKeelInvalidArgument, "has 2 elements");
  FAILS(MXPredGetOutputShape(predictor, 1, &shape, &rank), MXKeelInvalidArgument, "has 1 outputs");
  FAILS(MXPredReshape(1, NAMES, STARTS, (const uint32_t[]){1, 3}, predictor, &batched), MXKeelInvalidArgument, "fc");

  char names[64] = "";
  OK(MXPredSetMonitorCallback(predictor, note_name, names, false));
  OK(MXPredSetInput(predictor, "x", X + 2, 2));
  for (int step = 0; left != 0; step++) OK(MXPredPartialForward(predictor, step, &left));
  expect(predictor, 2, (const float[]){2, 2});
  CHECK(strcmp(names, "fc_output y_output ") == 0);

  OK(MXPredReshape(1, NAMES, STARTS, (const uint32_t[]){2, 2}, predictor, &batched));
  OK(MXPredFree(predictor));
  predict(batched, X, 4, (const float[]){4, 0, 2, 2});
  OK(MXPredFree(batched));
}

static void other_ways_to_create(void) {
  PredictorHandle predictors[2];
  const char *inner[] = {"fc"}, *typed[] = {"x", "fc_weight"};
  OK(MXPredCreatePartialOut(JSON, weights, weights_size, 1, 0, 1, NAMES, STARTS, SHAPE, 1, inner, predictors));
  predict(predictors[0], X, 2, (const float[]){4, -2});
  OK(MXPredFree(predictors[0]));

  OK(MXPredCreateMultiThread(JSON, weights, weights_size, 1, 0, 1, NAMES, STARTS, SHAPE, 2, predictors));
  OK(MXPredSetInput(predictors[0], "x", X, 2));
  predict(predictors[1], X + 2, 2, (const float[]){2, 2});
  OK(MXPredForward(predictors[0]));
  expect(predictors[0], 2, (const float[]){4, 0});
  OK(MXPredFree(predictors[0]));
  OK(MXPredFree(predictors[1]));

  double wide[] = {3, 1};
  OK(MXPredCreateEx(JSON, weights, weights_size, 1, 0, 1, NAMES, STARTS, SHAPE, 2, typed, (const int[]){1, 1}, predictors));
  OK(MXPredSetInput(predictors[0], "x", (const float *)wide, 2));
  OK(MXPredForward(predictors[0]));
  OK(MXPredGetOutput(predictors[0], 0, (float *)wide, 2));
  CHECK(wide[0] == 4 && wide[1] == 0);
  OK(MXPredFree(predictors[0]));
}

static void a_list_of_arrays(void) {
  NDListHandle list;
  const char *name;
  const float *values;
  const uint32_t *shape;
  uint32_t count, rank;
  OK(MXNDListCreate(weights, weights_size, &list, &count));
  OK(MXNDListGet(list, 0, &name, &values, &shape, &rank));
  CHECK(count == 1 && strcmp(name, "arg:fc_weight") == 0 && values[2] == -1 && rank == 2 && shape[1] == 2);
  FAILS(MXNDListGet(list, 1, &name, &values, &shape, &rank), MXKeelInvalidArgument, "has 1 arrays");
  OK(MXNDListFree(list));
}

static void files_that_do_not_belong(void) {
  PredictorHandle predictor;
  FAILS(MXPredCreate(weights, JSON, sizeof JSON, 1, 0, 1, NAMES, STARTS, SHAPE, &predictor), MXKeelBadFile, "swapped");
  save_weights("arg:dense0_weight");
  OK(MXPredCreate(JSON, weights, weights_size, 1, 0, 1, NAMES, STARTS, SHAPE, &predictor));
  FAILS(MXPredForward(predictor), MXKeelInvalidArgument, "has no 'fc_weight'");
  OK(MXPredSetInput(predictor, "fc_weight", X, 4));
  predict(predictor, X, 2, (const float[]){10, 2});
  OK(MXPredFree(predictor));
}

int main(void) {
  save_weights("arg:fc_weight");
  one_predictor();
  other_ways_to_create();
  a_list_of_arrays();
  files_that_do_not_belong();
  return finish();
}
