#include "messages/values/constant.hpp"

#include <catch2/catch_test_macros.hpp>

#include "messages/plan/archive.hpp"

using namespace jumar;

TEST_CASE("constants are keyed by type, shape and bytes") {
  auto key = [](Tensor tensor) { return Constant::of(std::move(tensor))->key(); };
  CHECK(key(Tensor::of<float>({2}, {1, 2})) == key(Tensor::of<float>({2}, {1, 2})));
  CHECK(key(Tensor::of<float>({2}, {1, 2})) != key(Tensor::of<float>({2}, {1, 3})));
  CHECK(key(Tensor::zeros(DType::F32, {2, 1})) != key(Tensor::zeros(DType::F32, {1, 2})));
  CHECK(key(Tensor::zeros(DType::F32, {2})) != key(Tensor::zeros(DType::I32, {2})));
}

TEST_CASE("a derived constant is computed again only when nobody holds its bytes") {
  int computed = 0;
  const ConstantPtr constant = Constant::derived({1}, DType::F32, {1}, [&] {
    ++computed;
    return Tensor::of<float>({1}, {5});
  });
  CHECK(computed == 0);
  Tensor held = constant->tensor();
  constant->release();
  CHECK(constant->tensor().data() == held.data());
  CHECK(computed == 1);
  constant->release();
  held = {};
  CHECK(constant->tensor().number_at(0) == 5);
  CHECK(computed == 2);
}

TEST_CASE("a store shares equal constants and keeps none alive") {
  ConstantStore store;
  ConstantPtr first = store.intern(Constant::of(Tensor::zeros(DType::F32, {4})));
  CHECK(store.intern(Constant::of(Tensor::zeros(DType::F32, {4}))) == first);
  const std::weak_ptr<const Constant> watcher = first;
  first.reset();
  CHECK(watcher.expired());
}

TEST_CASE("binding reaches every size of a descriptor") {
  const Size n = Size::symbol(0);
  const Kernel symbolic{Pad{{n - 1}}, {{DType::F32, {n}}, {DType::F32}}, {{DType::F32, {n * 2}}}};
  const Kernel fixed{Pad{{2}}, {{DType::F32, {3}}, {DType::F32}}, {{DType::F32, {6}}}};
  CHECK_FALSE(is_bound(symbolic.op));
  CHECK(digest_of(jumar::bind(symbolic, Dims{3})) == digest_of(fixed));
  CHECK(digest_of(jumar::bind(symbolic, Dims{4})) != digest_of(fixed));
}

TEST_CASE("bytes that are seized are out of every constant's reach") {
  const ConstantPtr source = Constant::derived({1}, DType::F32, {2}, [] { return Tensor::of<float>({2}, {5, 6}); });
  const ConstantPtr reshaped = Constant::derived({2}, DType::F32, {1, 2}, [=] { return source->take(); });
  {
    const Tensor held = reshaped->take();
    CHECK_FALSE(source->seize().second);
  }
  CHECK_FALSE(reshaped->seize().second);

  source->tensor();
  reshaped->take();
  const auto [bytes, alone] = source->seize();
  CHECK(alone);
  CHECK(reshaped->tensor().data() != bytes.data());
  CHECK(source->tensor().data() != bytes.data());
  CHECK_FALSE(Constant::of(Tensor::of<float>({1}, {5}))->seize().second);
}
