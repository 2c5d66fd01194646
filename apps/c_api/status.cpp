#include <new>

#include "bindings/onnxruntime.hpp"
#include "table.hpp"

struct OrtStatus {
  OrtErrorCode code;
  std::string message;
};

namespace jumar::c_api {
namespace {

/// Stands in for a status that could not be allocated, since null would mean success.
OrtStatus out_of_memory{ORT_FAIL, "out of memory"};

}  // namespace

OrtStatus* make_status(OrtErrorCode code, const char* message) noexcept {
  try {
    return new OrtStatus{code, message == nullptr ? "" : message};
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

OrtStatus* current_status() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return make_status(static_cast<OrtErrorCode>(bindings::ort::status_of(error)), error.what());
  } catch (const std::exception& error) {
    return make_status(ORT_RUNTIME_EXCEPTION, error.what());
  } catch (...) {
    return make_status(ORT_FAIL, "an unknown exception was thrown");
  }
}

void define_statuses(OrtApi& api) {
  api.CreateStatus = make_status;
  api.GetErrorCode = [](const OrtStatus* status) noexcept { return status ? status->code : ORT_OK; };
  api.GetErrorMessage = [](const OrtStatus* status) noexcept { return status ? status->message.c_str() : ""; };
  api.ReleaseStatus = [](OrtStatus* status) {
    if (status != &out_of_memory) delete status;
  };
}

}  // namespace jumar::c_api
