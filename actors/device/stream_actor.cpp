#include "actors/device/stream_actor.hpp"

namespace jumar::actors {
namespace {

class RecordMessenger final : public hal::Handshake {
 public:
  RecordMessenger(const std::shared_ptr<Flight>& flight, int index) : flight_(flight), index_(index) {}

  void announce(int record, int waiter) override {
    const std::vector<Address>& streams = flight_->lane->streams;
    send(streams[index_], streams[waiter], Message::of<fb::EventRecorded>(flight_->id, record, waiter).with(flight_));
  }
  bool heard(int record) override { return flight_->cursors[index_].heard[record]; }

 private:
  const std::shared_ptr<Flight>& flight_;
  int index_;
};

void report_done(Flight::Cursor& cursor) {
  std::shared_ptr<Flight> flight = std::move(cursor.flight);
  const auto index = static_cast<int>(&cursor - flight->cursors.data());
  const Address graph = flight->graph;
  Address stream = flight->lane->streams[index];
  Message done = Message::of<fb::StreamDone>(flight->id, index);
  send(std::move(stream), graph, std::move(done).with(std::move(flight)));
}

class StreamActor final : public Actor {
 public:
  explicit StreamActor(std::shared_ptr<hal::Stream> stream) : stream_(std::move(stream)) {}

 private:
  void receive(const Message& message) override {
    switch (message.kind()) {
      case fb::Body::Launch: return launch(message.body<fb::Launch>(), message.cargo<Flight>());
      case fb::Body::EventRecorded: return hear(message.body<fb::EventRecorded>(), message.cargo<Flight>());
      case fb::Body::Stop: return quit();
      default: unexpected(message);
    }
  }

  void launch(const fb::Launch& launch, std::shared_ptr<Flight> flight) {
    if (launch.lease() < lease_) flight->launch.fail({ErrorCode::Internal, self()->name() + " has a new leaseholder"});
    lease_ = std::max(lease_, launch.lease());
    flight->cursors[launch.stream()].launched = true;
    issue(std::move(flight), launch.stream());
  }

  // It may come before Launch, which has another sender.
  void hear(const fb::EventRecorded& event, std::shared_ptr<Flight> flight) {
    Flight::Cursor& cursor = flight->cursors[event.stream()];
    cursor.heard[event.record()] = true;
    if (cursor.launched) issue(std::move(flight), event.stream());
  }

  void issue(std::shared_ptr<Flight> flight, int index) {
    Flight::Cursor& cursor = flight->cursors[index];
    RecordMessenger messenger(flight, index);
    if (!hal::issue(flight->launch, index, *stream_, cursor.position, messenger)) return;
    cursor.flight = std::move(flight);
    stream_->notify([&cursor] { report_done(cursor); });
  }

  std::shared_ptr<hal::Stream> stream_;
  uint64_t lease_ = 0;
};

}  // namespace

std::unique_ptr<Actor> make_stream_actor(std::shared_ptr<hal::Stream> stream) {
  return std::make_unique<StreamActor>(std::move(stream));
}

}  // namespace jumar::actors
