#include <fmt/format.h>
#include <re2/re2.h>
#include <utf8proc.h>

#include <charconv>
#include <cmath>
#include <unordered_set>

#include "hal/cpu/host/host.hpp"
#include "messages/numeric.hpp"

namespace jumar::hal::cpu {
namespace {

constexpr std::string_view kWhitespace = " \t\n\v\f\r";

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kWhitespace)));
  return text.substr(0, text.find_last_not_of(kWhitespace) + 1);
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
    if (int64_t value = 0; parse(text, value)) return store_integer(to.dtype(), to.data(), index, value);
    if (uint64_t value = 0; parse(text, value)) return store_integer(to.dtype(), to.data(), index, value);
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
  std::vector<std::string> joined(a.size());
  for (int64_t i = 0; i < a.size(); ++i) joined[i].append(a.string_at(i)).append(b.string_at(i));
  io.set_output(0, Tensor::of_strings(a.shape(), joined));
}

/// As Python's str.split: an empty delimiter stands for runs of whitespace, and a negative limit for none.
std::vector<std::string_view> split_text(std::string_view text, std::string_view delimiter, int64_t limit) {
  std::vector<std::string_view> parts;
  while (true) {
    if (delimiter.empty()) {
      text = trimmed(text);
      if (text.empty()) return parts;
    }
    const size_t end = std::ssize(parts) == limit ? text.npos
                       : delimiter.empty()        ? text.find_first_of(kWhitespace)
                                                  : text.find(delimiter);
    parts.push_back(text.substr(0, end));
    if (end == text.npos) return parts;
    text.remove_prefix(end + delimiter.size());
  }
}

void split_strings(const Operands& io) {
  const Tensor x = io.input(0);
  int64_t* counts = data_of<int64_t>(io.output(1));
  std::vector<std::vector<std::string_view>> rows;
  int64_t width = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    rows.push_back(split_text(x.string_at(i), io.attribute<std::string>("delimiter"), io.integer("maxsplit")));
    counts[i] = std::ssize(rows.back());
    width = std::max(width, counts[i]);
  }
  Dims shape = x.shape();
  shape.push_back(width);
  std::vector<std::string> padded(element_count(shape));
  for (int64_t i = 0; i < x.size(); ++i) std::ranges::copy(rows[i], padded.begin() + i * width);
  io.set_output(0, Tensor::of_strings(shape, padded));
}

std::string change_case(std::string_view text, utf8proc_int32_t (*change)(utf8proc_int32_t)) {
  std::string result;
  while (!text.empty()) {
    utf8proc_int32_t code_point = 0;
    const auto* start = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    const auto length = utf8proc_iterate(start, std::ssize(text), &code_point);
    if (length < 0) fail(ErrorCode::InvalidArgument, "a string is not valid UTF-8");
    text.remove_prefix(length);
    utf8proc_uint8_t encoded[4];
    result.append(encoded, encoded + utf8proc_encode_char(change(code_point), encoded));
  }
  return result;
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
    std::vector<std::string> words;
    for (int64_t i = 0; i < x.size(); ++i) {
      const std::string_view word = x.string_at(i);
      if (!stopwords.empty() && stopwords.contains(folded(word))) continue;
      words.push_back(action == "NONE" ? std::string(word)
                                       : change_case(word, action == "LOWER" ? utf8proc_tolower : utf8proc_toupper));
    }
    if (words.empty()) words.emplace_back();
    Dims shape = x.shape();
    shape.back() = std::ssize(words);
    io.set_output(0, Tensor::of_strings(shape, words));
  };
}

KernelBody match_regex(const Kernel& kernel) {
  auto regex = std::make_shared<const RE2>(attribute_of<std::string>(kernel, "pattern"), RE2::Quiet);
  if (!regex->ok()) fail(ErrorCode::InvalidModel, "the pattern is not in RE2's syntax: {}", regex->error());
  return [regex](const Operands& io) {
    const Tensor x = io.input(0);
    bool* matches = data_of<bool>(io.output(0));
    for (int64_t i = 0; i < x.size(); ++i) matches[i] = RE2::FullMatch(x.string_at(i), *regex);
  };
}

}  // namespace

Tensor cast_any(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x.clone();
  if (dtype == DType::String) {
    std::vector<std::string> texts;
    for (int64_t i = 0; i < x.size(); ++i) texts.push_back(format_element(x, i));
    return Tensor::of_strings(x.shape(), texts);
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
