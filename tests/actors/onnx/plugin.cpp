#include <jumar/custom_operator.hpp>

JUMAR_PLUGIN(operators) {
  operators.push_back({.domain = "com.example",
                       .op_type = "Double",
                       .infer = [](auto inputs, auto&) { return std::vector{inputs[0]}; },
                       .run =
                           [](std::span<const jumar::Tensor> inputs, auto&, std::span<jumar::Tensor> outputs) {
                             for (int64_t i = 0; i < inputs[0].size(); ++i) {
                               outputs[0].values<float>()[i] = 2 * inputs[0].values<float>()[i];
                             }
                           }});
}
