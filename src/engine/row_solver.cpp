#include "src/engine/row_solver.hpp"

#include <utility>

namespace costate::detail {
namespace {

Options for_rows(Options options) {
  options.sensitivity = Sensitivity::forward;
  options.by_initial = options.dense_output = false;
  return options;
}

}  // namespace

RowSolver::RowSolver(const Model& model, const BatchData& batch, const Loss& loss, Options options)
    : prepared(model, batch, loss, for_rows(std::move(options))) {
  prepared.writes_all_rows = true;
}

std::shared_ptr<ResultData> RowSolver::solve(std::string_view where, const Parameters& parameters,
                                             const std::shared_ptr<const BatchData>& batch) {
  return run(KernelJob::solve, where, parameters, batch);
}

std::shared_ptr<ResultData> RowSolver::differentiate(std::string_view where, const Parameters& parameters,
                                                     const std::shared_ptr<const BatchData>& batch) {
  std::shared_ptr<ResultData> record = run(KernelJob::jacobian, where, parameters, batch);
  if (record->choices.backend == Backend::kernel) {
    tangents_ = kernels_.take_tangents();
  } else {
    sweep(*record);
  }
  return record;
}

std::shared_ptr<ResultData> RowSolver::run(KernelJob job, std::string_view where,
                                           const Parameters& parameters,
                                           const std::shared_ptr<const BatchData>& batch) {
  prepared.begin(where, parameters, batch, false);
  if (!kernels_.serves(job, batch->count)) {
    prepared.solve();
    return prepared.report();
  }
  std::shared_ptr<ResultData> record = kernels_.run(job, where, parameters, batch);
  record->fetched();
  record->resident.reset();

  // A kernel does not step the members' own parameters.
  Run& run = prepared.run;
  const std::vector<double> stepped = std::exchange(record->states, {}).values();
  for (std::size_t member = 0; member < batch->count; ++member) {
    const Timeline& line = run.timelines[member];
    for (std::size_t output = line.first; output < line.first + line.count; ++output) {
      for (std::size_t row = 0; row < rows_; ++row) {
        run.outputs[output * rows_ + row] =
            row < stepped_ ? stepped[output * stepped_ + row] : run.given[row * batch->count + member];
      }
    }
  }
  return record;
}

void RowSolver::sweep(ResultData& record) {
  const Run& run = prepared.run;
  const std::size_t count = directions_.size();
  std::vector<std::size_t> direction_of(prepared.workspace.values().size());
  for (std::size_t direction = 0; direction < count; ++direction)
    direction_of[directions_[direction]] = direction;

  if (!columns_) columns_.emplace(prepared);
  tangents_.assign(run.batch->observations() * stepped_ * count, 0);
  columns_->sweep(record.outcomes, [&](const Columns::Column& column, Rows<const double> tangents) {
    const Timeline& line = run.timelines[column.member];
    const std::size_t direction = column.row < 0 ? direction_of[column.index] : column.row + count - rows_;
    for (std::size_t slot = 0; slot < static_cast<std::size_t>(line.count); ++slot) {
      for (std::size_t row = 0; row < stepped_; ++row)
        tangents_[((line.first + slot) * stepped_ + row) * count + direction] =
            *tangents[slot * rows_ + row] / column.size;
    }
  });
}

}  // namespace costate::detail
