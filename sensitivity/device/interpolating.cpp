// The interpolating adjoint's steps on a GPU; costate_equations.hpp says what it solves. All lanes go back
// through one round of the tape at a time, each with its own steps, and stop at their outputs in it.
#include <algorithm>
#include <numeric>

#include "sensitivity/common/pullback.hpp"
#include "sensitivity/device/reversal.hpp"
#include "sensitivity/interpolating/costate_equations.hpp"
#include "sensitivity/interpolating/quadrature.hpp"
#include "solvers/control/stepping_loop.hpp"
#include "solvers/drivers/device/kernels/costate.hpp"
#include "solvers/drivers/device/turn.hpp"

namespace costate::detail {
namespace {

using Entry = GpuTape::Entry;

fused::Function rates_of(const System& system, const Signature& backward) {
  const std::vector<Expr>& rates = backward.outputs[0];
  fused::Function function;
  function.reads(backward.inputs[0]).in_frame().reads(backward.inputs[3], rows_of(rates)).in_frame();
  function.reads(system.context).writes(rates).reads(system.state);
  return function.reads(std::span(backward.inputs[2]).subspan(system.context.size()));
}

class InterpolatingReversal final : public GpuReversal {
 public:
  InterpolatingReversal(const Context& context, const CostateEquations& equations)
      : space_(context.space),
        members_(context.members),
        pass_(context.pass),
        arrays_(context.arrays),
        lines_(context.prepared.run.timelines),
        stepping_(backward_stepping(context.prepared, rows_of(equations.backward.outputs[0]))),
        stages_(space_, {.rhs = rates_of(system_, equations.backward),
                         .stepping = stepping_,
                         .context = members_.context,
                         .seed_context = members_.sizes,
                         .solution = pass_.pieces()}) {
    members_.want_sizes();
    on_gpu::Arrays& own = stages_.arrays;
    std::vector<int> rows(own.rows);
    std::iota(rows.begin(), rows.end(), 0);
    own.group_count = own.rows;
    own.group_of_row = space_.keep(rows);
    own.group_atol = space_.matrix(own.rows);
    space_.want<on_gpu::MeasureCotangents, on_gpu::SetTolerances, on_gpu::WriteNode>();
    if (!system_.scales.groups.empty()) {
      units_ = space_.matrix(system_.rows);
      row_sizes_ = &members_.compile_sizes(system_.sizes.of_rows);
    }
    if (equations.quadrature.gradients.empty()) return;
    fused::Function quadrature;
    for (const std::vector<Expr>& input : equations.quadrature.inputs) quadrature.reads(input);
    quadrature.gradients = equations.quadrature.gradients;
    quadrature_ = &space_.compile(std::move(quadrature));
  }

  void after_solve() override {
    if (units_ == nullptr) return;
    members_.find_sizes(*row_sizes_, units_);
    pass_.write_peaks(units_);
  }

  void begin(const std::vector<Outcome>& /*outcomes*/) override {
    StepFacts facts = facts_of(stepping_);
    facts.detects_stiffness = false;  // Its steps are no longer than the solve's.
    lanes_.clear();
    for (const Timeline& line : lines_) {
      lanes_.push_back({static_cast<int>(lanes_.size()),
                        facts,
                        settings_of(stepping_),
                        {{line.span.end, line.span.start}, stepping_},
                        line.span.end});
    }
    stages_.start();
    space_.wait();
    zero(space_.on_device(stages_.arrays.y, stages_.arrays.plane_size));
    set_tolerances();
    if (quadrature_ != nullptr) quadrature_->begin_gradient();
  }

  void reverse(const Entry& entry, std::vector<Outcome>& outcomes) override {
    std::vector<GpuLane*> open;
    for (GpuLane& m : lanes_) {
      if (entry.moves[m.index].counts && outcomes[m.index].ok() && m.control.outcome.ok()) open.push_back(&m);
    }
    if (entry.kind == Entry::restart) {
      for (GpuLane* m : open) m->fresh = true;
      return;
    }
    const on_gpu::Pieces& pieces = pass_.pieces();
    space_.copy(reinterpret_cast<const double*>(entry.frame), pieces.numbers, pieces.place(entry.stages));
    for (GpuLane* m : open) {
      const on_gpu::Move& piece = entry.moves[m->index];
      m->t = piece.t_end;
      m->next_output = static_cast<int>(piece.end_output - lines_[m->index].first);
      m->control.interior = {piece.earliest, piece.latest};
      if (m->control.size == 0) m->control.size = std::abs(piece.h());
    }
    while (!open.empty() && space_.home.refusal.empty()) {
      add_outputs(open, entry.moves);
      std::erase_if(open,
                    [&](const GpuLane* m) { return m->control.done || m->t == entry.moves[m->index].t; });
      if (!open.empty()) step_to_stops(open);
    }
  }

  void finish(std::vector<Outcome>& outcomes) override {
    if (quadrature_ != nullptr) quadrature_->finish_gradient();
    for (const GpuLane& m : lanes_) {
      if (m.control.outcome.status == Status::step_too_small && system_.has_roots())
        space_.home.refusal = "only there can the interpolating adjoint cross a root of zero";
      merge(outcomes[m.index], m.control.outcome, Pass::backward);
    }
  }

