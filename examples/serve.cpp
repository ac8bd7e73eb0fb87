// A server loop that sheds a request that is too large for its memory, and carries on.
//
//     serve MODEL-symbol.json MODEL.params 256MiB
//
// Each line of standard input is a request: the shape of the input `data`, such as `8 3 224 224`. A real server
// would read the elements too; here they are ones. Each answer is a line with a status as in HTTP.
#include <mxkeel.h>
#include <mxnet/c_predict_api.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <iterator>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

struct Failure : std::runtime_error {
  Failure() : std::runtime_error(MXGetLastError()), kind(MXKeelGetLastErrorKind()) {}
  MXKeelErrorKind kind;
};

void check(int status) {
  if (status != 0) throw Failure();
}

using Predictor = std::unique_ptr<void, int (*)(PredictorHandle)>;
using Shape = std::vector<uint32_t>;

const char *names[] = {"data"};

std::string read_file(const char *path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error(std::string("can't read ") + path);
  return {std::istreambuf_iterator<char>(file), {}};
}

Predictor load(const char *symbol, const char *parameters, const Shape &shape) {
  const std::string weights = read_file(parameters);
  const uint32_t starts[] = {0, static_cast<uint32_t>(shape.size())};
  PredictorHandle handle;
  check(MXPredCreate(read_file(symbol).c_str(), weights.data(), static_cast<int>(weights.size()), 1, 0, 1, names,
                     starts, shape.data(), &handle));
  return {handle, MXPredFree};
}

// A predictor for another shape, which shares the weights.
Predictor reshape(const Predictor &model, const Shape &shape) {
  const uint32_t starts[] = {0, static_cast<uint32_t>(shape.size())};
  PredictorHandle handle;
  check(MXPredReshape(1, names, starts, shape.data(), model.get(), &handle));
  return {handle, MXPredFree};
}

size_t elements(const uint32_t *dims, size_t rank) { return rank == 0 ? 1 : *dims * elements(dims + 1, rank - 1); }

// Returns where the first sample's greatest output is.
long classify(const Predictor &predictor, const Shape &shape) {
  const std::vector<float> input(elements(shape.data(), shape.size()), 1);
  check(MXPredSetInput(predictor.get(), "data", input.data(), static_cast<uint32_t>(input.size())));
  check(MXPredForward(predictor.get()));
  uint32_t *dims, rank;
  check(MXPredGetOutputShape(predictor.get(), 0, &dims, &rank));
  std::vector<float> output(elements(dims, rank));
  check(MXPredGetOutput(predictor.get(), 0, output.data(), static_cast<uint32_t>(output.size())));
  return std::max_element(output.begin(), output.begin() + output.size() / shape[0]) - output.begin();
}

void serve(const char *symbol, const char *parameters) {
  Predictor model(nullptr, MXPredFree);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    const Shape shape{std::istream_iterator<uint32_t>(words), {}};
    try {
      if (!model) model = load(symbol, parameters, shape);
      const long best = classify(reshape(model, shape), shape);
      std::cout << "200 class " << best << std::endl;
    } catch (const Failure &failure) {
      // The failed call has left nothing behind, so there is nothing to reset.
      std::cout << (failure.kind == MXKeelOutOfMemory ? "413 " : "400 ") << failure.what() << std::endl;
    }
  }
}

}  // namespace

int main(int argc, char **argv) try {
  if (argc != 4) throw std::runtime_error("usage: serve SYMBOL PARAMS MEMORY-LIMIT < requests");
  check(MXKeelSetMemoryLimit(1, 0, argv[3]));
  serve(argv[1], argv[2]);
} catch (const std::exception &error) {
  std::cerr << "serve: " << error.what() << '\n';
  return 1;
}
