#include <fmt/format.h>
#include <re2/re2.h>

#include <charconv>
#include <cmath>
#include <unordered_set>

#include "hal/cpu/host/host.hpp"
#include "messages/base/utf8.hpp"
#include "messages/values/numeric.hpp"

namespace jumar::hal::cpu {
namespace {

bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

/// The shortest text that reads back as the same value.
std::string format_element(const Tensor& x, int64_t index) {
  if (x.dtype() == DType::U64) return fmt::to_string(static_cast<uint64_t>(x.integer_at(index)));
  if (!is_float(x.dtype())) return fmt::to_string(x.integer_at(index));
  const double value = x.number_at(index);
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "INF" : "-INF";
  return x.dtype() == DType::F64 ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value));
}

template <class T>
bool parse(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

void parse_element(std::string_view given, const Tensor& to, int64_t index) {
  std::string_view text = trimmed(given);
  if (text.starts_with('+')) text.remove_prefix(1);
  if (!is_float(to.dtype())) {
    // A double would lose the low digits of a large integer.
    if (int64_t value = 0; parse(text, value)) {
      store_integer(to.dtype(), to.data(), index, value);
      return;
    }
    if (uint64_t value = 0; parse(text, value)) {
      store_integer(to.dtype(), to.data(), index, value);
      return;
    }
  }
  double value = 0;
  if (!parse(text, value)) {
    // The wider type turns an exponent that is out of range into infinity or zero.
    long double wide = 0;
    if (!parse(text, wide)) fail(ErrorCode::InvalidArgument, "{:?} is not a number", given.substr(0, 64));
    value = static_cast<double>(wide);
  }
  store_number(to.dtype(), to.data(), index, value);
}

void cast_string(const Operands& io) { io.set_output(0, cast_any(io.input(0), io.output_type(0).dtype)); }

/// (strings..., indices) -> the strings at those indices, which count through all the inputs in turn.
void take_strings(const Operands& io) {
  const Tensor indices = io.input(io.input_count() - 1);
  std::vector<Tensor> sources;
  Dims starts = {0};
  for (size_t i = 0; i + 1 < io.input_count(); ++i) {
    sources.push_back(io.input(i));
    starts.push_back(starts.back() + sources.back().size());
  }
  const int64_t total = starts.back();
  TensorWriter writer(DType::String, indices.shape());
  for (int64_t index : indices.values<int64_t>()) {
    if (index < -total || index >= total) {
      fail(ErrorCode::InvalidArgument, "index {} is out of range for {} strings", index, total);
    }
    if (index < 0) index += total;
    const auto source = std::ranges::upper_bound(starts, index) - starts.begin() - 1;
    writer.append(sources[source], index - starts[source], 1);
  }
  io.set_output(0, writer.finish());
}

void equal_strings(const Operands& io) {
  const Tensor a = io.input(0);
  const Tensor b = io.input(1);
  bool* equal = data_of<bool>(io.output(0));
  for (int64_t i = 0; i < a.size(); ++i) equal[i] = a.string_at(i) == b.string_at(i);
}

void concat_strings(const Operands& io) {
  const Tensor a = io.input(0);
  const Tensor b = io.input(1);
  TextWriter joined;
  for (int64_t i = 0; i < a.size(); ++i) {
    io.poll();
    joined.append(a.string_at(i));
    joined.extend(b.string_at(i));
  }
  io.set_output(0, joined.finish(a.shape()));
}

/// Appends the parts of `text`, and returns how many. An empty delimiter stands for runs of whitespace, which no part
/// begins or ends with. A negative limit stands for none.
int64_t split_text(std::string_view text, std::string_view delimiter, int64_t limit, TextWriter& parts) {
  // As a lambda, the test is inlined into the searches.
  const auto separates = [](char character) { return is_space(character); };
  if (delimiter.empty()) text = trimmed(text);
  for (int64_t count = 0;; ++count) {
    if (delimiter.empty()) {
      text.remove_prefix(std::ranges::find_if_not(text, separates) - text.begin());
      if (text.empty()) return count;
    }
    size_t end = delimiter.empty() ? std::ranges::find_if(text, separates) - text.begin() : text.find(delimiter);
    if (count == limit) end = std::string_view::npos;
    parts.append(text.substr(0, end));
    if (end == std::string_view::npos) return count + 1;
    text.remove_prefix(end + delimiter.size());
  }
}

void split_strings(const Operands& io) {
  const Tensor x = io.input(0);
  const std::span counts = io.output(1).values<int64_t>();
  const auto& delimiter = io.attribute<std::string>("delimiter");
  const int64_t limit = io.integer("maxsplit");
  TextWriter parts;
  parts.reserve_text(x.byte_size());
  for (int64_t i = 0; i < x.size(); ++i) {
    io.poll();
    counts[i] = split_text(x.string_at(i), delimiter, limit, parts);
  }
  Dims shape = x.shape();
  shape.push_back(counts.empty() ? 0 : std::ranges::max(counts));
  byte_count(DType::I64, element_count(shape));  // throws past the limit on a tensor
  parts.pad_rows(counts, shape.back());
  io.set_output(0, parts.finish(shape));
}

std::string change_case(std::string_view text, utf8proc_int32_t (*change)(utf8proc_int32_t)) {
  // ASCII needs no decoding, and stays ASCII in either case.
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) {
    std::string changed(text);
    for (char& character : changed) character = static_cast<char>(change(character));
    return changed;
  }
  std::vector<int32_t> code_points = to_code_points(text);
  std::ranges::transform(code_points, code_points.begin(), change);
  return to_utf8(code_points);
}

