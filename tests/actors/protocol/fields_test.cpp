#include <flatbuffers/idl.h>
#include <flatbuffers/util.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/actors/protocol/workloads.hpp"

namespace jumar::testing {
namespace {

using actors::Message;
using Json = nlohmann::ordered_json;

/// A run that sends more is taken to be endless.
constexpr int kMaxMessages = 3000;
constexpr int kWaysToChange = 3;

/// Reads and writes messages as JSON, so that the test knows every field that the schema has.
class Schema {
 public:
  Schema() {
    parser_.opts.strict_json = true;
    parser_.opts.output_default_scalars_in_json = true;
    parser_.opts.output_enum_identifiers = false;
    const char* path = "messages/schema/protocol.fbs";
    std::string text;
    REQUIRE(flatbuffers::LoadFile(path, false, &text));
    REQUIRE(parser_.Parse(text.c_str(), nullptr, path));
  }

  std::vector<const flatbuffers::FieldDef*> fields_of(fb::Body kind) const {
    std::vector<const flatbuffers::FieldDef*> fields;
    for (const auto* field : parser_.LookupStruct(std::string("jumar.fb.") + fb::EnumNameBody(kind))->fields.vec) {
      if (field->value.type.base_type != flatbuffers::BASE_TYPE_UTYPE) fields.push_back(field);
    }
    return fields;
  }

  /// Changes one field in one of kWaysToChange ways. It never throws, since that would pass for a changed outcome.
  void change(Message& message, const flatbuffers::FieldDef& field, int way) noexcept {
    std::string text;
    if (flatbuffers::GenText(parser_, message.bytes().data(), &text) != nullptr) std::abort();
    Json envelope = Json::parse(text);
    change(envelope["body"], field, way);
    if (!parser_.ParseJson(envelope.dump().c_str())) std::abort();
    message.rewrite({reinterpret_cast<const char*>(parser_.builder_.GetBufferPointer()), parser_.builder_.GetSize()});
  }

 private:
  static void change(Json& body, const flatbuffers::FieldDef& field, int way) {
    const flatbuffers::Type& type = field.value.type;
    if (type.base_type == flatbuffers::BASE_TYPE_UNION) body[field.name + "_type"] = "Failure";
    Json& value = body[field.name];
    if (type.base_type == flatbuffers::BASE_TYPE_UNION || type.base_type == flatbuffers::BASE_TYPE_STRUCT) {
      value = {{"code", static_cast<int>(ErrorCode::Internal)}, {"text", "a changed message"}};
    } else if (value.is_string()) {
      value = value.get<std::string>() + "x";
    } else if (type.base_type == flatbuffers::BASE_TYPE_VECTOR) {
      if (value.is_null()) value = Json::array();
      if (!value.empty()) value.erase(value.size() - 1);
    } else if (value.is_boolean()) {
      value = std::array<bool, kWaysToChange>{false, true, !value.get<bool>()}[way];
    } else if (type.enum_def != nullptr) {
      value = (value.get<size_t>() + 1 + way) % type.enum_def->size();
    } else {
      const int64_t number = value.is_null() ? 0 : value.get<int64_t>();
      const int64_t far_away = field.name.ends_with("_ns") ? number - 1'000'000'000 : number + 1000;
      value = std::array<int64_t, kWaysToChange>{far_away, 0, number + 1}[way];
    }
  }

  flatbuffers::Parser parser_;
};

/// Plays a workload in a child process, and returns its record followed by the kinds of message that it sent.
std::pair<std::string, std::string> play(Workload workload, const MessageEditor& edit) {
  const auto cache = std::filesystem::temp_directory_path() / ("jumar-protocol-" + std::to_string(getpid()));
  std::FILE* file = std::tmpfile();
  const pid_t child = fork();
  if (child == 0) {
    std::string kinds(static_cast<size_t>(fb::Body::MAX) + 1, '-');
    const auto leave = [&](const std::string& record) {
      std::fputs((kinds + record).c_str(), file);
      std::fflush(file);
      _exit(0);
    };
    int messages = 0;
    const MessageEditor count_and_edit = [&](Message& message) {
      if (++messages == kMaxMessages) leave("endless");
      kinds[static_cast<size_t>(message.kind())] = 'x';
      edit(message);
    };
    leave(workload(count_and_edit, cache));
  }
  int status = 0;
  waitpid(child, &status, 0);
  std::filesystem::remove_all(cache);
  std::string text;
  REQUIRE(std::fseek(file, 0, SEEK_SET) == 0);
  for (int letter = 0; (letter = std::fgetc(file)) != EOF;) text += static_cast<char>(letter);
  std::fclose(file);
  REQUIRE(status == 0);
  const size_t kinds = static_cast<size_t>(fb::Body::MAX) + 1;
  return {text.substr(kinds), text.substr(0, kinds)};
}

TEST_CASE("changing any field of any local message changes the outcome") {
  Schema schema;
  std::vector<std::pair<std::string, std::string>> unchanged;
  for (const Workload workload : workloads()) {
    const auto& [record, kinds] = unchanged.emplace_back(play(workload, [](Message&) {}));
    CAPTURE(record);
    REQUIRE(record.ends_with("[]\n"));  // nothing went wrong
    REQUIRE(play(workload, [](Message&) {}).first == record);
  }

  const auto matters = [&](fb::Body kind, const flatbuffers::FieldDef& field) {
    for (int way = 0; way < kWaysToChange; ++way) {
      const auto edit = [&](Message& message) {
        if (message.kind() == kind) schema.change(message, field, way);
      };
      for (size_t i = 0; i < unchanged.size(); ++i) {
        const auto& [record, kinds] = unchanged[i];
        if (kinds[static_cast<size_t>(kind)] == 'x' && play(workloads()[i], edit).first != record) return true;
      }
    }
    return false;
  };
  for (const fb::Body kind : fb::EnumValuesBody()) {
    // The kinds from Layout on pass between nodes.
    if (kind == fb::Body::NONE || kind >= fb::Body::Layout) continue;
    for (const flatbuffers::FieldDef* field : schema.fields_of(kind)) {
      CAPTURE(fb::EnumNameBody(kind), field->name);
      CHECK(matters(kind, *field));
    }
  }
}

}  // namespace
}  // namespace jumar::testing
