#include <array>

#include "runtime/onnx/ops/families.hpp"

// The `jumar` domain: exchanges between the devices of a group.

namespace jumar::frontend {
namespace {

using Kind = Collective::Kind;

constexpr int64_t kMaxRanks = 1 << 16;

Collective read_collective(Context& node, Kind kind, std::string_view peer_attribute = {}) {
  const int64_t ranks = node.integer("ranks");
  const int64_t peer = peer_attribute.empty() ? 0 : node.integer(peer_attribute);
  require(ranks >= 1 && ranks <= kMaxRanks, "ranks is {}, not between 1 and {}", ranks, kMaxRanks);
  require(peer >= 0 && peer < ranks, "{} is {}, which is not one of the {} ranks", peer_attribute, peer, ranks);
  return {
      .kind = kind, .peer = static_cast<int>(peer), .ranks = static_cast<int>(ranks), .group = node.text("group", "")};
}

Var exchange(Context& node, Collective collective, std::initializer_list<Var> inputs, Type output) {
  require(!output.boxed(), "devices exchange only numbers");
  return node.builder().add(std::move(collective), inputs, std::move(output));
}

Var all_reduce(Context& node) {
  constexpr std::array kOps = {ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Min, ReduceOp::Max};
  Collective collective = read_collective(node, Kind::AllReduce);
  collective.op = kOps.at(node.choice("op", {"sum", "prod", "min", "max"}));
  return exchange(node, collective, {node.input(0)}, node.input(0).type());
}

Var all_gather(Context& node) {
  const Collective collective = read_collective(node, Kind::AllGather);
  Type type = node.input(0).type();
  require(type.rank() > 0 && bits_of(type.dtype) >= 8, "it gathers whole bytes along axis 0");
  type.shape[0] *= collective.ranks;
  return exchange(node, collective, {node.input(0)}, type);
}

Var broadcast(Context& node) {
  return exchange(node, read_collective(node, Kind::Broadcast, "root"), {node.input(0)}, node.input(0).type());
}

Var send(Context& node) {
  return exchange(node, read_collective(node, Kind::Send, "peer"), {node.input(0)}, node.input(0).type());
}

Var receive(Context& node) {
  const Var like = node.optional_input(0);
  const Type type = like ? like.type() : Type{node.dtype("dtype"), shape_of(node.integers("shape"))};
  return exchange(node, read_collective(node, Kind::Receive, "peer"), {}, type);
}

}  // namespace

void add_collectives(Registry& registry) {
  registry.add("jumar.AllReduce", 1, all_reduce, "Attributes: `ranks`, `group`, and `op` (sum, prod, min or max).");
  registry.add("jumar.AllGather", 1, all_gather, "Along axis 0. Attributes: `ranks`, `group`.");
  registry.add("jumar.Broadcast", 1, broadcast, "Attributes: `ranks`, `group`, `root`.");
  registry.add("jumar.Send", 1, send, "Gives its input back. Attributes: `ranks`, `group`, `peer`.");
  registry.add("jumar.Receive", 1, receive,
               "Gives the type and shape of its input, or else of `dtype` and `shape`. Attributes as for Send.");
}

}  // namespace jumar::frontend
