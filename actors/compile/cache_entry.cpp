#include "actors/compile/cache_entry.hpp"

#include <unordered_set>

#include "hal/cpu/lent_workers.hpp"
#include "messages/plan/reflect.hpp"
#include "messages/plan/tile_program.hpp"
#include "messages/plan/tuned.hpp"
#include "messages/values/content.hpp"
#include "runtime/onnx/load/function.hpp"
#include "runtime/onnx/load/model_state.hpp"
#include "runtime/plan/place/operations.hpp"
#include "runtime/slice/region.hpp"
#include "runtime/slice/remainder.hpp"

namespace jumar::actors {
namespace {

using OperatorPtr = std::shared_ptr<const frontend::SourceOperator>;
using FunctionPtr = std::shared_ptr<const HostFunction>;
template <class T>
using ByDigest = std::unordered_map<Digest, T, DigestHash>;

constexpr uint64_t kAlignment = 64;
uint64_t aligned(uint64_t offset) { return (offset + kAlignment - 1) / kAlignment * kAlignment; }

struct Header {
  Digest key;
  uint64_t slice_bytes = 0;
  Digest slice_digest;
  /// The slice ends in this many keys, which name the weights that the plan takes from the model.
  uint64_t kept = 0;
};

struct StoredWeight {
  DType dtype = DType::Undefined;
  Dims shape;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  Digest digest;
};

[[noreturn]] void fail_damaged() { fail(ErrorCode::InvalidArgument, "the cache entry is damaged or foreign"); }

Digest digest_of(const OperatorPtr& op) {
  auto alone = std::make_shared<frontend::SourceGraph>();
  alone->nodes.push_back({op});
  return region_of(std::move(alone)).key;
}

/// What an entry refers to by digest, because the model has it: weights, and operators, which hold code.
class ModelParts {
 public:
  ModelParts(const Model& model, const Region& region) : model_(model), region_(region) {
    std::vector graphs{model.state().graph.get()};
    std::unordered_set<const frontend::SourceGraph*> seen;
    const auto visit = [&](const std::shared_ptr<const frontend::SourceGraph>& body) {
      if (body && seen.insert(body.get()).second) graphs.push_back(body.get());
    };
    for (size_t i = 0; i < graphs.size(); ++i) {
      for (const frontend::SourceValue& value : graphs[i]->values) {
        if (value.constant) constants_.emplace(value.constant->key(), value.constant);
      }
      for (const frontend::SourceNode& node : graphs[i]->nodes) {
        for (const auto& [name, body] : node.op->bodies) visit(body);
        if (node.op->function) visit(node.op->function->body);
        if (holds_code(*node.op)) unhashed_.push_back(node.op);
      }
    }
  }

  static bool holds_code(const frontend::SourceOperator& op) {
    return op.definition || (op.function && !is_remainder(op));
  }

  ConstantPtr constant(Digest key) const { return constants_.contains(key) ? constants_.at(key) : nullptr; }

  /// Lets go of the other weights, whose packed copies the entry has.
  void release_except(const std::unordered_set<Digest, DigestHash>& kept) const {
    for (const auto& [key, constant] : constants_) {
      if (!kept.contains(key)) constant->release();
    }
  }

  OperatorPtr op(Digest digest) {
    for (const OperatorPtr& op : std::exchange(unhashed_, {})) operators_.emplace(digest_of(op), op);
    if (!operators_.contains(digest)) fail(ErrorCode::NotFound, "the plan has an operator that the model lacks");
    return operators_.at(digest);
  }

  /// The graph of a remainder, if the region is or shares it.
  SharedGraph shared_graph(Digest key) const {
    for (const SharedGraph& graph : graphs_shared_by(region_)) {
      if (graph->key == key) return graph;
    }
    return key == region_.key ? share(region_) : nullptr;
  }

  FunctionPtr function(const std::string& identity) const {
    for (const FunctionPtr& function : model_.state().host_functions) {
      if (function->identity == identity) return function;
    }
    fail(ErrorCode::NotFound, "the plan calls '{}', which the model lacks", identity);
  }

 private:
  const Model& model_;
  const Region& region_;
  ByDigest<ConstantPtr> constants_;
  std::vector<OperatorPtr> unhashed_;
  ByDigest<OperatorPtr> operators_;
};

struct WriteHooks {
  ModelParts parts;
  EncodedEntry& entry;
  std::unordered_set<Digest, DigestHash> written;
  std::vector<Digest> kept;

  void write(auto& writer, const ConstantPtr& constant) {
    writer(constant ? std::optional(constant->key()) : std::nullopt);
    if (!constant || !written.insert(constant->key()).second) return;
    std::optional<StoredWeight> stored;
    if (parts.constant(constant->key())) {
      kept.push_back(constant->key());
    } else {
      const Tensor tensor = constant->tensor();
      const size_t bytes = tensor.byte_size();
      const Digest digest = content_of(DType::U8, {tensor.data(), bytes}).digest;
      stored = {tensor.dtype(), tensor.shape(), aligned(entry.size), bytes, digest};
      entry.weights.emplace_back(stored->offset, tensor);
      entry.size = stored->offset + bytes;
    }
    writer(stored);
  }

  void write(auto& writer, const OperatorPtr& op) {
    const auto digest = ModelParts::holds_code(*op) ? std::optional(digest_of(op)) : std::nullopt;
    writer(digest);
    if (digest) {
      parts.op(*digest);  // Throws now if a reader would not find the operator.
    } else {
      writer(*op);
    }
  }

