#include <fcntl.h>
#include <onnx/defs/parser.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <numeric>
#include <random>

#include "runtime/onnx/load/data_file.hpp"
#include "tests/runtime/onnx/models.hpp"

namespace jumar::testing {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kCount = 8192;
constexpr const char* kLfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 32768\n";

Tensor ramp(float first = 0) {
  const Tensor tensor(DType::F32, {kCount});
  for (float& value : tensor.values<float>()) value = first++;
  return tensor;
}

std::string raw(const Tensor& tensor) { return {reinterpret_cast<const char*>(tensor.data()), tensor.byte_size()}; }

onnx::ModelProto parse(const std::string& graph) {
  onnx::ModelProto proto;
  REQUIRE(onnx::OnnxParser::Parse(proto, with_header(graph).c_str()).IsOK());
  return proto;
}

std::string with_external(const std::string& location, const std::string& more = "") {
  return parse("g () => (w) <float[8192] w = [\"location\": \"" + location + "\"" + more + "]> {}").SerializeAsString();
}

/// Has `weights` as an initialiser, in a Constant and in a body.
std::string with_inline(const Tensor& weights) {
  onnx::ModelProto proto = parse(R"(g (bool c) => (y) <float[8192] w = {0}> {
    k = Constant <value = float[8192] {0}> ()
    y = If(c) <then_branch = t () => (v) <float[8192] v = {0}> {}, else_branch = e () => (r) { r = Add(w, k) }>
  })");
  onnx::GraphProto& graph = *proto.mutable_graph();
  for (onnx::TensorProto* tensor :
       {graph.mutable_initializer(0), graph.mutable_node(0)->mutable_attribute(0)->mutable_t(),
        graph.mutable_node(1)->mutable_attribute(0)->mutable_g()->mutable_initializer(0)}) {
    tensor->clear_float_data();
    tensor->set_raw_data(raw(weights));
    // What is left on a tensor that was once external.
    tensor->set_data_location(onnx::TensorProto::DEFAULT);
    onnx::StringStringEntryProto& stale = *tensor->add_external_data();
    stale.set_key("location");
    stale.set_value("gone.bin");
  }
  return proto.SerializeAsString();
}

Tensor weights_of(const Model& model) { return constant_named(model, "w")->tensor(); }

void expect_refusal(const std::string& path, ErrorCode code, const std::vector<std::string>& phrases) {
  expect_error([&] { Model::from_file(path); }, code, phrases);
}

TEST_CASE("large raw data is read from a file or from bytes, wherever it stands") {
  const Folder folder;
  const std::string bytes = with_inline(ramp());
  for (const Model& model : {Model::from_file(folder.write("m.onnx", bytes)), Model::from_bytes(bytes_of(bytes))}) {
    CHECK(weights_of(model) == ramp());
    CHECK(constant_named(model, "k")->tensor() == ramp());
    CHECK(model.state().graph->nodes[0].op->bodies.at("then_branch")->values[0].constant->tensor() == ramp());
  }
}

TEST_CASE("released weights are read again, even from a file that was replaced or deleted") {
  const Folder folder;
  const std::string path = folder.write("m.onnx", with_inline(ramp()));
  const ConstantPtr weights = constant_named(Model::from_file(path), "w");
  const std::weak_ptr<void> first = weights->tensor().storage();
  weights->release();
  CHECK(first.expired());
  fs::rename(folder.write("new.onnx", with_inline(ramp(5))), path);
  CHECK(weights->tensor() == ramp());
  weights->release();
  fs::remove(path);
  CHECK(weights->tensor() == ramp());
}

TEST_CASE("a file that is overwritten in place never changes the weights") {
  const Folder folder;
  const ConstantPtr weights = constant_named(Model::from_file(folder.write("m.onnx", with_inline(ramp()))), "w");
  folder.write("m.onnx", with_inline(ramp(5)));
  CHECK(weights->tensor() == ramp());
  weights->release();
  expect_error([&] { weights->tensor(); }, ErrorCode::InvalidModel, {"m.onnx", "overwritten"});
  folder.write("m.onnx", "");
  expect_error([&] { weights->tensor(); }, ErrorCode::InvalidModel, {"m.onnx", "shorter"});
}

TEST_CASE("deferred weights keep their key, and are read when they are needed") {
  const Folder folder;
  const std::string path = folder.write("m.onnx", with_inline(ramp()));
  const auto load = [&](bool defer) { return constant_named(Model::from_file(path, {.defer_weights = defer}), "w"); };
  CHECK(load(true)->key() == load(false)->key());
  CHECK(load(true)->tensor() == ramp());
  const ConstantPtr unread = load(true);
  folder.write("m.onnx", with_inline(ramp(5)));
  expect_error([&] { unread->tensor(); }, ErrorCode::InvalidModel, {"overwritten"});
}

