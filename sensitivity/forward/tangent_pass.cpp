#include "sensitivity/forward/tangent_pass.hpp"

#include <numeric>

namespace costate::detail {
Variational::Variational(const PreparedModel& prepared, const Seeds& seeds, int tangents)
    : equations{{}, {}, prepared.stepping(prepared.system.stepping.atol)} {
  const System& system = prepared.system;
  const Tangent tangent(system, seeds, system.like_state());
  const auto with_tangent = [&](const std::vector<Expr>& values) {
    return Signature{.inputs = {{system.time},
                                joined(system.state, tangent.state()),
                                joined(system.context, seeds.context)},
                     .outputs = {joined(values, tangent.of(values))},
                     .directions = tangents,
                     .tangent_inputs = {0, system.rows, rows_of(seeds.context)},
                     .tangent_outputs = {rows_of(values)}};
  };
  equations.stepping.tangent_rows = tangents * system.rows;
  initial = with_tangent(system.initial);
  equations.rhs = with_tangent(system.rhs);
  if (system.has_constraints()) equations.residual = with_tangent(system.residual);
  equations.jump = with_tangent(system.events.jump);
  equations.jump.inputs.push_back(system.events.jump_inputs());
  for (const double atol : system.stepping.atol)
    equations.stepping.atol.insert(equations.stepping.atol.end(), tangents, atol);
}

TangentPass::TangentPass(PreparedModel& prepared, Variational variational)
    : run_(prepared.run),
      rows_(prepared.system.rows),
      context_rows_(prepared.system.context_rows),
      directions_(variational.equations.tangents()),
      initial_(*prepared.system.graph, std::move(variational.initial), prepared.workspace),
      gpu_pass_(prepared, variational.equations),
      pass_(prepared, std::move(variational.equations)) {}

void TangentPass::reset(std::span<const int> members) {
  const std::size_t jobs = members.size(), all = run_.members();
  members_.assign(members.begin(), members.end());
  given_.assign((1 + directions_) * rows_ * jobs, 0);
  context_.assign(pass_.context_rows() * jobs, 0);
  timelines_.clear();
  starts_.clear();
  std::size_t observations = 0;
  for (std::size_t job = 0; job < jobs; ++job) {
    for (std::size_t row = 0; row < rows_; ++row)
      given_[row * jobs + job] = run_.given[row * all + members[job]];
    for (std::size_t row = 0; row < context_rows_; ++row)
      context_[row * jobs + job] = run_.context[row * all + members[job]];
    starts_.push_back(run_.starts[members[job]]);
    timelines_.push_back(run_.timelines[members[job]]);
    timelines_.back().first = observations;
    observations += timelines_.back().count;
  }
  start_.resize(given_.size());
  outputs_.resize(observations * rows_ * (1 + directions_));
  outcomes_.resize(jobs);
}

void TangentPass::run(double* end_slopes) {
  if (members_.empty()) return;
  initial_.run(static_cast<int>(members_.size()), {starts_.data(), given_.data(), context_.data()},
               {start_.data()});
  const ForwardPass::Task task{
      .outputs = {timelines_, static_cast<int>(rows_ * (1 + directions_)), outputs_.data()},
      .initial = start_.data(),
      .context = context_.data(),
      .outcomes = outcomes_.data(),
      .schedule = run_.schedule.get(),
      .first_member = run_.first_member,
      .members = members_,
      .sizes = run_.sizes.data(),
      .member_count = run_.timelines.size(),
      .end_slopes = end_slopes};
  if (!gpu_pass_.run(task)) pass_.run(task);
}

}  // namespace costate::detail
