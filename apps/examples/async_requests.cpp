// Asynchronous requests: futures, callbacks, cancellation and deadlines.

#include <future>
#include <iostream>

#include <jumar/session.hpp>

using namespace std::chrono_literals;

// Adds one to x, `steps` times.
constexpr auto kCounter = R"(
  <ir_version: 10, opset_import: ["": 21]>
  counter (int64 steps, float[N] x) => (float[N] y) <float one = {1}> {
    y = Loop(steps, "", x) <body = step (int64 i, bool go, float[N] before) => (bool again, float[N] after) {
      again = Identity(go)
      after = Add(before, one)
    }>
  })";

jumar::Inputs count_to(int64_t steps) {
  return {{"steps", jumar::Tensor::of<int64_t>({}, {steps})}, {"x", jumar::Tensor::zeros(jumar::DType::F32, {4})}};
}

void report(const char* what, const jumar::Request& request) {
  try {
    const jumar::Outputs outputs = request.get();
    std::cout << what << ": " << outputs[0].tensor.values<float>()[0] << '\n';
  } catch (const jumar::Error& error) {
    std::cout << what << ": " << jumar::name_of(error.code()) << '\n';
  }
}

int main() {
  jumar::Session session;
  const jumar::GraphHandle graph = session.add("counter", jumar::Model::from_text(kCounter));

  // submit() returns at once, so both requests are under way before either is awaited.
  const jumar::Request endless = graph.submit(count_to(INT64_MAX));
  const jumar::Request quick = graph.submit(count_to(3));
  endless.cancel();
  report("future", quick);
  report("cancelled", endless);

  report("deadline", graph.submit(count_to(INT64_MAX), jumar::RunOptions{.timeout = 20ms}));

  // A callback runs on a thread of the session's.
  std::promise<jumar::Result> promise;
  graph.submit(count_to(5), [&](jumar::Result result) { promise.set_value(std::move(result)); });
  const jumar::Result result = promise.get_future().get();
  if (result.error) throw jumar::Error(*result.error);
  std::cout << "callback: " << result.outputs[0].tensor.values<float>()[0] << '\n';
}
