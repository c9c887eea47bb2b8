#include "sensitivity/forward/jacobian.hpp"

#include <cmath>
#include <numeric>

#include "sensitivity/common/pullback.hpp"
#include "src/base/fail.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {
namespace {

/// Checks a direction, and returns its change of the parameters.
Parameters checked_change(const Direction& direction, const Parameters& like, std::size_t states,
                          std::size_t members) {
  const std::size_t given = direction.initial.size();
  if (given != 0 && given != states && given != states * members) {
    fail("jvp: Direction::initial has {} entries, but the model has {} states and the batch {} members",
         given, states, members);
  }
  require_finite("jvp: Direction::initial", direction.initial);
  require_finite("jvp: the direction of the span", std::vector{direction.start, direction.end});
  Vectors::require_finite("jvp: in the direction", direction.parameters);
  return direction.parameters.size() == 0
             ? Vectors::zeros_like(like)
             : Vectors::placed("jvp", direction.parameters, Vectors::layout(like));
}

/// Of a row that the user never sees, such as the charge of a mass matrix.
constexpr std::size_t no_column = SIZE_MAX;

/// The column of a Jacobian for each of the system's rows.
std::vector<std::size_t> columns_of_rows(const System& system, std::size_t parameters) {
  std::vector<std::size_t> columns(system.rows, no_column);
  for (const Symbols::Entry& entry : system.symbols->entries) {
    if (entry.kind != Symbols::Kind::state && entry.kind != Symbols::Kind::own_parameter) continue;
    const std::size_t first = entry.kind == Symbols::Kind::state ? parameters + entry.row : entry.offset;
    for (int i = 0; i < entry.symbol.size(); ++i) columns[entry.row + i] = first + i;
  }
  return columns;
}

/// Marks what has failed, and joins the Jacobian to its solution.
Jacobian finish_jacobian(Jacobian jacobian, const std::shared_ptr<ResultData>& record) {
  const std::size_t width = record->symbols->states * jacobian.columns;
  for (std::size_t member = 0; member < record->batch->count; ++member) {
    const Timeline line = record->batch->timeline(member);
    const std::span<double> own(jacobian.values.data() + line.first * width, line.count * width);
    for (int slot = 0; slot < line.count; ++slot) {
      const std::span<double> rows = own.subspan(slot * width, width);
      if (line.is_beyond_stop(slot, record->outcomes[member])) {
        std::ranges::fill(rows, NAN);
      } else if (!std::ranges::all_of(rows, [](double value) { return std::isfinite(value); })) {
        merge(record->outcomes[member], {.status = Status::not_finite, .time = line.span.end}, Pass::tangent);
      }
    }
    if (!record->outcomes[member].ok()) std::ranges::fill(own, NAN);
  }
  record->choices.sensitivity = Sensitivity::forward;
  jacobian.solution = Results::make<Solution>(record);
  return jacobian;
}

}  // namespace

std::vector<std::size_t> shared_directions(const System& system) {
  std::vector<std::size_t> entries;
  for (const System::Trainable& parameter : system.trainable) {
    for (int entry = 0; entry < parameter.leaf.size(); ++entry)
      entries.push_back(node_of(parameter.leaf).offset + entry);
  }
  return entries;
}

std::vector<std::size_t> direction_columns(const PreparedModel& prepared) {
  std::vector<std::size_t> columns = shared_directions(prepared.system);
  const std::vector<std::size_t> of_rows =
      columns_of_rows(prepared.system, prepared.workspace.values().size());
  for (const int row : prepared.differentiated_rows()) columns.push_back(of_rows[row]);
  return columns;
}

void Jacobians::Target::add(std::size_t column, const Timeline& line, double factor,
                            Tangents tangents) const {
  for (std::size_t slot = 0; slot < static_cast<std::size_t>(line.count); ++slot) {
    for (std::size_t row = 0; row < rows; ++row)
      values[((line.first + slot) * rows + row) * columns + column] += factor * tangents.at(slot, row);
  }
}

