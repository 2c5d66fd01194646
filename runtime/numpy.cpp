#include <fmt/format.h>
#include <zip.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <functional>

#include <jumar/numpy.hpp>

#include "messages/base/utf8.hpp"
#include "messages/values/bools.hpp"
#include "messages/values/fail.hpp"
#include "messages/values/numeric.hpp"

namespace jumar {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint32_t kMaxHeaderBytes = 1 << 20;
constexpr std::pair<std::string_view, DType> kTypeCodes[] = {
    {"b1", DType::Bool}, {"i1", DType::I8},  {"i2", DType::I16}, {"i4", DType::I32},  {"i8", DType::I64},
    {"u1", DType::U8},   {"u2", DType::U16}, {"u4", DType::U32}, {"u8", DType::U64},  {"f2", DType::F16},
    {"f4", DType::F32},  {"f8", DType::F64}, {"c8", DType::C64}, {"c16", DType::C128}};

/// The bytes of one array, in a file or in an archive.
struct Source {
  std::function<bool(void*, size_t)> fill;
  uint64_t remaining = 0;

  void expect(uint64_t bytes) const {
    if (bytes > remaining) {
      fail(ErrorCode::InvalidArgument, "it is truncated: {} more bytes are needed, and {} remain", bytes, remaining);
    }
  }
  void read(void* into, size_t bytes) {
    expect(bytes);
    if (bytes > 0 && !fill(into, bytes)) fail(ErrorCode::InvalidArgument, "it is damaged or cannot be read");
    remaining -= bytes;
  }
};

struct Header {
  DType dtype = DType::Undefined;
  char kind = 0;      // NumPy's letter
  int64_t width = 0;  // bytes per element
  bool big_endian = false;
  bool fortran_order = false;
  Dims shape;
};

/// What follows `key` in the header, which is a Python dictionary.
std::string_view value_of(std::string_view header, std::string_view key) {
  size_t at = header.find(key);
  if (at != header.npos) at = header.find(':', at);
  if (at != header.npos) at = header.find_first_not_of(' ', at + 1);
  if (at == header.npos) fail(ErrorCode::InvalidArgument, "its header has no '{}'", key);
  return header.substr(at);
}

int64_t take_size(std::string_view& text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || size < 0) fail(ErrorCode::InvalidArgument, "its header has a malformed size");
  text.remove_prefix(end - text.data());
  return size;
}

Dims parse_shape(std::string_view text) {
  const size_t end = text.find(')');
  if (text[0] != '(' || end == text.npos) fail(ErrorCode::InvalidArgument, "its header has a malformed shape");
  text = text.substr(1, end - 1);
  Dims shape;
  // Python 2 wrote sizes as in "(2L, 3L)".
  for (size_t at = 0; (at = text.find_first_not_of(", L")) != text.npos;) {
    text.remove_prefix(at);
    shape.push_back(take_size(text));
  }
  return shape;
}

void parse_type(std::string_view text, Header& header) {
  if (text[0] == '[') fail(ErrorCode::Unsupported, "it holds records; save each field as an array of its own");
  std::string_view code = text.substr(1, text.find(text[0], 1) - 1);
  header.big_endian = code.starts_with('>');
  code.remove_prefix(std::min(code.size(), code.find_first_not_of("<>|=")));
  if (code.starts_with('O')) fail(ErrorCode::Unsupported, "it holds pickled objects; save text with dtype=str");
  const bool is_text = code.starts_with('U') || code.starts_with('S');
  const auto* known = std::ranges::find(kTypeCodes, code, [](const auto& entry) { return entry.first; });
  if (!is_text && known == std::end(kTypeCodes)) {
    fail(ErrorCode::Unsupported, "its element type {:?} has no match in ONNX", code.substr(0, 16));
  }
  header.dtype = is_text ? DType::String : known->second;
  header.kind = code[0];
  code.remove_prefix(1);
  header.width = element_count(Dims{take_size(code), header.kind == 'U' ? 4 : 1});
  if (header.width == 0) fail(ErrorCode::InvalidArgument, "its elements have no width");
}

Header read_header(Source& source) {
  char start[8] = {};
  source.read(start, std::min<uint64_t>(sizeof start, source.remaining));
  if (std::string_view(start, kMagic.size()) != kMagic) fail(ErrorCode::InvalidArgument, "it is not a NumPy array");
  const int version = static_cast<uint8_t>(start[6]);
  if (version < 1 || version > 3) fail(ErrorCode::Unsupported, "its format version {} is unknown", version);
  uint32_t length = 0;
  source.read(&length, version == 1 ? 2 : 4);
  if (length > kMaxHeaderBytes) fail(ErrorCode::LimitExceeded, "its header is over {} bytes", kMaxHeaderBytes);
  std::string text(length, ' ');
  source.read(text.data(), length);

  Header header;
  parse_type(value_of(text, "descr"), header);
  header.fortran_order = value_of(text, "fortran_order").starts_with("True");
  header.shape = parse_shape(value_of(text, "shape"));
  return header;
}

void swap_byte_order(const Tensor& bytes, const Header& header) {
  const int64_t word = header.kind == 'S'   ? 1
                       : header.kind == 'U' ? 4
                       : header.kind == 'c' ? header.width / 2
                                            : header.width;
  for (int64_t at = 0; at < bytes.size(); at += word) std::reverse(bytes.data() + at, bytes.data() + at + word);
}