TEST_CASE("what is not a model is named as what it is") {
  const Folder folder;
  using enum ErrorCode;
  expect_refusal(folder.path("none.onnx"), NotFound, {"none.onnx"});
  expect_refusal(folder.path(""), InvalidArgument, {"a folder"});
  expect_refusal(folder.write("empty.onnx", ""), InvalidModel, {"empty.onnx", "not an ONNX model"});
  expect_refusal(folder.write("page.onnx", "<!DOCTYPE html><html></html>"), InvalidModel, {"not an ONNX model"});
  expect_refusal(folder.write("lfs.onnx", kLfsPointer), InvalidModel, {"Git LFS pointer"});
  expect_error([] { Model::from_bytes(bytes_of(kLfsPointer)); }, InvalidModel, {"Git LFS pointer"});
  REQUIRE(mkfifo(folder.path("pipe.onnx").c_str(), 0600) == 0);
  expect_refusal(folder.path("pipe.onnx"), InvalidArgument, {"not a regular file"});
}

TEST_CASE("a truncated model is refused, and a damaged one loads or is refused") {
  const Folder folder;
  const std::string whole = with_inline(ramp());
  for (size_t length = 0; length < whole.size() - 20; length += length < 200 ? 1 : 997) {
    CHECK_THROWS_AS(Model::from_file(folder.write("m.onnx", whole.substr(0, length))), Error);
  }

  const std::string small = parse(R"(g (float[N, 2] x, bool c) => (y) <int64[2] s = {1, -1}> {
    a = local.f <k = 2.0> (x)
    y = If(c) <then_branch = t () => (r) { r = Reshape(a, s) }, else_branch = e () => (r) { r = Neg(x) }>
  } <domain: "local", opset_import: ["": 21]> f <k> (x) => (y) { y = Elu <alpha: float = @k> (x) })")
                                .SerializeAsString();
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string damaged = small;
    damaged[random() % damaged.size()] = static_cast<char>(random() % 128);
    try {
      Model::from_bytes(bytes_of(damaged));
    } catch (const Error& error) {
      refused += 1;
      if (error.code() == ErrorCode::Internal) FAIL(error.what());
    }
  }
  CHECK(refused > 2500);
}

TEST_CASE("external data comes from the model's folder, another folder or memory") {
  const Folder folder;
  folder.write("data/w.bin", "skip" + raw(ramp()));
  const std::string model = with_external("data/w.bin", R"(, "offset": "4", "length": "32768")");
  CHECK(weights_of(Model::from_file(folder.write("m.onnx", model))) == ramp());
  CHECK(weights_of(Model::from_bytes(bytes_of(model), {.external_data_folder = folder.path("")})) == ramp());

  std::string memory = "skip" + raw(ramp(7));
  const Model from_memory =
      Model::from_file(folder.path("m.onnx"), {.external_data = {{"data/w.bin", bytes_of(memory)}}});
  memory.assign(memory.size(), 0);
  constant_named(from_memory, "w")->release();
  CHECK(weights_of(from_memory) == ramp(7));
  expect_error([&] { Model::from_bytes(bytes_of(model)); }, ErrorCode::NotFound,
               {"data/w.bin", "external_data_folder"});
}

TEST_CASE("loading a large table writes nothing in the model's folder, and no later change reaches the table") {
  const Folder folder;
  Tensor table(DType::I32, {8192, 1024});
  std::iota(table.values<int32_t>().begin(), table.values<int32_t>().end(), 0);
  const std::string graph =
      R"(g (int64[2] i) => (y) <int32[8192, 1024] w = ["location": "w.bin"]> { y = Gather(w, i) })";
  const std::string path = folder.write("m.onnx", parse(graph).SerializeAsString());
  for (const bool defer_weights : {false, true}) {
    folder.write("w.bin", raw(table));
    // Unlike a listing of the folder, this also sees files that have no name.
    const frontend::Descriptor writes{inotify_init1(IN_NONBLOCK)};
    REQUIRE(inotify_add_watch(writes.value, folder.root().c_str(), IN_CREATE | IN_MODIFY) >= 0);
    const Model model = Model::from_file(path, {.defer_weights = defer_weights});
    std::array<char, 4096> events;
    CHECK(read(writes.value, events.data(), events.size()) == -1);
    folder.write("w.bin", "");
    CHECK(weights_of(model) == table);
  }
}

