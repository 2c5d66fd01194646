#include "runtime/onnx/ops/packed_tables.hpp"

#include "runtime/onnx/ops/idioms.hpp"

namespace jumar::frontend {

DType packed_type(int64_t bits) {
  refuse_if(bits != 2 && bits != 4 && bits != 8, "a width other than 2, 4 or 8 bits");
  if (bits == 2) return DType::U2;
  return bits == 4 ? DType::U4 : DType::U8;
}

ConstantPtr table_of(Context& node, Var x, const Size& elements, std::string_view what) {
  if (!x) return nullptr;
  require(node.symbols().equal(x.type().elements(), elements), "{} must have {} elements, not {}", what,
          node.symbols().hint(elements), node.symbols().hint(x.type().elements()));
  return x.constant() ? x.constant() : Constant::of(node.contents(x).clone());
}

Digest recipe_key(std::string_view recipe, const Dims& settings, std::initializer_list<ConstantPtr> sources) {
  Digest key = combine(digest_text(recipe), digest_bytes(std::as_bytes(std::span(settings))));
  for (const ConstantPtr& source : sources) key = combine(key, source ? source->key() : Digest());
  return key;
}

}  // namespace jumar::frontend
