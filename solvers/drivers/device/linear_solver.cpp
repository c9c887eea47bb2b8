#include "solvers/drivers/device/linear_solver.hpp"

#include <algorithm>

#include "solvers/linear/products.hpp"

namespace costate::detail {
namespace {

using on_gpu::Phase;

/// Every solve is part of an iteration whose rough matrix leaves about this share of the error anyway.
constexpr double accuracy = 1e-2;

fused::Function product_of(const StageEquations& equations) {
  const Signature signature = product_signature(equations, false);
  fused::Function function;
  for (const std::vector<Expr>& input : signature.inputs) function.reads(input);
  return function.writes(signature.outputs[0]);
}

}  // namespace

GpuLinearSolver::GpuLinearSolver(GpuSpace& space, const on_gpu::Arrays& like, const double* context,
                                 bool transposed)
    : space_(space),
      pattern_(space.home.pattern.value()),
      context_(context),
      product_(space.compile(product_of(pattern_.equations))),
      colours_(space.keep(pattern_.colours)),
      flags_(space.device, Device::cpu(), Memory::mapped, like.planes * space.capacity, Precision::f32) {
  arrays.rows = like.rows;
  arrays.size = pattern_.equations.size();
  arrays.entries_each = pattern_.columns.size();
  arrays.starts = space.keep(pattern_.starts);
  arrays.columns = space.keep(pattern_.columns);
  arrays.mirrors = transposed ? space.keep(pattern_.mirrors) : nullptr;
  arrays.diagonals = space.keep(pattern_.diagonals);
  arrays.values = space.matrix(arrays.entries_each);
  arrays.factors = space.matrix(arrays.entries_each);
  arrays.transposed = transposed;
  arrays.planes = like.planes;
  arrays.plane_size = like.plane_size;
  for (double** vector : {&arrays.x, &arrays.r, &arrays.p, &arrays.v, &arrays.z, &arrays.t, &arrays.weights})
    *vector = space.take(like.planes * like.plane_size);
  arrays.iterations = space.take<on_gpu::Iteration>(like.planes * space.capacity);
  arrays.sums = space.take<on_gpu::Findings>(like.planes * space.most_parts());

  const Pattern& levels = pattern_.levels;
  const int* rows = space.keep(levels.indices);
  for (int level = 0; level < levels.columns(); ++level)
    levels_.push_back({rows + levels.starts[level], static_cast<unsigned>(levels.column(level).size())});
  space.want<on_gpu::CollectColour, on_gpu::FactoriseLevel, on_gpu::SolveLevel, on_gpu::MeasurePhase,
             on_gpu::EndPhase>();
}

void GpuLinearSolver::factor(const double* times, const double* states, double sign) {
  arrays.lanes = space_.lanes().lanes;
  arrays.parts = space_.lanes().parts;
  arrays.moves = space_.lanes().moves;
  has_failed_.assign(arrays.lanes, false);
  double *seeds = arrays.p, *products = arrays.v;
  for (int colour = -1; colour < pattern_.colour_count; ++colour) {
    if (colour >= 0) product_.run(arrays.lanes, {{times, states, context_, seeds, products}});
    space_.launch(on_gpu::CollectColour{arrays, colours_, colour, sign, products, seeds});
  }
  for (const on_gpu::Level& level : std::span(levels_).subspan(1))
    space_.launch(on_gpu::FactoriseLevel{arrays, level});
}

void GpuLinearSolver::enqueue_sums(Phase phase) {
  space_.launch(on_gpu::MeasurePhase{arrays, phase});
  space_.launch(on_gpu::EndPhase{arrays, phase, accuracy, static_cast<int*>(flags_.entrance())});
}

void GpuLinearSolver::enqueue_iteration() {
  for (const Phase half : {Phase::first_half, Phase::second_half}) {
    for (const on_gpu::Level& level : levels_) space_.launch(on_gpu::SolveLevel{arrays, half, level, false});
    for (auto level = levels_.rbegin() + 1; level != levels_.rend(); ++level)
      space_.launch(on_gpu::SolveLevel{arrays, half, *level, true});
    enqueue_sums(half);
  }
  enqueue_sums(Phase::end);
}

// A system that has ended is left alone, so the result does not depend on how often the host looks.
void GpuLinearSolver::solve() {
  const std::span<const int> flags(static_cast<const int*>(flags_.exit()), arrays.systems());
  enqueue_sums(Phase::start);
  int done = 0;
  do {
    for (const int until = done + 1 + done / 4; done < until; ++done)
      space_.replay(iteration_, [&] { enqueue_iteration(); });
    space_.wait();
    flags_.deliver(flags.size());
  } while (std::ranges::count(flags, on_gpu::EndPhase::goes_on) > 0);
  for (std::size_t system = 0; system < flags.size(); ++system) {
    if (flags[system] == on_gpu::EndPhase::has_failed) has_failed_[system % arrays.lanes] = true;
  }
}

}  // namespace costate::detail
