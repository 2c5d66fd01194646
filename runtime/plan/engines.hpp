#pragma once

#include "hal/profile.hpp"
#include "runtime/plan/target.hpp"

namespace jumar {

/// A target's engines, built-in and registered, by ascending rank.
class Engines {
 public:
  /// Throws ErrorCode::InvalidArgument if a registered engine has no name, a taken one, or no stream.
  explicit Engines(const Target& target);

  /// The same engines for a Loop's body, which runs on the host.
  Engines within_loop() const;

  int size() const { return static_cast<int>(engines_.size()); }
  const Engine& operator[](int engine) const { return engines_[engine]; }
  /// -1 if there is none.
  int find(std::string_view name) const;
  int host() const { return host_; }
  /// The engine of views, which need no task, and of copies.
  int local() const { return local_; }
  bool has_device() const { return has_device_ && !within_loop_; }
  Side side(int engine) const { return has_device_ && !engines_[engine].on_host ? Side::Device : Side::Host; }
  /// Whether `name` is the engine's or its composite's.
  bool answers_to(int engine, std::string_view name) const;
  /// The first engine of its composite. They share streams.
  int leader(int engine) const;

  /// Why `engine` refuses `op`, as far as that is known without asking the device or a registered function.
  std::string quick_refusal(int engine, const Op& op) const;
  /// Whether more must be asked once quick_refusal has no objection.
  bool needs_question(int engine) const;
  std::string answer(int engine, const Kernel& bound) const;
  hal::Cost cost(int engine, const Kernel& bound) const;
  const hal::Profile& profile() const { return *target_.profile; }

 private:
  std::string device_refusal(int engine, const Kernel& bound) const;

  const Target& target_;
  bool has_device_;
  bool within_loop_ = false;
  std::vector<Engine> engines_;
  int host_;
  int local_;
};

Operation operation_of(const Kernel& kernel, std::span<const int64_t> symbols);

/// Calls a registered function. If it throws, the error says that `what` of `name` failed.
void call_extension(std::string_view what, std::string_view name, const std::function<void()>& call);

}  // namespace jumar
