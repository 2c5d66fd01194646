#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>

#include "actors/api/session_port.hpp"
#include "actors/cluster/channel.hpp"
#include "actors/scenario/network.hpp"

using namespace jumar;
using namespace jumar::actors;
using Catch::Matchers::ContainsSubstring;

namespace {

/// Keeps what is sent, for the test to carry.
struct Tray final : Link {
  std::deque<std::string> frames;

  void start(Address) override {}
  uint64_t incarnation() const override { return 1; }
  std::string listen(const std::string& address) override { return address; }
  Connection connect(const std::string&) override { return 1; }
  void send(Connection, std::string frame) override { frames.push_back(std::move(frame)); }
  void ping(Connection) override {}
  void close(Connection) override {}
};

std::vector<Parcel> carry(Tray& from, Channel& to) {
  std::vector<Parcel> parcels;
  for (const std::string& frame : std::exchange(from.frames, {})) {
    for (Parcel& parcel : to.receive(frame)) parcels.push_back(std::move(parcel));
  }
  return parcels;
}

Parcel mixed_parcel() {
  const std::vector<std::string> words = {"", "two"};
  const Value numbers = Tensor::of<float>({2}, {-0.0F, NAN});
  return {Message::of<fb::Executed>(7, std::nullopt),
          {Tensor::of_strings({2}, words), Tensor::zeros(DType::I4, {0, 3}),
           Value(ValueKind::Sequence, {numbers, numbers}), Value(ValueKind::Optional, {})}};
}

/// A peer that answers the greeting as another version would.
struct OtherVersion final : Mailbox {
  explicit OtherVersion(Link& link) : Mailbox("other", nullptr), link(link) {}
  void deliver(Message&& message) override {
    if (message.kind() == fb::Body::LinkAccepted)
      link.send(message.body<fb::LinkAccepted>().connection(), "jumar 9.9.9");
  }
  Link& link;
};

}  // namespace

TEST_CASE("every kind of value crosses a channel unchanged") {
  Tray out;
  Tray back;
  Channel sender(out, 1);
  Channel receiver(back, 1);
  const Parcel sent = mixed_parcel();
  sender.send(sent);
  CHECK(out.frames.size() == 1);
  const std::vector<Value> values = carry(out, receiver).at(0).values;
  REQUIRE(values.size() == 4);
  CHECK(values[0].tensor == sent.values[0].tensor);
  CHECK(values[1].tensor == sent.values[1].tensor);
  CHECK(values[2].items.at(1).tensor == sent.values[2].items[1].tensor);
  CHECK(values[3].kind == ValueKind::Optional);
}

TEST_CASE("a large tensor waits for credits, and later messages wait for it") {
  Tray out;
  Tray back;
  Channel sender(out, 1);
  Channel receiver(back, 1);
  const Tensor large = Tensor::zeros(DType::U8, {20 << 20});
  large.values<uint8_t>().back() = 9;
  sender.send({Message::of<fb::Executed>(1, std::nullopt), {large}});
  sender.send({Message::of<fb::Undeploy>(2)});
  std::vector<Parcel> parcels;
  int rounds = 0;
  for (; parcels.empty(); ++rounds) {
    size_t unacknowledged = 0;
    for (const std::string& frame : out.frames) unacknowledged += frame.size();
    REQUIRE((unacknowledged > 0 && unacknowledged < 5 << 20));
    parcels = carry(out, receiver);
    carry(back, sender);
  }
  CHECK(rounds >= 5);
  REQUIRE(parcels.size() == 2);
  CHECK(parcels[0].values.at(0).tensor == large);
}

TEST_CASE("a damaged frame is refused, or gives values whose bytes fit their shapes") {
  Tray out;
  Channel(out, 1).send(mixed_parcel());
  std::mt19937 random(3);
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string frame = out.frames.at(0);
    frame[random() % frame.size()] = static_cast<char>(random());
    Tray back;
    try {
      for (const Parcel& parcel : Channel(back, 1).receive(frame)) {
        for (const Value& value : parcel.values) REQUIRE(value.tensor.clone() == value.tensor);
      }
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > 1000);
}

TEST_CASE("another version is refused in plain words") {
  hal::SeededExecutor executor(1);
  SimulatedNetwork network(executor);
  const auto other = network.link_at("newer");
  other->start(std::make_shared<OtherVersion>(*other));
  other->listen("newer");
  const Session session(std::make_shared<SessionPort>(
      SessionOptions{.nodes = {"newer"}}, Surroundings{.executor = &executor, .link = network.link_at("client")}));
  CHECK_THROWS_WITH(session.port()->require_devices(),
                    ContainsSubstring("it runs \"jumar 9.9.9\"") && ContainsSubstring("the same version"));
}
