#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include <jumar/compile_options.hpp>
#include <jumar/engine.hpp>

#include "runtime/plan/place/boundary.hpp"

namespace jumar {

namespace hal {
struct Profile;
}

/// What a compilation is for.
struct Target {
  const hal::Profile* profile = nullptr;
  /// It stands for Device::refusal, and any thread may call it. If it is empty, the profile's model answers.
  std::function<std::string(std::string_view engine, const Kernel&)> refusal;
  Extensions extensions;
  int threads = 1;      // that the plan's host kernels will have
  int max_streams = 0;  // that the device's pool can lend; 0 for the profile's limit
  Boundary boundary;    // where the request has its inputs, and wants its outputs
};

/// The question whether one engine takes one kernel.
struct SupportQuestion {
  Digest key;  // of the engine and the kernel together
  std::string engine;
  Kernel kernel;  // bound
};

/// By SupportQuestion::key: the engine's reason to refuse, or empty. Answers hold for every graph on one Target.
using SupportAnswers = std::unordered_map<Digest, std::string, DigestHash>;

}  // namespace jumar
