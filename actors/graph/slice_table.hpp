#pragma once

#include <list>
#include <unordered_map>

#include "actors/compile/job.hpp"
#include "actors/device/stream_actor.hpp"
#include "actors/graph/request_state.hpp"

namespace jumar::actors {

/// One compiled plan of a slice.
struct Variant {
  struct Residence {
    std::shared_ptr<hal::LoadedPlan> plan;
    bool loading = false;
    int epoch = 0;  // of the device; both fields above are void in a later one
  };

  uint64_t id = 0;
  std::shared_ptr<const CompiledSlice> compiled;
  int device_kind = 0;
  std::string gear;                           // its label, or empty
  std::vector<Value> example;                 // the inputs that it was compiled for, without large data
  Boundary asked;                             // by the step that it was compiled for
  std::vector<std::vector<int64_t>> refused;  // symbols that its guards accept but the device does not
  std::vector<Residence> residences;          // by device
  uint64_t hits = 0;
  uint64_t last_used = 0;
};

struct Slice;
/// A step moves between lists by splicing, which allocates nothing.
using Steps = std::list<Step>;

/// A slice's buffer credits on one device, and the steps that wait for one.
struct Credits {
  Steps waiting;
  int taken = 0;
  bool short_of_memory = false;  // until the next comes back
  bool queued = false;           // for the graph's attention
};

/// A region of the model, and its plans.
struct Slice {
  Region region;
  int number = 0;
  bool is_root = false;
  std::vector<std::shared_ptr<Variant>> variants;  // in the order in which they are tried
  std::shared_ptr<CompileJob> job;                 // one at a time, which all that miss meanwhile share
  Steps missed;
  std::vector<Credits> credits;  // by device
  int steps = 0;
};

/// One request's passage through one slice.
struct Step {
  uint64_t id = 0;
  RequestState* request = nullptr;
  Step* sibling = nullptr;  // the request's next
  Steps* list = nullptr;
  Steps::iterator position;

  Slice* slice = nullptr;
  bool is_first = false;  // of its request
  bool guessed = false;   // its inputs are, to compile ahead
  std::vector<Value> inputs;
  std::vector<int> outputs;  // for each of the region's, the model's
  int device = -1;
  Boundary boundary;
  std::shared_ptr<Variant> variant;
  std::vector<int64_t> symbols;
  bool has_credit = false;
  std::shared_ptr<const hal::Binding> binding;
  std::vector<Value> into;         // by the plan's outputs, during a launch
  std::shared_ptr<Flight> flight;  // kept when the step is reused
  int streams_running = 0;
  int epoch = 0;  // of its launch

  /// The gear that it is to compile, or null.
  const Gear* gear() const { return is_first && request->gear ? &*request->gear : nullptr; }
};

/// A graph's slices. It bounds their variants, and lets go of the slices that no variant leads to any more.
class SliceTable {
 public:
  SliceTable(const GraphOptions& options, int devices) : options_(options), devices_(devices) {}

  Slice& slice_of(const Region& region, bool is_root);
  /// In the order in which they were first reached.
  const std::vector<std::unique_ptr<Slice>>& slices() const { return slices_; }

  /// The variant that serves `step`, whose symbols it sets, or null. `max_streams` is 0 for any number.
  std::shared_ptr<Variant> match(Step& step, int device_kind, int max_streams);
  /// Returns how many variants it evicted, the least recently used first. Gears stay. One that is a
  /// `last_resort` serves only what the others do not.
  int insert(Slice& slice, std::shared_ptr<Variant> variant, bool last_resort);
  /// Call it while no Slice is in use but by its steps.
  void sweep();
  void clear();

 private:
  bool evict(Slice* only, const Variant* spared);
  uint64_t weight_bytes() const;

  const GraphOptions& options_;
  int devices_;
  std::vector<std::unique_ptr<Slice>> slices_;
  std::unordered_map<Digest, Slice*, DigestHash> by_key_;
  int numbers_ = 0;
  uint64_t clock_ = 0;
  bool evicted_ = false;  // since the last sweep
};

/// Why the latest variant does not serve `step`.
std::string describe_miss(const Step& step);

}  // namespace jumar::actors
