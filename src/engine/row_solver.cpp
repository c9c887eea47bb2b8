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
    : engine(model, batch, loss, for_rows(std::move(options))) {
  prepared.writes_all_rows = true;
}

std::shared_ptr<ResultData> RowSolver::solve(std::string_view where, const Parameters& parameters,
                                             const std::shared_ptr<const BatchData>& batch) {
  return run(Job::solve, where, parameters, batch);
}

std::shared_ptr<ResultData> RowSolver::differentiate(std::string_view where, const Parameters& parameters,
                                                     const std::shared_ptr<const BatchData>& batch) {
  std::shared_ptr<ResultData> record = run(Job::jacobian, where, parameters, batch);
  tangents_ = std::move(record->tangents);
  return record;
}

std::shared_ptr<ResultData> RowSolver::run(Job job, std::string_view where, const Parameters& parameters,
                                           const std::shared_ptr<const BatchData>& batch) {
  std::shared_ptr<ResultData> record = engine.run({job, where, parameters, batch});
  prepared.begin(where, parameters, batch, false);
  record->fetched();
  record->resident.reset();

  // Results leave out the members' own parameters, which do not change.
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

}  // namespace costate::detail