Tensor to_row_major(const Tensor& bytes, const Header& header) {
  const int rank = static_cast<int>(header.shape.size());
  Dims strides(rank, header.width);
  for (int axis = 1; axis < rank; ++axis) strides[axis] = strides[axis - 1] * header.shape[axis - 1];
  Tensor result(DType::U8, bytes.shape());
  Dims index(rank, 0);
  for (int64_t to = 0, from = 0; to < bytes.size(); to += header.width) {
    std::memcpy(result.data() + to, bytes.data() + from, header.width);
    for (int axis = rank - 1; axis >= 0; --axis) {
      from += strides[axis];
      if (++index[axis] < header.shape[axis]) break;
      from -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return result;
}

Tensor decode_strings(const Tensor& bytes, const Header& header) {
  std::vector<std::string> strings(element_count(header.shape));
  const std::byte* element = bytes.data();
  for (std::string& text : strings) {
    if (header.kind == 'U') {
      text = to_utf8({reinterpret_cast<const int32_t*>(element), static_cast<size_t>(header.width / 4)});
    } else {
      text.assign(reinterpret_cast<const char*>(element), header.width);
    }
    text.erase(text.find_last_not_of('\0') + 1);
    element += header.width;
  }
  return Tensor::of_strings(header.shape, strings);
}

Tensor read_array(Source source, const std::string& name) try {
  const Header header = read_header(source);
  const int64_t byte_size = element_count(Dims{element_count(header.shape), header.width});
  source.expect(byte_size);
  Tensor bytes(DType::U8, {byte_size});
  source.read(bytes.data(), byte_size);
  if (header.big_endian) swap_byte_order(bytes, header);
  if (header.fortran_order && byte_size > 0) bytes = to_row_major(bytes, header);
  if (header.dtype == DType::String) return decode_strings(bytes, header);
  return with_clean_bools({header.dtype, header.shape, bytes.storage()});
} catch (const Error& error) {
  throw error.within(name);
}

/// NumPy's name for the element type, and a tensor that holds the elements in that type.
std::pair<std::string, Tensor> encode(const Tensor& tensor) {
  if (tensor.dtype() == DType::String) {
    int64_t longest = 1;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      longest = std::max<int64_t>(longest, std::ssize(to_code_points(tensor.string_at(i))));
    }
    Tensor padded = Tensor::zeros(DType::I32, {tensor.size(), longest});
    for (int64_t i = 0; i < tensor.size(); ++i) {
      std::ranges::copy(to_code_points(tensor.string_at(i)), padded.values<int32_t>().data() + i * longest);
    }
    return {fmt::format("<U{}", longest), padded};
  }
  for (const auto& [code, dtype] : kTypeCodes) {
    if (dtype == tensor.dtype()) return {fmt::format("{}{}", bits_of(dtype) == 8 ? '|' : '<', code), tensor};
  }
  const DType wider = is_float(tensor.dtype()) ? DType::F32 : is_signed(tensor.dtype()) ? DType::I8 : DType::U8;
  const Tensor widened(wider, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) store_number(wider, widened.data(), i, tensor.number_at(i));
  return encode(widened);
}

uint64_t size_of_file(const std::filesystem::path& path) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) fail(ErrorCode::NotFound, "cannot read {}: {}", path.string(), error.message());
  return size;
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  const uint64_t size = size_of_file(path);
  std::ifstream file(path, std::ios::binary);
  auto fill = [&](void* into, size_t bytes) { return file.read(static_cast<char*>(into), bytes).good(); };
  return read_array({fill, size}, path.string());
}

std::vector<std::pair<std::string, Tensor>> read_npz(const std::filesystem::path& path) {
  const bool empty = size_of_file(path) == 0;
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (empty || !archive) fail(ErrorCode::InvalidArgument, "{} is truncated or not an .npz archive", path.string());
  std::vector<std::pair<std::string, Tensor>> arrays;
  for (int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t entry;
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive.get(), i, 0), zip_fclose);
    if (!file || zip_stat_index(archive.get(), i, 0, &entry) != 0) {
      fail(ErrorCode::InvalidArgument, "{}: {}", path.string(), zip_strerror(archive.get()));
    }
    std::string name = entry.name;
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    const std::string context = fmt::format("{}, array {:?}", path.string(), name);
    auto fill = [&](void* into, size_t bytes) { return zip_fread(file.get(), into, bytes) == bytes; };
    arrays.emplace_back(name, read_array({fill, entry.size}, context));
    // libzip compares the checksum only when a read meets the end.
    char extra = 0;
    if (zip_fread(file.get(), &extra, 1) != 0) fail(ErrorCode::InvalidArgument, "{}: it is damaged", context);
  }
  return arrays;
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const auto [code, elements] = encode(tensor);
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': (", code);
  for (const int64_t size : tensor.shape()) header += fmt::format("{}, ", size);
  header += "), }";
  constexpr size_t kPreamble = kMagic.size() + 4;
  header.append(63 - (kPreamble + header.size()) % 64, ' ').push_back('\n');

  std::ofstream file(path, std::ios::binary);
  file << kMagic << '\1' << '\0' << static_cast<char>(header.size()) << static_cast<char>(header.size() >> 8) << header;
  file.write(reinterpret_cast<const char*>(elements.data()), static_cast<std::streamsize>(elements.byte_size()));
  file.close();
  if (!file) fail(ErrorCode::InvalidArgument, "cannot write {}: {}", path.string(), std::strerror(errno));
}

}  // namespace jumar
