#include "actors/graph/slice_table.hpp"

#include <algorithm>
#include <unordered_set>

#include "actors/graph/operands.hpp"

namespace jumar::actors {

Slice& SliceTable::slice_of(const Region& region, bool is_root) {
  Slice*& slice = by_key_[region.key];
  if (slice == nullptr) {
    slice = slices_.emplace_back(std::make_unique<Slice>(region, next_number_++, is_root)).get();
    slice->credits = std::vector<Credits>(devices_);
  }
  return *slice;
}

std::shared_ptr<Variant> SliceTable::match(Step& step, int device_kind, int max_streams) {
  const std::optional<int> gear = step.gear();
  for (const std::shared_ptr<Variant>& variant : step.slice->variants) {
    if (variant->device_kind != device_kind) continue;
    if (gear && variant->gear != options_.gears.at(*gear).label) continue;
    if (max_streams > 0 && variant->compiled->plan.streams > max_streams) continue;
    if (!serves(*variant, step.boundary) || !variant->compiled->signature.match(step.inputs, step.symbols)) continue;
    if (std::ranges::count(variant->refused, step.symbols) > 0) continue;
    const bool was_used_last = variants_.begin()->first == variant->id;
    if (!was_used_last) variants_.find(variant->id);  // marks it as used
    return variant;
  }
  return nullptr;
}

std::string SliceTable::describe_miss(const Step& step) const {
  const auto is_of_slice = [&](const auto& entry) { return entry.second.slice == step.slice; };
  const Variant& latest = *std::find_if(variants_.begin(), variants_.end(), is_of_slice)->second.variant;
  if (!serves(latest, step.boundary)) return "an input or an output lies elsewhere than the plan has it";
  std::vector<int64_t> symbols;
  std::string miss;
  if (latest.compiled->signature.match(step.inputs, symbols, &miss)) return "the device cannot run the plan it had";
  return miss;
}

Variant* SliceTable::find_variant(uint64_t id) {
  const UsedVariant* found = variants_.find(id);
  return found != nullptr ? found->variant : nullptr;
}

int SliceTable::insert(Slice& slice, std::shared_ptr<Variant> variant, bool last_resort) {
  const auto is_gear = [](const std::shared_ptr<Variant>& other) { return !other->gear.empty(); };
  Variant* newest = variant.get();
  newest->on_device.resize(devices_);
  variants_.insert(newest->id, {&slice, newest});
  // Gears are tried first, and then the newest.
  const bool goes_last = last_resort && !is_gear(variant);
  const auto place = goes_last ? slice.variants.end() : std::ranges::find_if_not(slice.variants, is_gear);
  slice.variants.insert(place, std::move(variant));

  int evictions = 0;
  const auto gears = std::ranges::count_if(slice.variants, is_gear);
  while (std::ssize(slice.variants) - gears > options_.max_variants && evict(&slice, newest)) ++evictions;
  const uint64_t max_bytes = options_.max_variant_bytes;
  while (max_bytes > 0 && weight_bytes() > max_bytes && evict(nullptr, newest)) ++evictions;
  return evictions;
}

/// Evicts from any slice if `only_from` is null. A slice keeps its last variant, because otherwise every request would
/// compile that slice again.
bool SliceTable::evict(const Slice* only_from, const Variant* spared) {
  const std::optional<UsedVariant> evicted = variants_.evict_if([&](uint64_t /*id*/, const UsedVariant& used) {
    if (only_from != nullptr && used.slice != only_from) return false;
    return used.slice->variants.size() > 1 && used.variant->gear.empty() && used.variant != spared;
  });
  if (!evicted) return false;
  std::erase_if(evicted->slice->variants, [&](const auto& variant) { return variant.get() == evicted->variant; });
  has_evicted_ = true;
  return true;
}

uint64_t SliceTable::weight_bytes() const {
  std::unordered_set<Digest, DigestHash> seen;
  uint64_t bytes = 0;
  for (const auto& [id, used] : variants_) {
    for (const ConstantPtr& constant : used.variant->compiled->plan.constants) {
      const bool is_new = seen.insert(constant->key()).second;
      if (is_new) bytes += byte_count(constant->dtype(), element_count(constant->shape()));
    }
  }
  return bytes;
}

void SliceTable::drop_unreachable() {
  if (!has_evicted_) return;
  has_evicted_ = false;

  std::unordered_set<const Slice*> kept;
  std::vector<const Slice*> to_visit;
  const auto keep = [&](const Slice* slice) {
    if (kept.insert(slice).second) to_visit.push_back(slice);
  };
  for (const std::unique_ptr<Slice>& slice : slices_) {
    if (slice->is_root || slice->steps > 0 || slice->is_compiling) keep(slice.get());
  }
  while (!to_visit.empty()) {
    const Slice* slice = to_visit.back();
    to_visit.pop_back();
    for (const std::shared_ptr<Variant>& variant : slice->variants) {
      for (const Continuation& next : variant->compiled->routing.next) {
        if (const auto found = by_key_.find(next.region.key); found != by_key_.end()) keep(found->second);
      }
    }
  }
  variants_.erase_if([&](uint64_t /*id*/, const UsedVariant& used) { return !kept.contains(used.slice); });
  std::erase_if(by_key_, [&](const auto& entry) { return !kept.contains(entry.second); });
  std::erase_if(slices_, [&](const std::unique_ptr<Slice>& slice) { return !kept.contains(slice.get()); });
}

void SliceTable::clear() {
  variants_.clear();
  by_key_.clear();
  slices_.clear();
}

}  // namespace jumar::actors
