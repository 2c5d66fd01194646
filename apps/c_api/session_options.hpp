#pragma once

#include <jumar/model.hpp>

#include "bindings/onnxruntime.hpp"
#include "environment.hpp"

struct OrtSessionOptions {
  jumar::bindings::ort::Settings settings;
  jumar::LoadOptions load;
  bool uses_global_threads = false;
  /// A negative severity, an empty id or a null function leaves the environment's in force.
  jumar::c_api::Logger logger{.severity = -1};
};
