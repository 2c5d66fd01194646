#include "runtime/onnx/ops/rotary.hpp"

#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/heads.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Rotary position embeddings: ONNX's operator, and ONNX Runtime's two.

namespace jumar::frontend {
namespace {

using namespace ops;

/// Rotates pairs of elements at the start of each head. `input` has rank 4, with its heads along `head_axis`.
/// `angles` has the row of each token: [batch, length, pairs].
Var rotate(Var input, int head_axis, const RotaryTables& angles, bool interleaved) {
  const Var x = widened(input);
  const Size pairs = angles.cosines.dim(2);
  const Size rotated = 2 * pairs;
  require(x.builder->symbols().less_or_equal(rotated, x.dim(3)), "the rotated size exceeds the head size");
  const Var cosine = unsqueeze(cast(angles.cosines, x.dtype()), {head_axis});
  const Var sine = unsqueeze(cast(with_size(angles.sines, 2, pairs, "the sines"), x.dtype()), {head_axis});

  const Var first = slice(x, 3, 0, pairs, interleaved ? 2 : 1);
  const Var second = interleaved ? slice(x, 3, 1, pairs, 2) : slice(x, 3, pairs, pairs);
  std::vector<Var> parts = {first * cosine - second * sine, first * sine + second * cosine};
  if (interleaved) {
    const Var side_by_side = concat({unsqueeze(parts[0], {4}), unsqueeze(parts[1], {4})}, 4);
    parts = {reshape(side_by_side, joined(sizes_between(x, 0, 3), {rotated}))};
  }
  parts.push_back(slice(x, 3, rotated, x.dim(3) - rotated));
  return cast(concat(parts, 3), input.dtype());
}

/// The same for [batch, heads, length, size] or for [batch, length, heads * size], whose heads are given as
/// `with_heads`. They stay where they are in either layout, so that nothing is transposed.
Var rotate_in_layout(Var input, Var with_heads, const RotaryTables& angles, bool interleaved) {
  const int head_axis = input.rank() == 4 ? 1 : 2;
  return reshape(rotate(swap_axes(with_heads, 1, head_axis), head_axis, angles, interleaved), input.shape());
}

RotaryTables rows_at(const RotaryTables& tables, Var positions) {
  return {gather(with_rank(tables.cosines, 2, "the cosines"), positions),
          gather(with_rank(tables.sines, 2, "the sines"), positions)};
}

Var rotary_embedding(Context& node) {
  const Var x = with_heads(node, node.input(0), "num_heads");
  const int64_t stated = node.integer("rotary_embedding_dim", 0);
  const Size pairs = divide_evenly(node.symbols(), stated == 0 ? x.dim(3) : stated, 2, "a rotary size");
  RotaryTables angles = {node.input(1), node.input(2)};
  if (const Var ids = node.optional_input(3)) angles = rows_at(angles, ids);
  require(angles.cosines.rank() == 3 && angles.sines.rank() == 3,
          "the caches need rank 3, or rank 2 with position ids of rank 2");
  angles.cosines = with_size(angles.cosines, 2, pairs, "the cosines");
  return rotate_in_layout(node.input(0), x, angles, node.flag("interleaved"));
}

/// What com.microsoft's RotaryEmbedding and MRotaryEmbedding have in common.
struct MicrosoftRotary {
  Var heads;  // the input, as [batch, heads, length, size]
  RotaryTables tables;
};

MicrosoftRotary read_microsoft_rotary(Context& node) {
  // It only lifts ONNX Runtime's check that the tables are as long as the input.
  node.ignore("is_packed_batching");
  const Var x = node.input(0);
  const int64_t width = node.symbols().pin(with_rank(node.input(2), 2, "the cosines").dim(1));
  const int64_t stated = node.integer("rotary_embedding_dim", 0);
  const int64_t pairs = stated == 0 ? width : stated / 2;
  require(pairs > 0 && pairs <= width && stated % 2 == 0, "the caches must have half the rotated size or head size");
  // Caches that are as wide as half a head may serve a smaller rotated size. ONNX Runtime then reads their elements
  // as rows of the smaller width.
  const auto table = [&](size_t index) {
    const Var cache = with_shape(node.input(index), node.input(2).shape(), "a cache");
    if (pairs == width) return cache;
    const Size& rows = cache.dim(0);
    return reshape(slice(reshape(cache, {rows * width}), 0, 0, rows * pairs), {rows, pairs});
  };
  int64_t heads = node.integer("num_heads", 0);
  if (heads <= 0 && x.rank() != 4) heads = node.symbols().pin(x.dim(-1)) / (2 * width);
  return {.heads = x.rank() == 4 ? x : split_heads(x, heads), .tables = {table(2), table(3)}};
}

Var microsoft_rotary_embedding(Context& node) {
  node.ignore("scale");  // as ONNX Runtime does
  const auto [heads, tables] = read_microsoft_rotary(node);
  Var ids = node.input(1);
  // A single number is the position from which the tokens count up.
  if (ids.rank() < 2) ids = ids + iota(node.builder(), ids.dtype(), {heads.dim(2)});
  const RotaryTables angles = rows_at(tables, broadcast_to(ids, {heads.dim(0), heads.dim(2)}));
  return rotate_in_layout(node.input(0), heads, angles, node.flag("interleaved"));
}

constexpr int64_t kPositionStreams = 3;  // time, height and width

/// Which stream of positions each pair of elements follows.
Dims streams_of_pairs(Context& node, int64_t pairs) {
  const Dims& sections = node.integers("mrope_section");
  require(sections.size() == kPositionStreams, "'mrope_section' must have three numbers");
  for (const int64_t section : sections) require(section >= 0 && section <= pairs, "'mrope_section' is out of range");
  require(sections[0] + sections[1] + sections[2] == pairs, "'mrope_section' must add up to {}", pairs);
  const int64_t layout = node.integer("mrope_layout", 0);
  require(layout == 0 || layout == 1, "'mrope_layout' must be 0 or 1");

  Dims streams;
  if (layout == 0) {
    for (int64_t stream = 0; stream < kPositionStreams; ++stream) {
      streams.insert(streams.end(), sections[stream], stream);
    }
    return streams;
  }
  // The streams take turns, and time takes the turns of a stream that has had its share.
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const int64_t stream = pair % kPositionStreams;
    streams.push_back(pair / kPositionStreams < sections[stream] ? stream : 0);
  }
  return streams;
}

Var multimodal_rotary_embedding(Context& node) {
  const auto [heads, tables] = read_microsoft_rotary(node);
  const Var ids = with_shape(node.input(1), {kPositionStreams, heads.dim(0), heads.dim(2)}, "position_ids");
  const Var streams = integers(node.builder(), streams_of_pairs(node, node.symbols().pin(tables.cosines.dim(1))));
  const float scale = node.real("scale", 1);
  const auto mixed = [&](Var table) {
    Var rows = gather(table, element_at(ids, 0, 0));
    for (int64_t stream = 1; stream < kPositionStreams; ++stream) {
      const Var follows = binary(BinaryOp::Equal, streams, static_cast<double>(stream));
      rows = select(follows, gather(table, element_at(ids, 0, stream)), rows);
    }
    return widened(rows) * scale;
  };
  return rotate_in_layout(node.input(0), heads, {mixed(tables.cosines), mixed(tables.sines)}, node.flag("interleaved"));
}

}  // namespace

Var rotate_at(Var x, Var positions, const RotaryTables& tables, bool interleaved) {
  return rotate(x, 1, rows_at(tables, broadcast_to(positions, {x.dim(0), x.dim(2)})), interleaved);
}

void add_rotary(Registry& registry) {
  registry.add("RotaryEmbedding", 23, rotary_embedding);
  registry.add("com.microsoft.MRotaryEmbedding", 1, multimodal_rotary_embedding);
  registry.add("com.microsoft.RotaryEmbedding", 1, microsoft_rotary_embedding);
}

}  // namespace jumar::frontend
