#pragma once

#include <map>

#include "hal/device/profile.hpp"
#include "runtime/plan/target.hpp"

namespace jumar {

/// A target's engines, built-in and registered, by ascending rank.
class Engines {
 public:
  /// Throws ErrorCode::InvalidArgument if a registered engine has no name, a taken one, no stream, or kernels but no
  /// place on the host.
  explicit Engines(const Target& target);

  /// The same engines for a Loop's body, which runs wholly on `side`.
  Engines within_loop(Side side) const;

  int size() const { return static_cast<int>(engines_.size()); }
  const Engine& operator[](int engine) const { return engines_[engine]; }
  /// -1 if there is none.
  int find(std::string_view name) const;
  /// The profile's engine with this role, or -1 if there is none. A registered engine has no role.
  int with_role(hal::EngineRole role) const;
  int host() const { return host_; }
  /// The engine of views, which need no task, and of copies.
  int local() const { return local_; }
  /// Whether work is shared between a device and the host.
  bool has_device() const { return has_device_ && !loop_side_; }
  bool may_use(Side side) const { return loop_side_ ? side == loop_side_ : has_device_ || side == Side::Host; }
  Side side(int engine) const { return has_device_ && !engines_[engine].on_host ? Side::Device : Side::Host; }
  /// Of the engine's buffers in a plan. A loop's body has only its loop's memory, which counts as the host's.
  Side memory_side(int engine) const { return loop_side_ ? Side::Host : side(engine); }
  /// Whether `name` is the engine's or its composite's.
  bool answers_to(int engine, std::string_view name) const;
  /// The first engine of its composite. They share streams.
  int leader(int engine) const;

  /// Why `engine` refuses `op`, as far as that is known without asking the device or a registered function.
  std::string_view quick_refusal(int engine, const Op& op) const;
  /// Whether more must be asked once quick_refusal has no objection.
  bool needs_question(int engine) const;
  std::string answer(int engine, const Kernel& bound) const;
  hal::Cost cost(int engine, const Kernel& bound) const;
  /// Where the request has this input of the slice.
  Side side_of_input(size_t input) const { return has_device_ ? target_.boundary.input(input).side : Side::Host; }
  const hal::Profile& profile() const { return *target_.profile; }

 private:
  std::string device_refusal(int engine, const Kernel& bound) const;

  const Target& target_;
  bool has_device_;
  std::optional<Side> loop_side_;
  std::vector<Engine> engines_;
  std::map<hal::EngineRole, int> roles_;
  int host_;
  int local_;
};

/// Calls a registered function. If it throws, the error says that `what` of `name` failed.
void call_extension(std::string_view what, std::string_view name, const std::function<void()>& call);

}  // namespace jumar
