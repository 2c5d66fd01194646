#include "targets.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <jumar/numpy.hpp>
#include <jumar/scenario.hpp>

#include "actors/compile/cache_entry.hpp"
#include "actors/core/message.hpp"
#include "hal/device/profile.hpp"
#include "runtime/onnx/load/model_state.hpp"

namespace jumar::fuzz {
namespace {

namespace fs = std::filesystem;
using Seeds = std::vector<std::string>;

constexpr const char* kScenarios = JUMAR_TESTS_DIR "/scenarios";

template <void (*Parse)(const std::string&)>
bool accepts(const std::string& bytes) {
  try {
    Parse(bytes);
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Internal) throw;
    return false;
  }
}

Seeds files_below(const fs::path& folder, const std::string& extension) {
  std::map<fs::path, std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().extension() != extension) continue;
    std::ifstream file(entry.path(), std::ios::binary);
    files[entry.path()].assign(std::istreambuf_iterator<char>(file), {});
  }
  Seeds seeds;
  for (const auto& [path, bytes] : files) seeds.push_back(bytes);
  return seeds;
}

void parse_onnx(const std::string& bytes) { Model::from_bytes(std::as_bytes(std::span(bytes))); }

void parse_npy(const std::string& bytes) {
  static const int file = memfd_create("fuzz.npy", 0);
  JUMAR_ASSERT(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  read_npy("/proc/self/fd/" + std::to_string(file));
}

const Model& cached_model() {
  static const Model model = Model::from_text(R"(<ir_version: 10, opset_import: ["": 21]>
      g (float[N, 2] x) => (float[2, M] y) <float[2, 2] w = {1, 2, 3, 4}> {
        p = MatMul(x, w)  i = NonZero(p)  y = Cast<to = 1>(i) })");
  return model;
}

Region cached_region() { return root_region(cached_model().state().graph, {true}); }
std::vector<Value> cached_inputs() { return {Tensor::zeros(DType::F32, {3, 2})}; }

void parse_cache_entry(const std::string& bytes) {
  const auto read = [&](uint64_t offset, std::span<std::byte> to) {
    std::ranges::copy(std::as_bytes(std::span(bytes)).subspan(offset, to.size()), to.begin());
  };
  ConstantStore constants;
  actors::decode_entry({bytes.size(), read}, {}, cached_inputs(), cached_region(), cached_model(), constants);
}

Seeds cache_entries() {
  const hal::Profile profile = hal::load_profile("host", 1);
  const jumar::Target target{&profile};
  ConstantStore constants;
  const Region region = cached_region();
  PreparedSlice prepared = prepare_slice(region, cached_inputs(), {}, target, constants);
  const CompiledSlice slice = finish_slice(std::move(prepared), {}, {}, target, constants);
  const actors::EncodedEntry entry = actors::encode_entry({}, slice, region, cached_model());
  std::string bytes = entry.head;
  bytes.resize(entry.size);
  for (const auto& [offset, tensor] : entry.weights) {
    std::memcpy(&bytes[entry.head.size() + offset], tensor.data(), tensor.byte_size());
  }
  return {bytes};
}

void parse_message(const std::string& bytes) { actors::Message::parse(bytes).describe(); }

Seeds messages() {
  using actors::Message;
  Seeds seeds;
  const auto add = [&](const Message& message) { seeds.emplace_back(message.text_view()); };
  const Error error(ErrorCode::Cancelled, "why");
  add(actors::done_message(1, error));
  add(Message::of<fb::Executed>({.attempt = 1, .outcome = actors::outcome_of(error)}, {}));
  add(Message::of<fb::Execute>({.attempt = 1, .hops = {{.node = 2, .address = "a:1", .ticket = 3}}}, {}));
  add(Message::of<fb::Layout>({.parts = {{.dtype = 1, .dims = {4, 5}, .bytes = 80}}}));
  return seeds;
}

void parse_scenario(const std::string& bytes) {
  // A path from the fuzzer must stay in the tests' folder.
  for (size_t slash = 0; (slash = bytes.find_first_of("/\\", slash)) != std::string::npos; ++slash) {
    const bool in_models = slash >= 7 && bytes.compare(slash - 7, 8, " models/") == 0;
    if (!in_models) fail(ErrorCode::InvalidArgument, "it may name a file elsewhere");
  }
  Scenario::from_text(bytes, kScenarios);
}

}  // namespace

const std::map<std::string, Target>& targets() {
  static const std::map<std::string, Target> all{
      {"onnx", {accepts<parse_onnx>, [] { return files_below(JUMAR_TESTS_DIR "/cases", ".onnx"); }}},
      {"npy", {accepts<parse_npy>, [] { return files_below(kScenarios, ".npy"); }}},
      {"cache_entry", {accepts<parse_cache_entry>, cache_entries}},
      {"message", {accepts<parse_message>, messages}},
      {"scenario", {accepts<parse_scenario>, [] { return files_below(kScenarios, ".yaml"); }}},
  };
  return all;
}

}  // namespace jumar::fuzz
