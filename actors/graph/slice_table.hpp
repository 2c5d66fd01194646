#pragma once

#include <unordered_map>

#include "actors/graph/step.hpp"
#include "messages/base/lru_cache.hpp"

namespace jumar::actors {

/// One compiled plan of a slice.
struct Variant {
  /// The plan on one device. It is cleared when that device is reset.
  struct LoadState {
    std::shared_ptr<hal::LoadedPlan> plan;
    bool loading = false;
    int epoch = 0;
  };

  uint64_t id = 0;
  SlicePtr compiled;
  int device_kind = 0;
  std::string gear;                           // its label, or empty
  Values example;                             // the inputs that it was compiled for, without large data
  Boundary asked;                             // by the step that it was compiled for
  std::vector<std::vector<int64_t>> refused;  // symbols that its guards accept but the device does not
  std::vector<LoadState> on_device;
  uint64_t hits = 0;

  /// Its state on `device`, which is in `epoch`.
  LoadState& load_state(int device, int epoch) {
    if (on_device[device].epoch != epoch) on_device[device] = {.epoch = epoch};
    return on_device[device];
  }
};

/// A credit is the right to hold working memory for one launch of one slice on one device. A slice has `max_in_flight`
/// regular credits for each instance of its graph, and one extra credit that lets a short request pass long launches.
struct Credits {
  ReadyQueue<Step*> waiting;
  int regular_taken = 0;
  bool extra_taken = false;
  bool short_of_memory = false;  // none is granted until one comes back
  bool is_listed = false;        // in one of CreditScheduler's lists

  int taken() const { return regular_taken + (extra_taken ? 1 : 0); }
};

/// A region of the model, and its plans.
struct Slice {
  Region region;
  int number = 0;
  bool is_root = false;
  std::vector<std::shared_ptr<Variant>> variants;  // in the order in which they are tried
  bool is_compiling = false;                       // one plan at a time, which all steps that miss meanwhile wait for
  std::vector<Credits> credits;                    // by device
  int steps = 0;
};

/// A graph's slices. It bounds their variants, and drops the slices that no variant leads to any more.
class SliceTable {
 public:
  SliceTable(const GraphOptions& options, int devices) : options_(options), devices_(devices) {}

  Slice& slice_of(const Region& region, bool is_root);
  /// In the order in which they were first reached.
  const std::vector<std::unique_ptr<Slice>>& slices() const { return slices_; }

  /// The variant that serves `step`, or null. It sets the step's symbols. `max_streams` is 0 for any number.
  std::shared_ptr<Variant> match(Step& step, int device_kind, int max_streams);
  /// Why the variant that its slice used last does not serve `step`.
  std::string describe_miss(const Step& step) const;
  /// Null if it was evicted.
  Variant* find_variant(uint64_t id);

  /// Adds a variant, and returns how many of the least recently used it evicted. Gears are never evicted. A
  /// `last_resort` is tried after all the others.
  int insert(Slice& slice, std::shared_ptr<Variant> variant, bool last_resort);
  /// Drops the slices that evictions have cut off. Call it only while nothing but steps refers to a Slice.
  void drop_unreachable();
  void clear();

 private:
  struct UsedVariant {
    Slice* slice;
    Variant* variant;
  };

  bool evict(const Slice* only_from, const Variant* spared);
  uint64_t weight_bytes() const;

  const GraphOptions& options_;
  int devices_;
  std::vector<std::unique_ptr<Slice>> slices_;
  std::unordered_map<Digest, Slice*, DigestHash> by_key_;
  LruCache<uint64_t, UsedVariant> variants_;  // by id
  int next_number_ = 0;
  bool has_evicted_ = false;  // since the last drop_unreachable()
};

}  // namespace jumar::actors
