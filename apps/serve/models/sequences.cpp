#include "sequences.hpp"

namespace jumar::serve {

SequencePtr Sequences::create(ModelPtr model, InferRequest& request) {
  open_.erase(key_of(request));
  if (std::ssize(open_) >= limits_.max_sequences) {
    refuse(Status::ResourceExhausted, "{} sequences are open; end one, or raise --max-sequences", open_.size());
  }
  const State state = session_.create_state(model->take_initial_state(request.inputs, limits_.max_body_bytes));
  const auto drop_later = [this](Sequence* sequence) {
    post([this, sequence] {
      const std::unique_ptr<Sequence> owner(sequence);
      session_.drop_state(sequence->state);
    });
  };
  return {new Sequence{std::move(model), state}, drop_later};
}

SequencePtr Sequences::find(const InferRequest& request) const {
  const auto found = open_.find(key_of(request));
  if (found == open_.end()) {
    malformed("the sequence {} is not open: no sequence_start succeeded, or it has ended, or was idle for {} s",
              request.sequence.id, limits_.sequence_timeout.count());
  }
  const std::string& version = found->second->model->interface().version;
  if (!request.version.empty() && request.version != version) {
    malformed("the sequence {} began on version {}, not '{}'", request.sequence.id, version, request.version);
  }
  return found->second;
}

void Sequences::note_accepted(const InferRequest& request, const SequencePtr& sequence) {
  if (request.sequence.start) open_[key_of(request)] = sequence;
  if (request.sequence.end) open_.erase(key_of(request));
  metrics_.open_sequences.Set(open_.size());
}

std::function<void()> Sequences::undo_for(const InferRequest& request, const SequencePtr& sequence) {
  if (!request.sequence.start && !request.sequence.end) return nullptr;
  const auto undo = [this, key = key_of(request), was_start = request.sequence.start, sequence] {
    const auto found = open_.find(key);
    if (!was_start) {
      open_.try_emplace(key, sequence);
    } else if (found != open_.end() && found->second == sequence) {
      open_.erase(found);
    }
    metrics_.open_sequences.Set(open_.size());
  };
  return [this, undo] { post(undo); };
}

void Sequences::close_idle() {
  const Clock::time_point now = Clock::now();
  std::erase_if(open_, [&](const auto& entry) {
    const Sequence& sequence = *entry.second;
    return sequence.unfinished_requests == 0 && now - sequence.last_used.load() > limits_.sequence_timeout;
  });
  metrics_.open_sequences.Set(open_.size());
}

}  // namespace jumar::serve
