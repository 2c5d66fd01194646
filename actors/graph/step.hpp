#pragma once

#include <list>
#include <set>

#include "actors/core/ready_queue.hpp"
#include "actors/graph/definition.hpp"
#include "actors/graph/device_client.hpp"

// The records that a graph actor keeps for its requests and their steps. Only that actor touches them.

namespace jumar::actors {

struct Slice;
struct Step;
struct Variant;

/// A request, from its Run to its Done.
struct GraphRequest {
  enum class Phase : uint8_t {
    InSteps,           // its steps do the work
    CopyingInputs,     // before it goes to the node actor
    Remote,            // the node actor has it
    MergingInputs,     // a batch, before its step runs
    SplittingOutputs,  // a batch, after its step has run
    CopyingOutputs,    // to the caller's buffers
    OutputsCopied,
  };
  /// A request that runs as part of a batch.
  struct Member {
    uint64_t request = 0;
    int64_t rows = 0;
  };

  uint64_t id = 0;
  Address caller;  // null for a batch
  fb::Goal goal = fb::Goal::Run;
  Urgency urgency;
  std::optional<int> device;
  std::optional<int> gear;
  bool keep_trail = false;
  RequestOperands operands;
  RequestResults results;  // with one entry for each output of the model
  std::optional<Error> error;

  Phase phase = Phase::InSteps;
  std::vector<Step*> steps;
  int copies = 0;    // under way; they may use the caller's inputs and buffers
  int launches = 0;  // under way
  int retries = 0;
  /// On an NPU, the first step's inputs outlast it, in case a reset loses the values between slices.
  Values inputs_to_restart;
  int restarts = 0;
  bool restarts_when_idle = false;  // `error` then only ends its present steps
  bool listed_as_idle = false;
  bool runs_alone = false;           // it joins no batch
  std::set<Digest> guessed_regions;  // those that it has compiled ahead
  std::vector<Member> members;       // of a batch

  /// An idle request has nothing under way, so it can go on to its end.
  bool is_idle() const { return steps.empty() && copies == 0 && phase != Phase::Remote; }
};

/// A step passes through these in order, and skips those that it does not need. A fault or a new plan can send it back
/// to Unrouted.
enum class StepState : uint8_t {
  Unused,        // kept for a later step
  Unrouted,      // needs a device and a plan
  Compiling,     // waits for SliceCompiled
  Loading,       // waits for its plan's weights to reach the device
  Queued,        // waits for a credit
  Merged,        // runs as part of a batch
  Merging,       // has a credit, and waits for its batch's inputs
  Granted,       // has a credit, and can go on
  Binding,       // has a credit, and waits for its plan to be fitted to its sizes
  MovingInputs,  // has a credit, and waits for inputs to be copied to where the plan wants them
  Leasing,       // has a credit, and waits for streams
  Running,       // waits for StreamDone from each stream
  Finished,      // its launch is over
};
constexpr size_t kStepStates = static_cast<size_t>(StepState::Finished) + 1;

/// See Credits.
enum class Credit : uint8_t { None, Regular, Extra };

/// One request's passage through one slice.
struct Step {
  GraphRequest* request = nullptr;
  Slice* slice = nullptr;
  bool is_first = false;    // of its request
  bool is_guessed = false;  // its inputs are guesses, for compiling ahead
  Values inputs;
  std::vector<int> outputs;  // for each output of the region, its index among the model's
  /// Where a graph with variables is past its first slice: for each input, its index among the first slice's inputs, or
  /// -1 if a slice has computed it.
  std::vector<int> first_inputs;

  // Only StepTable and CreditScheduler change these.
  StepState state = StepState::Unused;
  std::list<Step>::iterator position;
  ReadyQueue<Step*>::Place queue_place;  // while it is Queued
  Credit credit = Credit::None;

  /// Names the answer that the step waits for. While it is Running, this is the number of its launch.
  uint64_t ticket = 0;

  // What was decided for it since it was last Unrouted.
  int device = -1;
  Boundary boundary;
  std::shared_ptr<Variant> variant;
  std::vector<int64_t> symbols;
  std::shared_ptr<const hal::Binding> binding;
  /// By the plan's outputs, or empty: the copies of variables of which the plan writes only some rows.
  Values rewritten;

  // Of its launch.
  std::shared_ptr<hal::Launch> launch;  // kept when the step is reused
  Values into;                          // by the plan's outputs
  LeasePtr lease;
  std::vector<int> running_streams;
  int epoch = 0;
  std::optional<hal::Duration> modelled_time;  // worked out when it is first needed

  /// The index of the gear that it is to compile, if any.
  std::optional<int> gear() const { return is_first ? request->gear : std::nullopt; }
};

}  // namespace jumar::actors
