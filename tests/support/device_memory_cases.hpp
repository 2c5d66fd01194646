#pragma once

#include <cmath>

#include "tests/actors/session/fixtures.hpp"

// What variables and device tensors must do on every device. Each back end's tests call these with their session.

namespace jumar::testing {

/// Attention of one token over a cache of [batch, 2 heads, length, 8]. An index past the batch fails it at its very
/// end.
inline Model decoder() {
  return model_of(R"(
      g (float[B, 2, S, 8] x, int64[1] index, float[B, 2, P, 8] past) => (float[B, 2, S, 8] y, float[B, 2, T, 8] present) {
        key = Tanh(x)
        [append] present = Concat<axis = 2>(past, key)
        keys = Transpose<perm = [0, 1, 3, 2]>(present)
        scores = MatMul(x, keys)
        weights = Softmax(scores)
        mixed = MatMul(weights, present)
        picked = Gather(mixed, index)
        y = Add(mixed, picked)
      })");
}

inline bool is_close(const Value& a, const Value& b) {
  return a.tensor.shape() == b.tensor.shape() &&
         std::ranges::equal(floats_in(a), floats_in(b), [](float x, float y) { return std::abs(x - y) < 1e-4F; });
}

inline Tensor index_of(int64_t index) { return Tensor::of<int64_t>({1}, {index}); }
inline bool has_own_memory(const Session& session) { return session.devices()[0].name != "sim"; }

/// A cache in a variable, beside the same cache passed by hand.
struct Decoding {
  Decoding(Session& session, const Tensor& first, int64_t capacity)
      : session(session),
        by_hand(session.add("by hand", decoder())),
        kept(session.add("kept", decoder(), GraphOptions{.variables = {{"kv", "past", "present", capacity}}})),
        past(first) {
    session.set_variable("kv", first);
  }

  void step(int64_t tokens = 1) {
    const Tensor x = wavy({past.tensor.shape()[0], 2, tokens, 8}, ++steps);
    const Outputs expected = by_hand.run({x, index_of(0), past});
    past = expected[1];
    CHECK(is_close(kept.run({x, index_of(0)}).at(0), expected[0]));
  }

