#include <jumar/custom_operator.hpp>

JUMAR_PLUGIN(operators) {
  operators.push_back({
      .domain = "com.example",
      .op_type = "Twice",
      .infer = [](auto inputs, const jumar::Attributes&) { return std::vector{inputs[0]}; },
      .run =
          [](std::span<const jumar::Tensor> inputs, const jumar::Attributes&, std::span<jumar::Tensor> outputs) {
            for (int64_t i = 0; i < inputs[0].size(); ++i)
              outputs[0].values<float>()[i] = 2 * inputs[0].values<float>()[i];
          },
  });
}
