#include "src/engine/device/loss.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "sensitivity/common/pullback.hpp"
#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

/// The numbers that the program takes at once, unless one observation has more.
constexpr std::size_t most_numbers = 1 << 22;
constexpr std::size_t header = 1 + marks;

fused::Function term_function(const System& system, bool differentiates) {
  const std::vector<Expr> value{system.observed}, one{typed_like(1, system.observed)}, time{system.time};
  fused::Function function;
  function.reads(joined(time, system.marks)).reads(system.state).reads(system.context).reads(system.data);
  function.writes(joined(value, differentiates ? vjp(value, time, one) : value));
  if (!differentiates) return function;
  function.writes(vjp(value, system.state, one));
  function.gradients = system.parameter_cotangents(value, one);
  return function;
}

double* doubles(Buffer& buffer) { return static_cast<double*>(buffer.data()); }

}  // namespace

void GpuLoss::prepare(std::size_t observations) {
  const System& system = prepared_.system;
  lanes_ =
      std::min(std::bit_ceil(observations),
               std::bit_floor(most_numbers / (system.rows + system.data_rows + system.context_rows) + 1));
  fused::Program*& program = programs_[lanes_];
  if (program == nullptr) program = &space_.compile(term_function(system, differentiates_), lanes_);
  space_.grow(context_, std::min(lanes_, observations) * system.context_rows);
  space_.grow(data_, std::min(lanes_, observations) * system.data_rows);
  space_.grow(results_, 2 * observations);
  if (description_.size() < (header + 2) * observations) described_ = 0;  // Growing drops the values.
  space_.grow(description_, (header + 2) * observations);
}

void GpuLoss::describe(std::vector<Outcome>& outcomes) {
  const Run& run = prepared_.run;
  const bool is_usual =
      std::ranges::all_of(outcomes, [](const Outcome& one) { return one.ok() && !one.stopped; });
  if (is_usual && described_ == members_.turns()) return;
  described_ = 0;
  observations_.clear();
  for (int member = 0; member < run.members(); ++member)
    list_observations(prepared_, member, outcomes[member], observations_);

  const std::size_t count = run.observations(), first_datum = run.batch->first_datum(run.first_member);
  std::vector<double> description((header + 2) * count);
  std::fill(description.begin() + static_cast<std::ptrdiff_t>(header * count), description.end(), -1);
  for (const Observation& at : observations_) {
    description[at.index * header] = at.time;
    for (int mark = 0; mark < marks; ++mark)
      description[at.index * header + 1 + mark] = at.kind[mark] ? 1 : 0;
    description[header * count + at.index] = at.member;
    if (at.kind[mark_counts])
      description[(header + 1) * count + at.index] = static_cast<double>(at.datum - first_datum);
  }
  space_.upload(description, doubles(description_));
  if (is_usual) described_ = members_.turns();
}

// An observation with no marks has no term.
void GpuLoss::run(ResultData& record, double* cotangents) {
  const System& system = prepared_.system;
  const Run& run = prepared_.run;
  const std::size_t count = run.observations(), context_rows = system.context_rows,
                    first_datum = run.batch->first_datum(run.first_member),
                    data = run.batch->first_datum(run.first_member + run.members()) - first_datum;
  describe(record.outcomes);

  fused::Program& program = *programs_.at(lanes_);
  program.begin_gradient();
  const double* description = doubles(description_);
  for (std::size_t first = 0; first < count; first += lanes_) {
    const std::size_t lanes = std::min(lanes_, count - first), row = first * system.rows;
    space_.launch(on_gpu::CopyItems{lanes, context_rows, members_.context, context_rows, doubles(context_),
                                    context_rows, description + header * count + first});
    for (const Symbols::Entry& symbol : system.symbols->entries) {
      if (symbol.kind != Symbols::Kind::data) continue;
      members_.copy_column(symbol, first_datum, data,
                           {.count = lanes,
                            .to = doubles(data_),
                            .to_stride = static_cast<std::size_t>(system.data_rows),
                            .sources = description + (header + 1) * count + first});
    }
    program.enqueue(lanes,
                    {{description + header * first, members_.outputs() + row, context_.data(), data_.data(),
                      doubles(results_) + 2 * first, differentiates_ ? cotangents + row : nullptr}});
  }
  program.finish_gradient();

  std::vector<double>& results = results_here_;
  results.resize(2 * count);
  space_.download(doubles(results_), results);
  record.loss = 0;
  for (const Observation& at : observations_) {
    const double value = results[2 * at.index];
    record.loss += value;
    if (!std::isfinite(value))
      merge(record.outcomes[at.member], {.status = Status::not_finite, .time = at.time}, Pass::loss);
    if (!record.by_initial || at.kind[mark_stopped]) continue;
    if (double* end = moving_end(run.timelines[at.member], at.time, record.by_span[at.member]))
      *end += results[2 * at.index + 1];
  }
}

}  // namespace costate::detail
