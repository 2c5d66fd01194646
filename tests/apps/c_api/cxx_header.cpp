// A program on ONNX Runtime's own C++ header. It prints what it finds, for test_c_api.py to compare.

#include <dlfcn.h>

#include <array>
#include <iostream>
#include <vector>

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

namespace {

void print(const char* label, const Ort::Value& value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  std::cout << label << " of rank " << info.GetShape().size() << ':';
  for (size_t i = 0; i < info.GetElementCount(); ++i) std::cout << ' ' << value.GetTensorData<float>()[i];
  std::cout << '\n';
}

void run() {
  Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "test");
  env.DisableTelemetryEvents();
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).SetGraphOptimizationLevel(ORT_ENABLE_ALL).DisableMemPattern();
  Ort::Session session(env, "affine.onnx", options);
  const Ort::AllocatorWithDefaultOptions allocator;
  std::cout << session.GetInputNames().at(0) << " has the axis "
            << session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetSymbolicDimensions().at(0) << '\n';
  std::cout << "rate " << session.GetModelMetadata().LookupCustomMetadataMapAllocated("rate", allocator).get() << '\n';

  const Ort::MemoryInfo cpu = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::vector<float> x{1, -2, 3};
  const std::array<int64_t, 2> shape{1, 3};
  const std::array inputs{Ort::Value::CreateTensor(cpu, x.data(), x.size(), shape.data(), 2),
                          Ort::Value::CreateTensor(cpu, x.data(), x.size(), &shape[1], 1)};
  const std::array input_names{"x", "b"};
  const std::array output_names{"y"};
  print("y", session.Run(Ort::RunOptions(), input_names.data(), inputs.data(), 1, output_names.data(), 1).at(0));
  print("with b", session.Run(Ort::RunOptions(), input_names.data(), inputs.data(), 2, output_names.data(), 1).at(0));

  Ort::IoBinding binding(session);
  binding.BindInput("x", inputs[0]);
  binding.BindOutput("z", cpu);
  session.Run(Ort::RunOptions(), binding);
  print(binding.GetOutputNames().at(0).c_str(), binding.GetOutputValues().at(0));

  try {
    session.Run(Ort::RunOptions(), input_names.data(), &inputs[1], 1, output_names.data(), 1);
  } catch (const Ort::Exception& error) {
    std::cout << "a wrong rank gives code " << error.GetOrtErrorCode() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  void* library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  if (library == nullptr) return 2;
  const auto get_base = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(library, "OrtGetApiBase"));
  Ort::InitApi(get_base()->GetApi(ORT_API_VERSION));
  run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
