// A graph built in code, and taken through each step that Graph Engine's users know.

#include <array>
#include <iostream>

#include <jumar/graph_builder.hpp>
#include <jumar/session.hpp>

// y = Relu(x w), and a running total of y that stays in the session.
jumar::Model make_model() {
  jumar::GraphBuilder graph("running_total");
  const auto x = graph.input("x", jumar::DType::F32, {1, 2});
  const auto total = graph.input("total", jumar::DType::F32, {1, 2});
  const auto weights = graph.constant(jumar::Tensor::of<float>({2, 2}, {1, -1, 2, -2}));
  const auto y = graph.add("Relu", {graph.add("MatMul", {x, weights})});
  graph.output(y, "y");
  graph.output(graph.add("Add", {total, y}), "new_total");
  return graph.build();
}

int main() {
  jumar::Session session({.devices = {"sim:910b2"}});
  session.set_variable("total", jumar::Tensor::zeros(jumar::DType::F32, {1, 2}));

  jumar::GraphOptions options;
  options.variables = {{.name = "total", .input = "total", .output = "new_total"}};
  const jumar::GraphHandle graph = session.add("1", make_model(), options);  // AddGraph
  graph.compile();                                                           // CompileGraph
  graph.load();                                                              // LoadGraph
  std::cout << "plans: " << graph.summary().variants.size() << '\n';         // GetCompiledGraphSummary

  const std::array<float, 2> x = {3, 4};
  std::array<float, 2> y = {};
  for (int step = 0; step < 3; ++step) {
    graph.run({jumar::Tensor::borrow(jumar::DType::F32, {1, 2}, x.data())},  // RunGraph, into the caller's buffer
              {.into = {jumar::Tensor::borrow(jumar::DType::F32, {1, 2}, y.data())}});
  }
  std::cout << "y: " << y[0] << ' ' << y[1] << '\n';
  std::cout << "total: " << session.variable("total").tensor.number_at(0) << '\n';

  session.remove("1");  // RemoveGraph
  session.finalize();   // GEFinalize
}