  static void write(auto& writer, const FunctionPtr& function) { writer(function ? function->identity : ""); }
  // An operator that has a definition is stored as a digest, so this field is always null.
  static void write(auto&, const std::shared_ptr<const frontend::OperatorDefinition>&) {}

  void write(auto& writer, const SharedGraph& graph) const {
    writer(graph ? std::optional(graph->key) : std::nullopt);
    if (graph) writer(parts.shared_graph(graph->key) ? nullptr : graph->body);
  }
};

struct ReadHooks {
  ModelParts parts;
  ConstantStore& store;
  const EntrySource& source;
  uint64_t weights_offset;
  std::span<const Engine> engines;
  ByDigest<ConstantPtr> known;

  void read(auto& reader, ConstantPtr& constant) {
    const auto key = reader.template get<std::optional<Digest>>();
    if (!key) return;
    ConstantPtr& slot = known[*key];
    if (!slot) {
      const auto stored = reader.template get<std::optional<StoredWeight>>();
      const ConstantPtr found = stored ? load(*key, *stored) : parts.constant(*key);
      if (!found) fail(ErrorCode::NotFound, "the plan has a weight that the model lacks");
      slot = store.intern(found);
    }
    constant = slot;
  }

  ConstantPtr load(Digest key, const StoredWeight& stored) const {
    const uint64_t available = source.size - weights_offset;
    if (stored.offset > available || stored.bytes > available - stored.offset) fail_damaged();
    const Tensor memory(DType::U8, {static_cast<int64_t>(stored.bytes)});
    const auto read = [&](size_t first, std::span<std::byte> to) {
      source.read(weights_offset + stored.offset + first, to);
    };
    const Content content = read_content(DType::U8, stored.bytes, read, memory.data(), hal::cpu::LentWorkers::spread);
    if (content.digest != stored.digest) fail_damaged();
    const Tensor tensor(stored.dtype, stored.shape, memory.storage());
    return std::make_shared<Constant>(key, stored.dtype, stored.shape, nullptr, tensor);
  }

  void read(auto& reader, OperatorPtr& op) {
    const auto digest = reader.template get<std::optional<Digest>>();
    op = digest ? parts.op(*digest)
                : std::make_shared<frontend::SourceOperator>(reader.template get<frontend::SourceOperator>());
  }

  void read(auto& reader, FunctionPtr& function) const {
    const auto identity = reader.template get<std::string>();
    if (identity.empty()) return;
    function = find_engine_kernel(engines, identity);
    if (!function) function = parts.function(identity);
  }
  static void read(auto&, std::shared_ptr<const frontend::OperatorDefinition>&) {}

  void read(auto& reader, SharedGraph& graph) const {
    const auto key = reader.template get<std::optional<Digest>>();
    if (!key) return;
    const auto stored = reader.template get<std::shared_ptr<const frontend::SourceGraph>>();
    graph = stored ? share({stored, *key}) : parts.shared_graph(*key);
    if (!graph) fail(ErrorCode::NotFound, "the plan goes on in a graph that its region lacks");
  }
};

}  // namespace

EncodedEntry encode_entry(Digest key, const CompiledSlice& slice, const Region& region, const Model& model) {
  EncodedEntry entry;
  reflect::Writer<WriteHooks> writer{{ModelParts(model, region), entry}};
  writer(slice.signature);
  entry.signature = digest_text(writer.bytes);
  writer(slice.plan);
  writer(slice.routing);
  writer(slice.report);
  writer(slice.independent_rows);
  writer(slice.length_mask);
  writer(slice.boundary);
  for (const Digest& kept : writer.hooks.kept) writer(kept);
  const Header header{key, writer.bytes.size(), digest_text(writer.bytes), writer.hooks.kept.size()};
  entry.head = std::string(reinterpret_cast<const char*>(&header), sizeof header) + writer.bytes;
  entry.head.resize(aligned(entry.head.size()));
  entry.size += entry.head.size();
  return entry;
}

std::shared_ptr<const CompiledSlice> decode_entry(const EntrySource& source, Digest key, std::span<const Value> inputs,
                                                  const Region& region, const Model& model, ConstantStore& constants,
                                                  std::span<const Engine> engines) {
  Header header;
  if (source.size < sizeof header) fail_damaged();
  source.read(0, std::as_writable_bytes(std::span(&header, 1)));
  const uint64_t weights_offset = aligned(sizeof header + std::min(header.slice_bytes, source.size));
  if (header.key != key || weights_offset > source.size) fail_damaged();
  std::string bytes(header.slice_bytes, '\0');
  source.read(sizeof header, std::as_writable_bytes(std::span(bytes)));
  if (digest_text(bytes) != header.slice_digest) fail_damaged();

  reflect::Reader<ReadHooks> reader{{ModelParts(model, region), constants, source, weights_offset, engines}, bytes};
  auto slice = std::make_shared<CompiledSlice>();
  reader(slice->signature);
  if (std::vector<int64_t> symbols; !slice->signature.match(inputs, symbols)) return nullptr;
  if (header.kept > bytes.size() / sizeof(Digest)) fail_damaged();
  std::vector<Digest> kept(header.kept);
  std::ranges::copy(std::as_bytes(std::span(bytes)).last(kept.size() * sizeof(Digest)),
                    std::as_writable_bytes(std::span(kept)).begin());
  reader.hooks.parts.release_except({kept.begin(), kept.end()});
  reader(slice->plan);
  reader(slice->routing);
  reader(slice->report);
  reader(slice->independent_rows);
  reader(slice->length_mask);
  reader(slice->boundary);
  if (reader.rest.size() != kept.size() * sizeof(Digest)) fail_damaged();
  return slice;
}

}  // namespace jumar::actors