std::shared_ptr<ResultData> Jacobians::all_directions() {
  const System& system = prepared_.system;
  const Run& run = prepared_.run;
  if (!columns_) columns_.emplace(prepared_);
  columns_->solve_states();
  std::shared_ptr<ResultData> record = prepared_.solution();

  std::vector<std::size_t> of_entry(prepared_.workspace.values().size()), of_row(system.rows);
  std::size_t count = 0;
  for (const std::size_t entry : shared_directions(system)) of_entry[entry] = count++;
  for (const int row : prepared_.differentiated_rows()) of_row[row] = count++;
  const bool by_initial = prepared_.options.by_initial;
  const std::size_t columns = count + (by_initial ? 2 : 0);
  record->tangents.resize(record->states.size() * columns);
  const Target target{record->tangents.data(), prepared_.written_rows(), columns};

  const std::vector<double> first = by_initial ? prepared_.start_slopes() : std::vector<double>();
  columns_->sweep(record->outcomes, [&](const Columns::Column& column, Tangents tangents) {
    const Timeline& line = run.timelines[column.member];
    target.add(column.row < 0 ? of_entry[column.index] : of_row[column.row], line, 1 / column.size, tangents);
    if (column.row < 0 || column.row >= system.symbols->states) return;
    target.add(count, line, -first[column.row * run.members() + column.member] / column.size, tangents);
  });
  if (by_initial) {
    move_ends(target, count, {1, 0}, first);
    move_ends(target, count + 1, {0, 1}, first);
  }
  return record;
}

Jacobian jacobian_of(const PreparedModel& prepared, const std::shared_ptr<ResultData>& record) {
  record->fetched();
  record->resident.reset();
  std::vector<std::size_t> columns = direction_columns(prepared);
  Jacobian jacobian{{}, prepared.workspace.values().size(), std::move(record->tangents)};
  if (prepared.options.by_initial) {
    jacobian.columns += prepared.system.symbols->states + 2;
    columns.insert(columns.end(), {jacobian.columns - 2, jacobian.columns - 1});
  }
  if (columns.size() != jacobian.columns || !std::ranges::is_sorted(columns)) {
    const std::vector<double> tangents =
        std::exchange(jacobian.values, std::vector<double>(record->states.size() * jacobian.columns));
    for (std::size_t i = 0; i < tangents.size(); ++i) {
      if (const std::size_t column = columns[i % columns.size()]; column != no_column)
        jacobian.values[i / columns.size() * jacobian.columns + column] = tangents[i];
    }
  }
  return finish_jacobian(std::move(jacobian), record);
}

double Jacobians::relative_size(const Parameters& change, const Direction& direction) {
  const System& system = prepared_.system;
  const Run& run = prepared_.run;
  const std::size_t members = run.members(), states = system.symbols->states;
  const std::vector<double> rows = prepared_.row_sizes(), values = change.values();
  const std::vector<std::size_t> entries = columns_of_rows(system, values.size());
  if (!columns_) columns_.emplace(prepared_);
  prepared_.find_sizes();
  double size = 0;
  for (std::size_t member = 0; member < members; ++member) {
    const double span = std::abs(run.ends[member] - run.starts[member]);
    if (span > 0) size = std::max(size, std::abs(direction.start) / span);
    for (const Columns::Column& column : columns_->shared_columns(static_cast<int>(member)))
      size = std::max(size, std::abs(values[column.index]) / column.size);
    for (std::size_t row = 0; row < states && !direction.initial.empty(); ++row) {
      const double entry = direction.initial[(member * states + row) % direction.initial.size()];
      size = std::max(size, std::abs(entry) / rows[row * members + member]);
    }
    for (int row = system.first_own_row; row < system.rows; ++row)
      size = std::max(size, std::abs(values[entries[row]]) / rows[row * members + member]);
  }
  return size;
}

