#include <fmt/format.h>
#include <onnx/defs/schema.h>

#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <sstream>

#include "runtime/onnx/registry.hpp"

namespace jumar::frontend {
namespace {

constexpr const char* kPage = "docs/operators.md";
constexpr const char* kIntroduction = R"(# Operators

Jumar runs `ai.onnx` up to opset {}, each opset with its own meaning, and the other domains below. An input or
attribute that an operator does not have in the model's opset is an error. A model's own functions work too, and
[custom operators](models.md#custom-operators) add the rest.

An operator that runs as *primitives* has a lowering in `runtime/onnx/ops`. One that runs as a *function* takes the body
that ONNX defines for it.

This page is generated from the registry, by `build/release/bin/test_runtime_onnx '[write]'`.
)";

struct Row {
  int since = 1;
  std::string_view how;
  std::string_view note;
};

std::string page() {
  std::map<std::string, std::map<std::string, Row>> domains;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas_with_history()) {
    const bool has_body = schema.HasFunction() || schema.HasContextDependentFunction();
    const Row row{schema.since_version(), has_body ? "function" : "**not supported**"};
    Row& oldest = domains[schema.domain()].try_emplace(schema.Name(), row).first->second;
    if (row.since < oldest.since) oldest = row;
  }
  domains[""]["Constant"].how = "a constant";
  for (const char* name : {"If", "Loop", "Scan"}) domains[""][name].how = "control flow";
  for (const auto& [name, definition] : builtin_operators().table()) {
    const size_t dot = name.rfind('.');
    auto& rows = domains[dot == std::string::npos ? "" : name.substr(0, dot)];
    const auto [row, is_new] = rows.try_emplace(name.substr(dot + 1));
    CAPTURE(name);
    CHECK((is_new || definition->since == row->second.since || definition->note.starts_with("Standard from")));
    row->second = {definition->since, "primitives", definition->note};
  }

  std::string text = fmt::format(kIntroduction, kNewestOpset);
  for (const auto& [domain, rows] : domains) {
    text += fmt::format("\n## {}\n\n| Operator | From opset | Runs as | Note |\n|---|---|---|---|\n",
                        domain.empty() ? "ai.onnx" : domain);
    for (const auto& [name, row] : rows) {
      text += fmt::format("| {} | {} | {} | {} |\n", name, row.since, row.how, row.note);
      CAPTURE(name);
      if (domain.empty() || domain == "ai.onnx.ml") CHECK(row.how != "**not supported**");
    }
  }
  return text;
}

TEST_CASE("the page of operators matches the registry, which covers ai.onnx and ai.onnx.ml") {
  std::ostringstream stored;
  stored << std::ifstream(kPage).rdbuf();
  INFO("to renew " << kPage << ", run this program with '[write]'");
  CHECK((stored.str() == page()));
}

TEST_CASE("write the page of operators", "[.write]") { CHECK((std::ofstream(kPage) << page()).good()); }

}  // namespace
}  // namespace jumar::frontend