TEST_CASE("external data lies past 4 GiB") {
  const Folder folder;
  std::ofstream(folder.path("w.bin"), std::ios::binary).seekp(5'000'000'000) << raw(ramp());
  const std::string path = folder.write("m.onnx", with_external("w.bin", R"(, "offset": "5000000000")"));
  CHECK(weights_of(Model::from_file(path)) == ramp());
}

TEST_CASE("a file for each tensor does not use up the descriptors") {
  const Folder folder;
  std::string initializers = "float first = {0}";
  for (int i = 0; i < 100; ++i) {
    const std::string name = "w" + std::to_string(i);
    folder.write(name, raw(ramp(static_cast<float>(i))));
    initializers += ", float[8192] " + name + " = [\"location\": \"" + name + "\"]";
  }
  const auto descriptors = [] { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); };
  const auto before = descriptors();
  const Model model = load("g () => (w99) <" + initializers + "> {}", {.external_data_folder = folder.path("")});
  CHECK(descriptors() - before <= 32);
  constant_named(model, "w99")->release();
  CHECK(constant_named(model, "w99")->tensor() == ramp(99));
}

TEST_CASE("external data stays inside the model's folder") {
  const Folder folder;
  const std::string outside = folder.write("model-other/w.bin", raw(ramp()));
  fs::create_symlink(outside, folder.path("model/link.bin"));
  fs::create_directory_symlink(folder.path("model-other"), folder.path("model/linked"));
  for (const std::string& location : std::vector<std::string>{
           outside, "../model-other/w.bin", "a/../../model-other/w.bin", "link.bin", "linked/w.bin", ""}) {
    CAPTURE(location);
    expect_refusal(folder.write("model/m.onnx", with_external(location)), ErrorCode::InvalidModel, {"model's folder"});
  }
}

TEST_CASE("a model loads from a cache whose files all link into one folder") {
  const Folder folder;
  folder.write("blobs/1a", with_external("model.onnx_data"));
  folder.write("blobs/2b", raw(ramp()));
  fs::create_symlink("../../../blobs/1a", folder.path("snapshots/main/onnx/model.onnx"));
  fs::create_symlink("../../../blobs/2b", folder.path("snapshots/main/onnx/model.onnx_data"));
  CHECK(weights_of(Model::from_file(folder.path("snapshots/main/onnx/model.onnx"))) == ramp());
}

TEST_CASE("external data that is missing or does not fit is refused") {
  const Folder folder;
  folder.write("w.bin", raw(ramp()));
  folder.write("lfs.bin", kLfsPointer);
  const auto model = [&](const std::string& location, const std::string& more = "") {
    return folder.write("m.onnx", with_external(location, more));
  };
  using enum ErrorCode;
  expect_refusal(model("none.bin"), NotFound, {"'w'", "none.bin"});
  expect_refusal(model("lfs.bin"), InvalidModel, {"lfs.bin", "Git LFS pointer"});
  expect_refusal(model("w.bin", R"(, "offset": "1")"), InvalidModel, {"truncated"});
  expect_refusal(model("w.bin", R"(, "offset": "9223372036854775807")"), InvalidModel, {"truncated"});
  expect_refusal(model("w.bin", R"(, "offset": "-4")"), InvalidModel, {"offset"});
  expect_refusal(model("w.bin", R"(, "offset": "99999999999999999999")"), InvalidModel, {"offset"});
  expect_refusal(model("w.bin", R"(, "length": "8")"), InvalidModel, {"needs 32768 bytes"});
}

TEST_CASE("a sparse initialiser becomes dense") {
  const auto sparse = [](const std::string& indices, const Dims& shape) {
    onnx::ModelProto proto = parse("g () => (w) <float[2] w = {5, 7}, " + indices + "> {}");
    onnx::GraphProto& graph = *proto.mutable_graph();
    onnx::SparseTensorProto& tensor = *graph.add_sparse_initializer();
    *tensor.mutable_values() = graph.initializer(0);
    *tensor.mutable_indices() = graph.initializer(1);
    tensor.mutable_dims()->Assign(shape.begin(), shape.end());
    graph.clear_initializer();
    return weights_of(Model::from_bytes(bytes_of(proto.SerializeAsString())));
  };
  const Tensor dense = Tensor::of<float>({2, 3}, {0, 5, 0, 0, 0, 7});
  CHECK(sparse("int64[2] i = {1, 5}", {2, 3}) == dense);
  CHECK(sparse("int64[2, 2] i = {0, 1, 1, 2}", {2, 3}) == dense);
  expect_error([&] { sparse("int64[2] i = {1, 6}", {2, 3}); }, ErrorCode::InvalidModel, {"index 6"});
  expect_error([&] { sparse("int64[2, 2] i = {0, 3, 1, 2}", {2, 3}); }, ErrorCode::InvalidModel, {"index 3"});
  expect_error([&] { sparse("int64[2] i = {1, 5}", {1 << 30}); }, ErrorCode::LimitExceeded, {"once they are dense"});
}

}  // namespace
}  // namespace jumar::testing
