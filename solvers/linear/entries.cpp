#include "solvers/linear/entries.hpp"

#include <algorithm>
#include <cmath>

#include "src/device/numbers.hpp"

namespace costate::detail {
namespace {

/// The most lanes of one product. On the CPU they should stay in the cache; on a GPU, calls should be few.
std::size_t widest_product(const Products::Profile& profile) {
  const std::size_t entries = profile.uses_gpu ? 1 << 25 : 1 << 20, lanes = profile.uses_gpu ? 4096 : 256;
  return std::clamp<std::size_t>(entries / profile.entries, 1, lanes);
}

}  // namespace

// Products run on whole vector registers of lanes. A remainder would take other code, which rounds
// differently, and a lane's bits would then depend on how many others there are.
JacobianEntries::JacobianEntries(const StageEquations& equations, Structure structure)
    : system_(equations.system),
      structure_(std::move(structure)),
      products_(equations, false),
      pack_(products_.profile().has_float ? 8 : 4),
      widest_(round_up(widest_product(products_.profile()), pack_)) {}

void JacobianEntries::evaluate(const Points& points) {
  const auto [lanes, t, y, context] = points;
  if (lanes == 0) return;
  const int colours = structure_.colours.columns();
  const std::size_t count = static_cast<std::size_t>(lanes) * colours, calls = (count - 1) / widest_ + 1;
  tasks_.resize(round_up((count - 1) / calls + 1, pack_));
  compressed_.resize(pattern().rows * tasks_.size());
  values_.resize(std::max(values_.size(), lanes * pattern().indices.size()));
  for (int lane = 0, colour = 0; lane < lanes;) {
    for (Task& task : tasks_) {
      task = lane < lanes ? Task{lane, structure_.colours.column(colour)} : Task{lanes - 1, {}};
      if (++colour == colours) colour = 0, ++lane;
    }
    replicate(t, 1, lanes, t_);
    replicate(y, system_.rows, lanes, y_);
    replicate(context, system_.context_rows, lanes, context_);
    seed();
    if (!products_.multiply(static_cast<int>(tasks_.size()), t_.data(), y_.data(), context_.data(),
                            seeds_.data(), compressed_.data())) {
      std::ranges::replace_if(
          compressed_, [](double value) { return !std::isfinite(value); }, 0.0);
    }
    collect();
  }
}

void JacobianEntries::replicate(const double* from, int rows, int lanes, std::vector<double>& to) const {
  to.resize(rows * tasks_.size());
  double* out = to.data();
  for (int row = 0; row < rows; ++row, from += lanes) {
    for (const Task& task : tasks_) *out++ = from[task.lane];
  }
}

void JacobianEntries::seed() {
  const std::size_t width = tasks_.size();
  seeds_.assign(compressed_.size(), 0.0);
  for (std::size_t i = 0; i < width; ++i) {
    for (const int column : tasks_[i].columns) seeds_[column * width + i] = 1;
  }
}

void JacobianEntries::collect() {
  const std::size_t width = tasks_.size();
  for (std::size_t i = 0; i < width; ++i) {
    double* values = &values_[tasks_[i].lane * pattern().indices.size()];
    for (const int column : tasks_[i].columns) {
      double* out = values + pattern().starts[column];
      for (const int row : pattern().column(column)) *out++ = compressed_[row * width + i];
    }
  }
}

}  // namespace costate::detail
