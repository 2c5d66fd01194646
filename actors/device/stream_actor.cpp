#include "actors/device/stream_actor.hpp"

#include <algorithm>

#include "hal/device/launch.hpp"

namespace jumar::actors {
namespace {

class StreamActor final : public Actor, hal::Handshake {
 public:
  explicit StreamActor(std::shared_ptr<hal::Stream> stream) : stream_(std::move(stream)) {}

 private:
  /// The StreamDone that is owed for the current launch.
  struct Report {
    Address graph;
    fb::StreamDoneFields fields;
  };

  void receive(Message& message) override {
    switch (message.kind()) {
      case fb::Body::Launch: return start(message);
      case fb::Body::EventRecorded: return hear(message.body<fb::EventRecorded>());
      case fb::Body::Stop: return quit();
      default: unexpected(message);
    }
  }

  void start(Message& message) {
    const fb::Launch& launch = message.body<fb::Launch>();
    JUMAR_ASSERT(launch.launch() >= launch_id_ && !operands_.launch);
    enter_launch(launch.launch());
    operands_ = std::move(message.payload<fb::Launch>());
    JUMAR_ASSERT(launch.stream() < std::max(1, operands_.launch->streams()));
    report_ = {std::move(message.sender), {.launch = launch.launch(), .stream = launch.stream()}};
    position_ = 0;
    issue();
  }

  /// EventRecorded may come before its Launch, because the two have different senders.
  void hear(const fb::EventRecorded& event) {
    if (event.launch() < launch_id_) return;
    enter_launch(event.launch());
    if (std::ssize(heard_) <= event.record()) heard_.resize(event.record() + 1);
    heard_[event.record()] = true;
    if (operands_.launch) issue();
  }

  void enter_launch(uint64_t id) {
    if (id != launch_id_) heard_.clear();
    launch_id_ = id;
  }

  /// Issues commands up to the first wait whose record has not been heard of, or to the end.
  void issue() {
    if (!hal::issue(*operands_.launch, report_.fields.stream, *stream_, position_, *this)) return;
    operands_ = {};
    // This runs on the device's thread. Until it has sent StreamDone, the graph keeps the lease, so no message reaches
    // this actor that would touch `report_` or stop it.
    stream_->notify([this] {
      const Report report = std::move(report_);
      tell(report.graph, Message::of<fb::StreamDone>(report.fields));
    });
  }

  void announce(int record, int waiter) override {
    tell(operands_.lease->streams[waiter], Message::of<fb::EventRecorded>({.launch = launch_id_, .record = record}));
  }

  bool heard(int record) override { return record < std::ssize(heard_) && heard_[record]; }

  std::shared_ptr<hal::Stream> stream_;
  uint64_t launch_id_ = 0;   // the latest that any message has named
  std::vector<bool> heard_;  // by record, for that launch
  LaunchOperands operands_;  // from Launch until the last command is issued
  size_t position_ = 0;
  Report report_;
};

}  // namespace

std::unique_ptr<Actor> make_stream_actor(std::shared_ptr<hal::Stream> stream) {
  return std::make_unique<StreamActor>(std::move(stream));
}

}  // namespace jumar::actors