 private:
  /// The group that `take_round` and `attempt_step` work on.
  struct Turn : GpuTurn {
    void attempt() {
      attempt_step(*this);
      if (iterates() && !count_iterations()) space.home.refusal = iterations_fail_on_gpu;
    }
    bool needs_interpolant(const GpuLane& /*m*/) const { return owner.quadrature_ != nullptr; }
    static void look_for_features() {}
    static void inspect() {}
    static void arrive() {}

    void record() const {
      plan_moves([](const GpuLane& m) { return m.accepted; });
      space.send(stages.tape.room());
      if (owner.quadrature_ != nullptr && any([](const GpuLane& m) { return m.accepted; }))
        space.replay(owner.nodes_, [&] { owner.enqueue_quadrature(); });
      space.launch(on_gpu::FinishStep{{stages.arrays}, {}});
    }

    InterpolatingReversal& owner;
  };

  void set_tolerances() {
    for (const GpuLane& m : lanes_) {
      const Timeline& line = lines_[m.index];
      int first = 0;
      while (first < line.count && line.time(first) == line.span.start) ++first;
      space_.moves[m.index] = {
          .first_output = static_cast<unsigned>(line.first + first),
          .end_output = static_cast<unsigned>(line.first + pass_.outputs_reached(m.index)),
          .counts = true};
    }
    space_.send();
    const GpuStages::Found found =
        space_.find(on_gpu::MeasureCotangents{{arrays_}, members_.outputs(), units_});
    for (std::size_t lane = 0; lane < found.size(); ++lane) {
      const double largest = found[lane].largest[0];
      space_.moves[lane].number =
          largest > 0 ? least_significant(std::array{largest, 1 / found[lane].largest[1]}, least_share_) : 1;
    }
    space_.send();
    space_.launch(on_gpu::SetTolerances{{stages_.arrays}, units_, arrays_.rows});
  }

  /// Takes in the outputs at each lane's time, and sets its stop: the output before, or the start of its
  /// piece.
  void add_outputs(std::span<GpuLane* const> open, const on_gpu::Move* pieces) {
    std::ranges::fill(space_.moves, on_gpu::Move{});
    for (GpuLane* m : open) {
      const Timeline& line = lines_[m->index];
      const on_gpu::Move& piece = pieces[m->index];
      const auto has_output = [&] { return line.first + m->next_output > piece.first_output; };
      on_gpu::Move& move = space_.moves[m->index];
      move.end_output = line.first + m->next_output;
      while (has_output() && line.time(m->next_output - 1) == m->t) --m->next_output;
      move.first_output = line.first + m->next_output;
      move.counts = move.first_output < move.end_output;
      m->fresh = m->fresh || move.counts;
      m->control.origin = m->t;
      m->control.stop = has_output() ? line.time(m->next_output - 1) : piece.t;
      m->control.count = 0;
      reach_for_stop(m->control, stepping_, std::abs(m->control.stop - m->t));
    }
    if (std::ranges::none_of(space_.moves, &on_gpu::Move::counts)) return;
    space_.send();
    space_.launch(on_gpu::AddOutputs{{arrays_}});
  }

  /// What is stepped has the projections too, so the costate is copied in and out.
  void step_to_stops(std::vector<GpuLane*> stepping) {
    const on_gpu::Arrays& own = stages_.arrays;
    space_.launch(on_gpu::CopyItems{own.lanes, arrays_.rows, arrays_.costate, arrays_.rows, own.y, own.rows});
    while (!stepping.empty() && space_.home.refusal.empty()) {
      Turn turn{{space_, stages_, lanes_, stepping}, *this};
      take_round(turn);
      std::erase_if(stepping, [](const GpuLane* m) { return m->arriving || m->control.done; });
    }
    space_.launch(on_gpu::CopyItems{own.lanes, arrays_.rows, own.y, own.rows, arrays_.costate, arrays_.rows});
  }

  void enqueue_quadrature() {
    for (const auto [at, weight] : gauss_rule(space_.method.terms)) {
      space_.launch(
          on_gpu::WriteNode{{stages_.arrays}, pass_.pieces(), at, weight, times_, states_, arrays_.bar});
      quadrature_->enqueue(arrays_.lanes, {{times_, states_, members_.context, arrays_.bar}});
    }
  }

  GpuSpace& space_;
  const System& system_ = space_.system;
  GpuMembers& members_;
  GpuPass& pass_;
  const on_gpu::ReverseArrays& arrays_;
  const std::vector<Timeline>& lines_;
  const Stepping stepping_;
  const double least_share_ = least_share(system_, stepping_.atol[0]);
  GpuStages stages_;
  std::vector<GpuLane> lanes_;  // `next_output` counts the outputs that are still to be taken in.

  double* units_ = nullptr;  // The peaks of the rows, under an automatic tolerance.
  fused::Program *row_sizes_ = nullptr, *quadrature_ = nullptr;
  double *times_ = space_.matrix(1), *states_ = space_.matrix(system_.rows);  // At a node.
  GpuSpace::Recordings nodes_;
};

}  // namespace

std::unique_ptr<GpuReversal> interpolating_reversal(const GpuReversal::Context& context) {
  return std::make_unique<InterpolatingReversal>(
      context, CostateEquations(context.space.system, context.prepared.options.seed, false));
}

}  // namespace costate::detail
