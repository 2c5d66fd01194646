// Tensors of strings. As in ONNX Runtime, the strings that are read out have no terminating zero.

#include <algorithm>

#include "values.hpp"

namespace jumar::c_api {
namespace {

std::string& element(const OrtValue& value, size_t index) {
  require(index < value.texts().size(), "the index is outside the tensor");
  return value.texts()[index];
}

size_t total_length(const OrtValue& value) {
  size_t length = 0;
  for (const std::string& text : value.texts()) length += text.size();
  return length;
}

void check_room(const void* buffer, size_t room, size_t needed) {
  require(room >= needed && (buffer != nullptr || needed == 0), "the buffer is too small for the text");
}

}  // namespace

void define_strings(OrtApi& api) {
  define(api.FillStringTensor, [](OrtValue& value, const char* const* texts, size_t count) {
    require(count == value.texts().size(), "give one string for each element of the tensor");
    for (size_t i = 0; i < count; ++i) element(value, i) = text_at(texts, i);
  });
  define(api.FillStringTensorElement,
         [](OrtValue& value, std::string_view text, size_t index) { element(value, index) = text; });
  define(api.GetResizedStringTensorElementBuffer, [](OrtValue& value, size_t index, size_t length, char*& out) {
    element(value, index).resize(length);
    out = element(value, index).data();
  });

  define(api.GetStringTensorDataLength, [](const OrtValue& value, size_t& out) { out = total_length(value); });
  define(api.GetStringTensorContent, [](const OrtValue& value, void* buffer, size_t room, size_t* offsets,
                                        size_t count) {
    require(count == value.texts().size() && (offsets != nullptr || count == 0), "give one offset for each element");
    check_room(buffer, room, total_length(value));
    size_t offset = 0;
    for (size_t i = 0; i < count; ++i) {
      offsets[i] = offset;
      std::ranges::copy(element(value, i), static_cast<char*>(buffer) + offset);
      offset += element(value, i).size();
    }
  });
  define(api.GetStringTensorElementLength,
         [](const OrtValue& value, size_t index, size_t& out) { out = element(value, index).size(); });
  define(api.GetStringTensorElement, [](const OrtValue& value, size_t room, size_t index, void* buffer) {
    check_room(buffer, room, element(value, index).size());
    std::ranges::copy(element(value, index), static_cast<char*>(buffer));
  });
}

}  // namespace jumar::c_api