Jacobian Jacobians::along(const Direction& direction, const std::shared_ptr<ResultData>& record) {
  const System& system = prepared_.system;
  const Run& run = prepared_.run;
  Workspace& workspace = prepared_.workspace;
  const std::size_t members = run.members(), states = system.symbols->states;
  const std::vector<double>& initial = direction.initial;
  const Parameters change = checked_change(direction, workspace.values(), states, members);

  // The direction is scaled to size 1, so that the absolute tolerance means the same for any multiple of it.
  double size = relative_size(change, direction);
  if (size < 1e-300) size = 1;
  workspace.load_direction("jvp", change, 1 / size);

  const std::vector<double> first = prepared_.start_slopes();
  std::vector<int> lanes;
  for (int member = 0; member < run.members(); ++member) {
    if (record->outcomes[member].ok()) lanes.push_back(member);
  }
  if (!directed_) directed_.emplace(prepared_, direction_seeds(system), 1);
  directed_->reset(lanes);
  for (const Symbols::Entry& entry : system.symbols->entries) {
    const bool is_state = entry.kind == Symbols::Kind::state;
    if (!is_state && entry.kind != Symbols::Kind::own_parameter) continue;
    const std::vector<double> own = is_state ? std::vector<double>() : change.values(entry.name);
    for (int lane = 0; lane < std::ssize(lanes); ++lane) {
      for (int i = 0, row = entry.row; i < entry.symbol.size(); ++i, ++row) {
        const double moved = !is_state         ? own[i]
                             : initial.empty() ? 0
                                               : initial[(lanes[lane] * states + row) % initial.size()];
        directed_->given_tangent(lane, 0, row) =
            (moved - op::scale(direction.start, first[row * members + lanes[lane]])) / size;
      }
    }
  }
  directed_->run();

  Jacobian jacobian{{}, 1, std::vector<double>(record->states.size())};
  const Target target{jacobian.values.data(), states, 1};
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    merge(record->outcomes[lanes[lane]], directed_->outcome(lane), Pass::tangent);
    target.add(0, run.timelines[lanes[lane]], size, directed_->tangents(lane, 0));
  }
  if (direction.start != 0 || direction.end != 0)
    move_ends(target, 0, {direction.start, direction.end}, first);
  return finish_jacobian(std::move(jacobian), record);
}

void Jacobians::move_ends(const Target& target, std::size_t column, Span change,
                          const std::vector<double>& first) const {
  const Run& run = prepared_.run;
  const std::size_t members = run.members(), states = prepared_.system.symbols->states;
  const std::vector<double>& last = run.end_slopes;
  for (std::size_t member = 0; member < members; ++member) {
    const Timeline& line = run.timelines[member];
    for (int slot = 0; slot < line.count; ++slot) {
      const double* by = moving_end(line, line.times[slot], change);
      for (std::size_t row = 0; by != nullptr && row < states; ++row) {
        target.values[((line.first + slot) * target.rows + row) * target.columns + column] +=
            op::scale(*by, (by == &change.end ? last : first)[row * members + member]);
      }
    }
  }
}

Jacobian times_direction(const Jacobian& whole, const Parameters& like, const Direction& direction) {
  const Solution& solution = whole.solution;
  const std::size_t states = solution.state_size();
  std::vector<double> change = checked_change(direction, like, states, solution.members()).values();
  change.resize(change.size() + states);
  change.insert(change.end(), {direction.start, direction.end});
  Jacobian column{solution, 1, {}};
  for (std::size_t member = 0; member < solution.members(); ++member) {
    for (std::size_t i = 0; i < states && !direction.initial.empty(); ++i)
      change[like.size() + i] = direction.initial[(member * states + i) % direction.initial.size()];
    for (std::size_t rows = solution.states(member).size(); rows > 0; --rows) {
      const double* row = whole.values.data() + column.values.size() * whole.columns;
      column.values.push_back(std::inner_product(row, row + whole.columns, change.begin(),
                                                 solution.outcome(member).ok() ? 0.0 : NAN));
    }
  }
  return column;
}

}  // namespace costate::detail
