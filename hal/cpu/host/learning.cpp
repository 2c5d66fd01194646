#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "hal/cpu/host/host.hpp"

// The steps that turn a classifier's scores into probabilities.

namespace jumar::hal::cpu {
namespace {

/// The standard normal distribution's quantile, by Newton's method on the logarithm of its tail. That is concave, so
/// the steps close in from one side.
double normal_quantile(double probability) {
  if (probability > 0.5) return -normal_quantile(1 - probability);
  if (probability == 0) return -std::numeric_limits<double>::infinity();
  double x = -std::sqrt(-2 * std::log(2 * probability));
  constexpr int kSteps = 8;
  for (int i = 0; i < kSteps; ++i) {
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

/// Finds class probabilities from the probability of each class against each later one. This is the second method of
/// Wu, Lin and Weng (2004), which minimises p'Qp over probabilities p. It stops where LIBSVM stops, since models are
/// fitted to that.
class PairwiseCoupling {
 public:
  explicit PairwiseCoupling(int64_t classes) : classes_(classes), qp_(classes) {}

  const std::vector<double>& solve(const float* pairs) {
    fill_matrix(pairs);
    p_.assign(classes_, 1.0 / classes_);
    for (int64_t round = 0; round < std::max(kLeastRoundLimit, classes_); ++round) {
      if (!improve()) break;
    }
    return p_;
  }

 private:
  static constexpr double kLeastProbability = 1e-7;
  static constexpr double kTolerance = 0.005;
  static constexpr int64_t kLeastRoundLimit = 100;

  double& q(int64_t row, int64_t column) { return q_[row * classes_ + column]; }

  void fill_matrix(const float* pairs) {
    q_.assign(classes_ * classes_, 0);
    for (int64_t i = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j) {
        const double first_wins = std::clamp<double>(*pairs++, kLeastProbability, 1 - kLeastProbability);
        const double second_wins = 1 - first_wins;
        q(i, i) += second_wins * second_wins;
        q(j, j) += first_wins * first_wins;
        q(i, j) = -first_wins * second_wins;
        q(j, i) = q(i, j);
      }
    }
  }

  /// Updates each probability in turn. Returns false, and changes nothing, if they are close enough already.
  bool improve() {
    for (int64_t i = 0; i < classes_; ++i) qp_[i] = std::inner_product(p_.begin(), p_.end(), &q(i, 0), 0.0);
    double pqp = std::inner_product(p_.begin(), p_.end(), qp_.begin(), 0.0);
    if (std::ranges::all_of(qp_, [&](double value) { return std::abs(value - pqp) < kTolerance / classes_; })) {
      return false;
    }
    for (int64_t i = 0; i < classes_; ++i) {
      const double step = (pqp - qp_[i]) / q(i, i);
      p_[i] += step;
      pqp = (pqp + step * (step * q(i, i) + 2 * qp_[i])) / ((1 + step) * (1 + step));
      for (int64_t j = 0; j < classes_; ++j) {
        qp_[j] = (qp_[j] + step * q(i, j)) / (1 + step);
        p_[j] /= 1 + step;
      }
    }
    return true;
  }

  int64_t classes_;
  std::vector<double> q_;
  std::vector<double> p_;
  std::vector<double> qp_;  // the product of Q and p
};

/// (F32 pairs[N, K * (K - 1) / 2]) -> F32[N, K]
void couple_probabilities(const Operands& io) {
  const Tensor pairs = io.input(0);
  const Tensor y = io.output(0);
  const int64_t classes = y.shape()[1];
  io.for_ranges(y.shape()[0], 20.0 * classes * classes, [&](int64_t begin, int64_t end) {
    PairwiseCoupling coupling(classes);
    for (int64_t row = begin; row < end; ++row) {
      io.poll();
      std::ranges::copy(coupling.solve(data_of<float>(pairs) + row * pairs.shape()[1]),
                        data_of<float>(y) + row * classes);
    }
  });
}

}  // namespace

HostKernels learning_kernels() { return {{"Probit", probit}, {"CoupleProbabilities", couple_probabilities}}; }

}  // namespace jumar::hal::cpu
