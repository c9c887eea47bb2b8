#include "sensitivity/discrete/stage_solver.hpp"

#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {
namespace {

Points points_of(const Tape::Entry& entry, int stage) {
  const Tape::Evaluation& at = entry.evaluations[stage - 1];
  return {entry.lanes, at.t, at.y, entry.context};
}

}  // namespace

StageSolver::StageSolver(PreparedModel& prepared)
    : matrix_(prepared.newton()),
      products_(matrix_.equations(), true),
      accuracy_(costate_accuracy(prepared.options.rtol)) {}

Stats StageSolver::solve(const Tape::Entry& entry, int stage, std::span<const int> lanes, const double* h,
                         double* w) {
  work_ = {};
  if (stage == entry.stages) {
    gamma_.resize(entry.lanes);
    for (const int lane : lanes) gamma_[lane] = entry.method->diagonal * h[lane];
    refined_.clear();
    direct_.clear();
    (matrix_.is_costly() ? refined_ : direct_).assign(lanes.begin(), lanes.end());
    constexpr int middle_stage = 2;
    factor(points_of(entry, middle_stage), refined_, false);
  }
  const Points points = points_of(entry, stage);
  if (!refined_.empty()) refine(points, w);
  factor(points, direct_, true);
  for (const int lane : direct_) {
    const Side side{w + lane, static_cast<std::size_t>(entry.lanes)};
    matrix_.solve(lane, {&side, 1}, true, accuracy_);
  }
  return work_;
}

void StageSolver::factor(const Points& points, std::span<const int> lanes, bool whole) {
  if (lanes.empty()) return;
  matrix_.linearise(points);
  for (const int lane : lanes) matrix_.factor(lane, gamma_[lane], whole);
  ++work_.factorisations;
}

void StageSolver::refine(const Points& points, double* w) {
  const std::vector<double>& mass = matrix_.equations().mass;
  const std::size_t lanes = points.lanes, entries = mass.size() * lanes;
  b_.assign(w, w + entries);
  correction_ = b_;
  std::vector<Open> open;
  for (const int lane : refined_) {
    for (std::size_t i = lane; i < entries; i += lanes) w[i] = 0;
    open.push_back({lane});
  }
  for (;;) {
    std::size_t kept = 0;
    for (Open own : open) {
      if (correct(own, points, w)) open[kept++] = own;
    }
    open.resize(kept);
    if (open.empty()) return;
    products_.multiply(points.lanes, points.t, points.y, points.context, w, correction_.data());
    ++work_.rhs_evals;
    for (const Open& own : open) {
      for (std::size_t row = 0, i = own.lane; i < entries; ++row, i += lanes)
        correction_[i] = b_[i] - mass[row] * w[i] + gamma_[own.lane] * correction_[i];
    }
  }
}

bool StageSolver::correct(Open& own, const Points& points, double* w) {
  const std::size_t lanes = points.lanes;
  const Side side{&correction_[own.lane], lanes};
  matrix_.solve(own.lane, {&side, 1}, true);
  Correction correction;
  for (std::size_t i = own.lane; i < b_.size(); i += lanes)
    correction.add(correction_[i], w[i] += correction_[i], points.y[i]);
  const Convergence::Verdict verdict = own.refinement.judge(correction.share(), accuracy_);
  if (verdict != Convergence::diverged) return verdict == Convergence::goes_on;
  for (std::size_t i = own.lane; i < b_.size(); i += lanes) w[i] = b_[i];
  std::erase(refined_, own.lane);
  direct_.push_back(own.lane);
  return false;
}

}  // namespace costate::detail