KernelBody normalize_strings(const Kernel& kernel) {
  const bool exact = attribute_of<int64_t>(kernel, "is_case_sensitive");
  auto folded = [exact](std::string_view text) {
    return exact ? std::string(text) : change_case(text, utf8proc_tolower);
  };
  std::unordered_set<std::string> stopwords;
  for (const auto& word : attribute_of<std::vector<std::string>>(kernel, "stopwords")) stopwords.insert(folded(word));
  return [folded, stopwords = std::move(stopwords)](const Operands& io) {
    const Tensor x = io.input(0);
    const auto& action = io.attribute<std::string>("case_change_action");
    TextWriter words;
    for (int64_t i = 0; i < x.size(); ++i) {
      io.poll();
      const std::string_view word = x.string_at(i);
      if (!stopwords.empty() && stopwords.contains(folded(word))) continue;
      if (action == "NONE") {
        words.append(word);
      } else {
        words.append(change_case(word, action == "LOWER" ? utf8proc_tolower : utf8proc_toupper));
      }
    }
    if (words.count() == 0) words.append("");  // as ONNX prescribes
    Dims shape = x.shape();
    shape.back() = words.count();
    io.set_output(0, words.finish(shape));
  };
}

KernelBody match_regex(const Kernel& kernel) {
  auto regex = std::make_shared<const RE2>(attribute_of<std::string>(kernel, "pattern"), RE2::Quiet);
  if (!regex->ok()) fail(ErrorCode::InvalidModel, "the pattern is not in RE2's syntax: {}", regex->error());
  return [regex](const Operands& io) {
    const Tensor x = io.input(0);
    bool* matches = data_of<bool>(io.output(0));
    for (int64_t i = 0; i < x.size(); ++i) {
      io.poll();
      matches[i] = RE2::FullMatch(x.string_at(i), *regex);
    }
  };
}

}  // namespace

Tensor cast_any(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x.clone();
  if (dtype == DType::String) {
    TextWriter texts;
    for (int64_t i = 0; i < x.size(); ++i) texts.append(format_element(x, i));
    return texts.finish(x.shape());
  }
  if (x.dtype() != DType::String) return converted(x, dtype);
  Tensor numbers = Tensor::zeros(dtype, x.shape());
  for (int64_t i = 0; i < x.size(); ++i) parse_element(x.string_at(i), numbers, i);
  return numbers;
}

HostKernels string_kernels() {
  return {{"CastString", cast_string},
          {"TakeStrings", take_strings},
          {"EqualStrings", equal_strings},
          {"StringConcat", concat_strings},
          {"StringSplit", split_strings},
          {.name = "StringNormalizer", .prepare = normalize_strings},
          {.name = "RegexFullMatch", .prepare = match_regex}};
}

}  // namespace jumar::hal::cpu
