// The discrete adjoint's steps on a GPU. The host knows all moves beforehand, so through explicit steps it
// only queues work. An implicit stage is refined with the factors of one rough matrix, as in
// stage_solver.hpp.
#include <algorithm>

#include "sensitivity/device/reversal.hpp"
#include "solvers/drivers/device/turn.hpp"

namespace costate::detail {
namespace {

using Entry = GpuTape::Entry;

fused::Function given_also(fused::Function function, const std::vector<fused::Binding>& kept) {
  function.given.insert(function.given.end(), kept.begin(), kept.end());
  return function;
}

/// Products in float cannot refine a solution beyond their own rounding.
double accuracy_for(const System& system) {
  const Graph& graph = *system.graph;
  const bool has_float = std::ranges::any_of(
      graph.reachable(ids_of(system.rhs)), [&](Id id) { return graph[id].type.precision == Precision::f32; });
  return std::max(costate_accuracy(system.stepping.rtol), has_float ? 1e-6 : 0);
}

class DiscreteReversal final : public GpuReversal {
 public:
  DiscreteReversal(const Context& context, fused::Function pullback)
      : space_(context.space),
        stages_(context.pass.stages),
        arrays_(context.arrays),
        context_(context.members.context),
        pullback_(space_.compile(given_also(pullback, stages_.kept()))) {
    on_gpu::Arrays one_plane = stages_.arrays;
    one_plane.planes = 1;
    arrays_.y1_bar = space_.take(one_plane.plane_size);
    space_.want<on_gpu::BeginReverseStep, on_gpu::BeginReverseRestart, on_gpu::SpreadStage>();
    if (!space_.is_implicit) return;
    arrays_.w = space_.take(one_plane.plane_size);
    solver_.emplace(space_, one_plane, context_, true);
    pullback.gradients.clear();
    product_ = &space_.compile(std::move(pullback));
    space_.want<on_gpu::FormReverseResidual, on_gpu::CorrectCostate>();
  }

  void begin(const std::vector<Outcome>& /*outcomes*/) override { pullback_.begin_gradient(); }
  void finish(std::vector<Outcome>& /*outcomes*/) override { pullback_.finish_gradient(); }

  void reverse(const Entry& entry, std::vector<Outcome>& outcomes) override {
    const int last = space_.method.last;
    work_ = {.steps = entry.kind == Entry::step ? 1U : 0U,
             .rhs_evals = static_cast<std::size_t>(entry.stages)};
    send_moves(space_, entry, outcomes);
    if (entry.kind == Entry::restart) {
      space_.launch(on_gpu::BeginReverseRestart{{arrays_}});
      enqueue_stages(0, 0);
    } else {
      space_.launch(on_gpu::BeginReverseStep{{arrays_}});
      if (entry.stages > last) space_.replay(extra_stages_, [&] { enqueue_stages(last + 1, entry.stages); });
      solver_ ? reverse_implicit_stages(entry, outcomes)
              : space_.replay(steps_, [&] { enqueue_stages(1, last); });
    }
    for (std::size_t lane = 0; lane < outcomes.size(); ++lane) {
      if (entry.moves[lane].counts && outcomes[lane].ok()) outcomes[lane].derivative_stats += work_;
    }
  }

 private:
  /// A restart's evaluation lies where stage 1 would.
  void enqueue_stages(int first, int last) {
    for (int s = last; s >= first; --s) enqueue_stage(s, &arrays_.k_bar(std::max(s, 1), 0));
  }

  void enqueue_stage(int s, const double* cotangent) {
    pullback_.enqueue(arrays_.lanes,
                      stages_.from_slot(std::max(s, 1) - 1, {context_, cotangent, arrays_.bar}));
    on_gpu::SpreadStage spread{{arrays_}, s, {}};
    std::ranges::copy(space_.method.a[s], spread.weights);
    space_.launch(spread);
  }

  void reverse_implicit_stages(const Entry& entry, const std::vector<Outcome>& outcomes) {
    constexpr int middle_stage = 2;
    factor_at(entry, middle_stage);
    for (int s = space_.method.last; s > 0; --s) {
      bool is_solved = refine(entry, s);
      send_moves(space_, entry, outcomes);
      if (!is_solved) {
        factor_at(entry, s);
        is_solved = refine(entry, s);
        send_moves(space_, entry, outcomes);
      }
      if (!is_solved) return void(space_.home.refusal = iterations_fail_on_gpu);
      enqueue_stage(s, arrays_.w);
    }
  }

  void factor_at(const Entry& entry, int stage) {
    const auto* times = reinterpret_cast<const double*>(entry.frame + (stage - 1) * arrays_.slot_bytes);
    solver_->factor(times, times + arrays_.times_size, 1);
    ++work_.factorisations;
  }

  /// Finds a stage's w. A lane ceases to count in the space's moves once it has converged.
  bool refine(const Entry& entry, int stage) {
    const on_gpu::KrylovArrays& vectors = solver_->arrays;
    std::vector<Refinement> refinements(arrays_.lanes);
    space_.launch(on_gpu::FormReverseResidual{{arrays_}, stage, true, vectors.r, vectors.weights});
    for (bool has_product = arrays_.live_rows > arrays_.states;; has_product = true) {
      if (has_product) {
        product_->run(arrays_.lanes, stages_.from_slot(stage - 1, {context_, arrays_.w, arrays_.bar}));
        space_.launch(on_gpu::FormReverseResidual{{arrays_}, stage, false, vectors.r, vectors.weights});
        ++work_.rhs_evals;
      }
      solver_->solve();
      const GpuStages::Found found = space_.find(on_gpu::CorrectCostate{{arrays_}, stage, vectors.x});
      for (std::size_t lane = 0; lane < found.size(); ++lane) {
        Correction correction;
        COSTATE_EACH(i, 4) correction.largest[i].add(found[lane].largest[i]);
        const Convergence::Verdict verdict = refinements[lane].judge(correction.share(), accuracy_);
        // What is not finite for another reason fails its member.
        if (verdict == Convergence::diverged && (is_finite(correction.share()) || solver_->has_failed(lane)))
          return false;
        space_.moves[lane].counts = verdict == Convergence::goes_on;
      }
      if (std::ranges::none_of(space_.moves, &on_gpu::Move::counts)) return true;
      space_.send(entry.frame);
    }
  }

  GpuSpace& space_;
  const GpuStages& stages_;
  on_gpu::ReverseArrays& arrays_;
  const double* context_;
  fused::Program& pullback_;
  GpuSpace::Recordings steps_, extra_stages_;
  Stats work_;  // For the current entry.

  // For implicit steps.
  std::optional<GpuLinearSolver> solver_;
  fused::Program* product_ = nullptr;  // The pullback without the gradient.
  const double accuracy_ = accuracy_for(space_.system);
};

}  // namespace

std::unique_ptr<GpuReversal> discrete_reversal(const GpuReversal::Context& context,
                                               fused::Function pullback) {
  return std::make_unique<DiscreteReversal>(context, std::move(pullback));
}

}  // namespace costate::detail
