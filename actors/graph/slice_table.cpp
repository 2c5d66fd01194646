#include "actors/graph/slice_table.hpp"

#include <algorithm>
#include <unordered_set>

#include "actors/graph/operands.hpp"

namespace jumar::actors {

Slice& SliceTable::slice_of(const Region& region, bool is_root) {
  Slice*& slice = by_key_[region.key];
  if (!slice) {
    slice = slices_.emplace_back(std::make_unique<Slice>(region, numbers_++, is_root)).get();
    slice->credits = std::vector<Credits>(devices_);
  }
  return *slice;
}

std::shared_ptr<Variant> SliceTable::match(Step& step, int device_kind, int max_streams) {
  const Gear* gear = step.gear();
  for (const std::shared_ptr<Variant>& variant : step.slice->variants) {
    if (variant->device_kind != device_kind || (gear && variant->gear != gear->label)) continue;
    if (max_streams > 0 && variant->compiled->plan.streams > max_streams) continue;
    if (!serves(*variant, step.boundary) || !variant->compiled->signature.match(step.inputs, step.symbols)) continue;
    if (std::ranges::count(variant->refused, step.symbols) > 0) continue;
    variant->last_used = ++clock_;
    return variant;
  }
  return nullptr;
}

int SliceTable::insert(Slice& slice, std::shared_ptr<Variant> variant, bool last_resort) {
  const auto is_gear = [](const std::shared_ptr<Variant>& other) { return !other->gear.empty(); };
  const Variant* newest = variant.get();
  variant->last_used = ++clock_;
  variant->residences.resize(devices_);
  const bool last = last_resort && !is_gear(variant);
  slice.variants.insert(last ? slice.variants.end() : std::ranges::find_if_not(slice.variants, is_gear),
                        std::move(variant));
  int evictions = 0;
  const auto gears = std::ranges::count_if(slice.variants, is_gear);
  while (std::ssize(slice.variants) - gears > options_.max_variants && evict(&slice, newest)) ++evictions;
  const uint64_t max_bytes = options_.max_variant_bytes;
  while (max_bytes > 0 && weight_bytes() > max_bytes && evict(nullptr, newest)) ++evictions;
  return evictions;
}

/// From any slice unless `only` is given. A slice keeps its last variant, which every request would compile again.
bool SliceTable::evict(Slice* only, const Variant* spared) {
  Slice* owner = nullptr;
  std::shared_ptr<Variant> oldest;
  for (const std::unique_ptr<Slice>& slice : slices_) {
    if ((only && slice.get() != only) || slice->variants.size() < 2) continue;
    for (const std::shared_ptr<Variant>& variant : slice->variants) {
      if (!variant->gear.empty() || variant.get() == spared || (oldest && oldest->last_used < variant->last_used))
        continue;
      owner = slice.get();
      oldest = variant;
    }
  }
  if (!owner) return false;
  std::erase(owner->variants, oldest);
  return evicted_ = true;
}

uint64_t SliceTable::weight_bytes() const {
  std::unordered_set<Digest, DigestHash> seen;
  uint64_t bytes = 0;
  for (const std::unique_ptr<Slice>& slice : slices_) {
    for (const std::shared_ptr<Variant>& variant : slice->variants) {
      for (const ConstantPtr& constant : variant->compiled->plan.constants) {
        if (seen.insert(constant->key()).second)
          bytes += byte_count(constant->dtype(), element_count(constant->shape()));
      }
    }
  }
  return bytes;
}

void SliceTable::sweep() {
  if (!std::exchange(evicted_, false)) return;
  std::unordered_set<const Slice*> kept;
  std::vector<const Slice*> open;
  const auto keep = [&](const Slice* slice) {
    if (kept.insert(slice).second) open.push_back(slice);
  };
  for (const std::unique_ptr<Slice>& slice : slices_) {
    if (slice->is_root || slice->steps > 0 || slice->job) keep(slice.get());
  }
  for (size_t i = 0; i < open.size(); ++i) {
    for (const std::shared_ptr<Variant>& variant : open[i]->variants) {
      for (const Continuation& next : variant->compiled->routing.next) {
        if (const auto found = by_key_.find(next.region.key); found != by_key_.end()) keep(found->second);
      }
    }
  }
  std::erase_if(by_key_, [&](const auto& entry) { return !kept.contains(entry.second); });
  std::erase_if(slices_, [&](const std::unique_ptr<Slice>& slice) { return !kept.contains(slice.get()); });
}

void SliceTable::clear() {
  by_key_.clear();
  slices_.clear();
}

std::string describe_miss(const Step& step) {
  const auto& variants = step.slice->variants;
  const Variant& latest = **std::ranges::max_element(variants, {}, &Variant::last_used);
  if (!serves(latest, step.boundary)) return "an input or an output lies elsewhere than the plan has it";
  std::vector<int64_t> symbols;
  std::string miss;
  if (latest.compiled->signature.match(step.inputs, symbols, &miss)) return "the device cannot run the plan it had";
  return miss;
}

}  // namespace jumar::actors
