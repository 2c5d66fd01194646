#include "inputs.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>

#include <fmt/ranges.h>
#include <jumar/numpy.hpp>

#include "console.hpp"
#include "data_set.hpp"
#include "describe.hpp"
#include "random_tensor.hpp"
#include "settings.hpp"

namespace jumar::cli {
namespace {

int64_t parse_size(std::string_view text, const std::string& flag) {
  int64_t size = -1;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || rest != text.data() + text.size() || size < 0) {
    throw UsageError(fmt::format("{}: '{}' is not a size", flag, text));
  }
  return size;
}

class InputGatherer {
 public:
  explicit InputGatherer(const GraphHandle& graph) : declared_(request_inputs(graph)) {}

  void add(const std::string& name, Value value) {
    learn_symbols(find(name), value.tensor.shape());
    values_[name] = std::move(value);
  }

  void read(const std::string& flag) {
    if (flag.ends_with(".npz") && (std::filesystem::exists(flag) || flag.find('=') == std::string::npos)) {
      for (auto& [name, tensor] : read_npz(flag)) add(name, std::move(tensor));
      return;
    }
    const auto [name, file] = split_assignment(flag, "NAME=FILE or an .npz file");
    const ValueKind kind = find(name).kind;
    add(name, file.ends_with(".pb") ? read_onnx_value(file, kind).value : read_one_array(name, file));
  }

  void set_shape(const std::string& flag) {
    const auto [name, text] = split_assignment(flag, "NAME=1x3x224x224");
    Dims shape;
    for (const auto part : std::views::split(text, 'x')) shape.push_back(parse_size({part.begin(), part.end()}, flag));
    learn_symbols(find(name), shape);
    shapes_[name] = shape;
  }

  void set_symbol(const std::string& flag, const std::vector<std::string>& known) {
    const auto [symbol, text] = split_assignment(flag, "SYMBOL=128");
    const int64_t size = parse_size(text, flag);
    if (std::ranges::find(known, symbol) == known.end()) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("the model has no dimension '{}'; its symbolic dimensions are {}", symbol, known));
    }
    symbols_[symbol] = size;
  }

  Inputs finish(uint64_t seed) {
    std::mt19937_64 random(seed);
    Inputs inputs;
    std::vector<std::string> generated;
    for (const ValueInfo& info : declared_) {
      if (!values_.contains(info.name)) {
        if (info.has_default && !shapes_.contains(info.name)) continue;
        values_[info.name] = generate(info, random);
        generated.push_back(info.name + " " + describe_type(values_[info.name]));
      }
      inputs.add(info.name, values_[info.name]);
    }
    if (!generated.empty()) note(fmt::format("generated from seed {}: {}", seed, fmt::join(generated, ", ")));
    return inputs;
  }

 private:
  static Value read_one_array(const std::string& name, const std::string& file) {
    if (!file.ends_with(".npz")) return read_npy(file);
    const auto arrays = read_npz(file);
    for (const auto& [stored_name, tensor] : arrays) {
      if (stored_name == name || arrays.size() == 1) return tensor;
    }
    throw Error(ErrorCode::NotFound,
                fmt::format("{} has no array '{}'; it has {}", file, name, std::views::keys(arrays)));
  }

  const ValueInfo& find(const std::string& name) const {
    const auto found = std::ranges::find(declared_, name, &ValueInfo::name);
    if (found != declared_.end()) return *found;
    std::vector<std::string> known;
    for (const ValueInfo& info : declared_) {
      if (!info.has_default) known.push_back(info.name + " " + info.describe());
    }
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("the model has no input '{}'; it takes {}", name, fmt::join(known, ", ")));
  }

  void learn_symbols(const ValueInfo& info, const Dims& shape) {
    if (!info.shape || info.shape->size() != shape.size()) return;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string& symbol = (*info.shape)[axis].symbol;
      if (!symbol.empty()) symbols_.emplace(symbol, shape[axis]);
    }
  }

  Dims shape_of(const ValueInfo& info) const {
    if (const auto given = shapes_.find(info.name); given != shapes_.end()) return given->second;
    if (!info.shape) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("input '{0}' has no declared shape; give -i {0}=FILE or --shape {0}=2x3", info.name));
    }
    Dims shape;
    for (const Dimension& dimension : *info.shape) {
      const auto known = symbols_.find(dimension.symbol);
      const int64_t chosen = known != symbols_.end() ? known->second : 1;
      shape.push_back(dimension.size >= 0 ? dimension.size : chosen);
    }
    return shape;
  }

  Value generate(const ValueInfo& info, std::mt19937_64& random) const {
    if (info.kind == ValueKind::Optional) return {ValueKind::Optional, {}};
    if (info.kind != ValueKind::Tensor) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("input '{0}' is a {1}; give it with -i {0}=FILE.pb", info.name, info.describe()));
    }
    return random_tensor(info.dtype, shape_of(info), random);
  }

  std::vector<ValueInfo> declared_;
  std::map<std::string, Value> values_;
  std::map<std::string, Dims> shapes_;
  std::map<std::string, int64_t> symbols_;
};

}  // namespace

Inputs gather_inputs(const GraphHandle& graph, const Arguments& arguments) {
  const InputFlags& flags = arguments.inputs;
  InputGatherer gatherer(graph);
  for (const std::string& flag : flags.dims) gatherer.set_symbol(flag, graph.model().symbols());
  if (!flags.data_sets.empty()) {
    const Inputs read = read_inputs(flags.data_sets.front(), graph);
    for (size_t i = 0; i < read.names.size(); ++i) gatherer.add(read.names[i], read.values[i]);
  }
  for (const std::string& flag : flags.files) gatherer.read(flag);
  for (const std::string& flag : flags.shapes) gatherer.set_shape(flag);
  return gatherer.finish(arguments.session.seed.value_or(0));
}

}  // namespace jumar::cli
