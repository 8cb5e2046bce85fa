// Builds a case folder's model and compares it with the folder's first data set:
//   run_case FOLDER cpu|reference|gpu [fp16|bf16]
#include <cmath>
#include <cstdio>

#include "burnish/burnish.h"
#include "onnx/proto.h"
#include "support/file.h"
#include "support/format.h"

int main(int argc, char** argv) try {
  using namespace burnish;
  const std::string folder = argv[1];
  const std::string device = argv[2];
  const auto read = [&](const char* stem, size_t i) {
    const Bytes bytes = map_file(text("{}/test_data_set_0/{}_{}.pb", folder, stem, i), "tensor");
    return onnx::decode_tensor({"", bytes.view()}, bytes, {});
  };
  BuildOptions options;
  options.device.kind = device == "cpu"   ? Device::Kind::cpu
                        : device == "gpu" ? Device::Kind::gpu
                                          : Device::Kind::reference;
  options.fp16 = argc > 3 && std::string(argv[3]) == "fp16";
  options.bf16 = argc > 3 && std::string(argv[3]) == "bf16";
  const Engine engine = Engine::build(folder + "/model.onnx", options);
  Context context = engine.create_context();
  std::vector<Tensor> inputs;
  for (const TensorInfo& info : engine.inputs()) {
    const Tensor& tensor = inputs.emplace_back(read("input", inputs.size()));
    context.set_input(info.name, {tensor.type(), tensor.dims(), tensor.data()}, Location::host);
  }
  context.enqueue();
  for (size_t i = 0; i < engine.outputs().size(); ++i) {
    const TensorView view = context.output(engine.outputs()[i].name);
    Tensor got(view.type, view.shape);
    context.read_output(engine.outputs()[i].name, got.mutable_data());
    const Tensor want = read("output", i);
    if (got.dims() != want.dims()) throw Error("wrong shape " + format_dims(got.dims()));
    double error = 0;
    double norm = 0;
    for (int64_t k = 0; k < want.count(); ++k) {
      error += std::pow(got.number(k) - want.number(k), 2);
      norm += std::pow(want.number(k), 2);
    }
    std::printf("output %zu: relative error %g\n", i, std::sqrt(error / norm));
  }
} catch (const burnish::Error& error) {
  std::puts(error.what());
  return 1;
}