  Session& session;
  GraphHandle by_hand;
  GraphHandle kept;
  Value past;
  int steps = 0;
};

inline void check_state_stays_on_device(Session& session) {
  const Dims shape = {64, 1024};
  const uint64_t before = session.devices()[0].used_bytes;
  session.set_variable("sum", Tensor::zeros(DType::F32, shape));
  CHECK(session.devices()[0].used_bytes >= before + 64 * 1024 * sizeof(float));
  const Model model = model_of("g (float[1] x, float[64, 1024] a) => (float[64, 1024] b) { b = Add(a, x) }");
  const GraphHandle graph = session.add("g", model, GraphOptions{.variables = {{"sum", "a", "b"}}});
  graph.load();
  for (int i = 0; i < 5; ++i) CHECK(graph.run({row({2})}).empty());
  const GraphCounters counters = graph.counters();
  CHECK(counters.bytes_to_device == (has_own_memory(session) ? 5 * sizeof(float) : 0));
  CHECK(counters.bytes_to_host == 0);
  CHECK(counters.moved_bytes == 0);
  CHECK(counters.compiles == 1);
  session.trim();
  CHECK(session.devices()[0].used_bytes >= before + 64 * 1024 * sizeof(float));
  CHECK(session.variable("sum").tensor == Tensor::of(shape, Floats(element_count(shape), 10)));
}

inline void check_cache_grows_in_place(Session& session) {
  Decoding decoding(session, Tensor::zeros(DType::F32, {3, 2, 0, 8}), 12);
  decoding.step(4);
  for (int token = 4; token < 12; ++token) decoding.step();
  const GraphCounters counters = decoding.kept.counters();
  constexpr uint64_t kRow = sizeof(float) * 3 * 2 * 8;
  CHECK(counters.moved_bytes == 0);
  CHECK(counters.bytes_to_host == (has_own_memory(session) ? 12 * kRow : 0));
  CHECK(counters.bytes_to_device == (has_own_memory(session) ? 12 * kRow + 9 * sizeof(int64_t) : 0));
  for (const VariantSummary& variant : decoding.kept.summary().variants)
    CHECK(variant.aliases == std::vector{std::pair(2, 1)});
  CHECK(is_close(session.variable("kv"), decoding.past));

  // Past its capacity it moves once, and on the device.
  for (int token = 12; token < 24; ++token) decoding.step();
  CHECK(decoding.kept.counters().moved_bytes == 12 * kRow);
  CHECK(decoding.kept.counters().bytes_to_host == 2 * counters.bytes_to_host);
  CHECK(is_close(session.variable("kv"), decoding.past));
}

inline void check_failure_keeps_cache(Session& session) {
  Decoding decoding(session, wavy({2, 2, 3, 8}, 0), 0);
  for (int round = 0; round < 3; ++round) {
    decoding.step();
    const Tensor before = session.variable("kv").tensor;
    CHECK(code_of([&] { decoding.kept.run({wavy({2, 2, 1, 8}, 50), index_of(2)}); }) == "invalid_argument");
    CHECK(code_of([&] { decoding.kept.run({}); }) == "invalid_argument");
    CHECK(session.variable("kv").tensor == before);
  }
  // What the host set was dense, and no request took it through the host to reorder it.
  CHECK(decoding.kept.counters().bytes_to_host <= sizeof(float) * 6 * 2 * 2 * 8);

  const Model reader = model_of("g (float[B, 2, P, 8] a) => (float[B, 2, P, 8] b) { b = Neg(a) }");
  const GraphHandle negated = session.add("reader", reader, GraphOptions{.variables = {{"kv", "a"}}});
  negated.compile();
  CHECK(is_close(negated.run({})[0], session.add("plain", reader).run({decoding.past})[0]));
  CHECK(negated.counters().moved_bytes == 0);
  session.set_variable("kv", decoding.past);
  CHECK(negated.needs_rebuild());
}

inline void check_variable_decides_shape(Session& session) {
  const Model model = model_of(R"(g (float[N] x, int64[1] n) => (float[M] y, int64[1] next)
      <int64[1] zero = {0}, int64[1] one = {1}> {
        y = Slice(x, zero, n)
        next = Add(n, one) })");
  session.set_variable("n", index_of(1));
  const GraphHandle graph = session.add("g", model, GraphOptions{.variables = {{"n", "n", "next"}}});
  CHECK(first(graph.run({row({5, 6, 7})})) == Floats{5});
  CHECK(first(graph.run({row({5, 6, 7})})) == Floats{5, 6});
  CHECK(session.variable("n").tensor == index_of(3));
}

inline void check_default_moves_once(Session& session) {
  const Model model = model_of("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {3, 4}> { y = Mul(x, w) }");
  const GraphHandle graph = session.add("g", model, GraphOptions{.variables = {{"w", "w"}}});
  for (int i = 0; i < 3; ++i) CHECK(first(graph.run({row({1, 2})})) == Floats{3, 8});
  CHECK(graph.counters().moved_bytes == (has_own_memory(session) ? 2 * sizeof(float) : 0));
  CHECK(floats_in(session.variable("w")) == Floats{3, 4});
}

inline void check_device_tensors(Session& session) {
  const GraphHandle twice = session.add("twice", model_named("double"));
  const Tensor x = session.allocate_on_device(DType::F32, {3});
  const Tensor middle = session.allocate_on_device(DType::F32, {3});
  const Tensor last = session.allocate_on_device(DType::F32, {3});
  const Tensor wrapped = session.wrap_device_memory(DType::F32, {3}, address_of(last));
  const Tensor got = row({0, 0, 0});
  const HostStream stream = session.create_stream();
  twice.load(Inputs{x}, {middle});
  for (const float value : {1.F, 2.F, 3.F}) {
    copy_tensor(row({value, 0, -1}), x);
    twice.submit({x}, {.into = {middle}, .stream = stream});
    CHECK(address_of(twice.run({middle}, {.into = {wrapped}, .stream = stream})[0].tensor) == address_of(last));
    copy_tensor(last, got);
    CHECK(floats_in(got) == Floats{4 * value, 0, -4});
  }
  CHECK(twice.counters().bytes_to_device + twice.counters().bytes_to_host + twice.counters().moved_bytes == 0);
  session.replace("twice", model_named("relu"));
  twice.run({x}, {.into = {middle}});
  CHECK(twice.counters().compiles == 1);

  // Either end may be on the host, and a result whose shape depends on data is copied over.
  CHECK(first(twice.run({x})) == Floats{3, 0, 0});
  const GraphHandle find = session.add("find", model_of("g (float[N] x) => (int64[1, M] y) { y = NonZero(x) }"));
  const Tensor found = session.allocate_on_device(DType::I64, {1, 2});
  const Tensor indices(DType::I64, {1, 2});
  copy_tensor(find.run({x}, {.into = {found}})[0].tensor, indices);
  CHECK(indices == Tensor::of<int64_t>({1, 2}, {0, 2}));

  CHECK(contains(failure_of([&] { twice.run({last}, {.into = {wrapped}}); }), "overlaps"));
  CHECK(code_of([&] { copy_tensor(x, indices); }) == "invalid_argument");
  CHECK(code_of([&] { copy_tensor(Tensor(DType::F32, {3}, nullptr), x); }) == "invalid_argument");
  CHECK(code_of([&] { session.allocate_on_device(DType::String, {1}); }) == "invalid_argument");
  CHECK(code_of([&] { session.wrap_device_memory(DType::F32, {1}, nullptr); }) == "invalid_argument");
  CHECK((code_of([&] { x.values<float>(); }) == "invalid_argument") == has_own_memory(session));
}

/// The session has two devices with memory of their own.
inline void check_requests_follow_their_memory(Session& session) {
  const GraphHandle graph =
      session.add("g", model_named("accumulate"), GraphOptions{.variables = {{"sum", "before", "after"}}});
  const Tensor far = session.allocate_on_device(DType::F32, {1}, 1);
  copy_tensor(row({1}), far);
  session.set_variable("sum", far);
  CHECK(first(graph.run({row({2})})) == Floats{-12});
  CHECK(session.devices()[0].loaded_plans == 0);
  CHECK(graph.counters().moved_bytes == 0);
  CHECK(first(graph.run({row({3})}, {.device = 0})) == Floats{-123});
  CHECK(graph.counters().moved_bytes == sizeof(float));
  graph.run({row({4})}, {.into = {far}, .device = 0});
  const Tensor got = row({0});
  copy_tensor(far, got);
  CHECK(floats_in(got) == Floats{-1234});
}

inline const std::array kDeviceMemoryCases = {check_state_stays_on_device, check_cache_grows_in_place,
                                              check_failure_keeps_cache,   check_variable_decides_shape,
                                              check_default_moves_once,    check_device_tensors};

}  // namespace jumar::testing
