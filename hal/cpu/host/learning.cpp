#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "hal/cpu/host/forest.hpp"
#include "hal/cpu/host/host.hpp"

namespace jumar::hal::cpu {
namespace {

/// Walks that advance together, so that their loads overlap.
constexpr int kWalks = 8;
/// Rows that visit a group of trees while it is in the cache.
constexpr int64_t kRowBlock = 64;

template <class T>
void walk_to_leaves(const ForestNode* nodes, const T* row, int32_t (&at)[kWalks]) {
  for (int32_t moved = 1; moved != 0;) {
    moved = 0;
#pragma GCC unroll 8
    for (int32_t& index : at) {
      const ForestNode& node = nodes[index];
      const double value = row[node.feature];
      const int outcome = ((value >= node.low) & (value <= node.high)) + ForestNode::kMissing * std::isnan(value);
      moved |= index ^ node.next[outcome];
      index = node.next[outcome];
    }
  }
}

void add_votes(const ForestNode& leaf, const ForestVote* votes, ForestAggregate aggregate, double* scores) {
  const ForestVote* end = votes + static_cast<int64_t>(leaf.high);
  for (const ForestVote* vote = votes + static_cast<int64_t>(leaf.low); vote != end; ++vote) {
    double& score = scores[vote->target];
    score = aggregate == ForestAggregate::Min   ? std::fmin(score, vote->weight)
            : aggregate == ForestAggregate::Max ? std::fmax(score, vote->weight)
                                                : score + vote->weight;
  }
}

void forest(const Operands& io) {
  const Tensor x = io.input(0);
  const auto* nodes = data_of<ForestNode>(io.input(1));
  const std::span roots = io.input(2).values<int32_t>();
  const auto* votes = data_of<ForestVote>(io.input(3));
  const Tensor y = io.output(0);
  const auto aggregate = static_cast<ForestAggregate>(io.integer("aggregate"));
  const bool extreme = aggregate == ForestAggregate::Min || aggregate == ForestAggregate::Max;
  const int64_t features = x.shape()[1];
  const int64_t targets = y.shape()[1];
  const int64_t trees = std::ssize(roots);

  io.for_ranges(x.shape()[0], 32.0 * trees, [&](int64_t begin, int64_t end) {
    const std::span scores = y.values<double>().subspan(begin * targets, (end - begin) * targets);
    std::ranges::fill(scores, extreme ? std::numeric_limits<double>::quiet_NaN() : 0);
    for (int64_t block = begin; block < end; block += kRowBlock) {
      for (int64_t tree = 0; tree < trees; tree += kWalks) {
        const int64_t walks = std::min<int64_t>(kWalks, trees - tree);
        for (int64_t row = block; row < std::min(end, block + kRowBlock); ++row) {
          int32_t at[kWalks];
          for (int i = 0; i < kWalks; ++i) at[i] = roots[tree + (i < walks ? i : 0)];
          x.dtype() == DType::F32 ? walk_to_leaves(nodes, data_of<float>(x) + row * features, at)
                                  : walk_to_leaves(nodes, data_of<double>(x) + row * features, at);
          for (int i = 0; i < walks; ++i) add_votes(nodes[at[i]], votes, aggregate, data_of<double>(y) + row * targets);
        }
      }
    }
    for (double& score : scores) {
      if (extreme && std::isnan(score)) score = 0;
      if (aggregate == ForestAggregate::Average && trees > 0) score /= trees;
    }
  });
}

/// The standard normal distribution's quantile, by Newton's method on the logarithm of its tail. That is concave, so
/// the steps close in from one side.
double normal_quantile(double probability) {
  if (probability > 0.5) return -normal_quantile(1 - probability);
  if (probability == 0) return -std::numeric_limits<double>::infinity();
  double x = -std::sqrt(-2 * std::log(2 * probability));
  for (int i = 0; i < 8; ++i) {
    const double tail = std::erfc(-x / std::numbers::sqrt2) / 2;
    const double density = std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
    x -= std::log(tail / probability) * tail / density;
  }
  return x;
}

void probit(const Operands& io) {
  const std::span probabilities = io.input(0).values<double>();
  double* quantiles = data_of<double>(io.output(0));
  io.for_ranges(std::ssize(probabilities), 1000, [&](int64_t begin, int64_t end) {
    std::ranges::transform(probabilities.subspan(begin, end - begin), quantiles + begin, normal_quantile);
  });
}

/// (F32 pairs[N, K * (K - 1) / 2]) -> F32[N, K]: class probabilities from those of each class against each later one.
/// This is the second method of Wu, Lin and Weng (2004), stopped where LIBSVM stops, since models are fitted to that.
void couple_probabilities(const Operands& io) {
  const Tensor pairs = io.input(0);
  const Tensor y = io.output(0);
  const int64_t k = y.shape()[1];
  io.for_ranges(y.shape()[0], 20.0 * k * k, [&](int64_t begin, int64_t end) {
    std::vector<double> q;
    std::vector<double> p;
    std::vector<double> qp(k);
    for (int64_t row = begin; row < end; ++row) {
      q.assign(k * k, 0);
      const float* pair = data_of<float>(pairs) + row * pairs.shape()[1];
      for (int64_t i = 0; i < k; ++i) {
        for (int64_t j = i + 1; j < k; ++j) {
          const double first = std::clamp<double>(*pair++, 1e-7, 1 - 1e-7);
          q[i * k + i] += (1 - first) * (1 - first);
          q[j * k + j] += first * first;
          q[i * k + j] = q[j * k + i] = -first * (1 - first);
        }
      }
      p.assign(k, 1.0 / k);
      for (int64_t round = 0; round < std::max<int64_t>(100, k); ++round) {
        io.poll();
        for (int64_t i = 0; i < k; ++i) qp[i] = std::inner_product(p.begin(), p.end(), &q[i * k], 0.0);
        double pqp = std::inner_product(p.begin(), p.end(), qp.begin(), 0.0);
        if (std::ranges::all_of(qp, [&](double value) { return std::abs(value - pqp) < 0.005 / k; })) break;
        for (int64_t i = 0; i < k; ++i) {
          const double step = (pqp - qp[i]) / q[i * k + i];
          p[i] += step;
          pqp = (pqp + step * (step * q[i * k + i] + 2 * qp[i])) / ((1 + step) * (1 + step));
          for (int64_t j = 0; j < k; ++j) {
            qp[j] = (qp[j] + step * q[i * k + j]) / (1 + step);
            p[j] /= 1 + step;
          }
        }
      }
      std::ranges::copy(p, data_of<float>(y) + row * k);
    }
  });
}

}  // namespace

HostKernels learning_kernels() {
  return {{"Forest", forest}, {"Probit", probit}, {"CoupleProbabilities", couple_probabilities}};
}

}  // namespace jumar::hal::cpu
