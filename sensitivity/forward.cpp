#include "sensitivity/forward.hpp"

#include <algorithm>
#include <cmath>

#include "sensitivity/mode.hpp"
#include "src/device/transfer.hpp"

namespace costate::detail {

Columns::Columns(Simulator& simulator, const Seeds& seeds)
    : simulator_(simulator), parameters_(seeds.parameters), flow_(simulator, seeds) {}

std::vector<Columns::Column> Columns::shared_columns() const {
  std::vector<Column> columns;
  std::vector<double> values;
  for (const System::Trainable& parameter : parameters_) {
    const Node& leaf = node_of(parameter.leaf);
    values.assign(leaf.size(), 0);
    if (!parameter.in_network) copy(simulator_.workspace.entries_of(leaf), numbers(values));
    for (std::size_t i = 0; i < values.size(); ++i) {
      columns.push_back({0, -1, leaf.offset + i,
                         parameter.scale > 0 ? parameter.scale : std::max(std::abs(values[i]), 1.0)});
    }
  }
  return columns;
}

void Columns::sweep(std::vector<Outcome>& outcomes, const Consumer& consume) {
  const System& system = simulator_.system;
  const Run& run = simulator_.run;
  const std::vector<Column> shared = shared_columns();
  std::vector<Column> pending;
  std::size_t numbers = 0;
  const auto add = [&](Column column) {
    pending.push_back(column);
    numbers += static_cast<std::size_t>(system.rows) * (run.timelines[column.member].count + 32);
    if (pending.size() < 1024 && numbers < std::size_t{1} << 23) return;
    solve(pending, outcomes, consume);
    numbers = 0;
  };
  for (int member = 0; member < run.members(); ++member) {
    if (!outcomes[member].ok()) continue;
    for (const Column& column : shared) add({member, -1, column.index, column.size});
    for (int row = simulator_.first_differentiated_row(); row < system.rows; ++row) {
      add({member, row, 0,
           std::max(std::abs(run.initial[static_cast<std::size_t>(row) * run.members() + member]), 1.0)});
    }
  }
  solve(pending, outcomes, consume);
}

void Columns::solve(std::vector<Column>& pending, std::vector<Outcome>& outcomes, const Consumer& consume) {
  std::vector<int> members(pending.size());
  std::ranges::transform(pending, members.begin(), &Column::member);
  flow_.reset(members);
  for (int lane = 0; lane < std::ssize(pending); ++lane) {
    const Column& column = pending[lane];
    if (column.row >= 0) flow_.given_tangent(lane, column.row) = column.size;
    flow_.seed_context(lane, 0) = column.row >= 0 ? -1 : static_cast<double>(column.index);
    flow_.seed_context(lane, 1) = column.size;
  }
  flow_.run(outcomes);
  for (int lane = 0; lane < std::ssize(pending); ++lane) {
    if (outcomes[members[lane]].ok()) consume(pending[lane], flow_.tangents(lane));
  }
  pending.clear();
}

namespace {

/// Multiplies each column by the cotangents as it arrives, so the Jacobian is never stored.
class ForwardMode final : public Mode {
 public:
  explicit ForwardMode(Simulator& simulator) : simulator_(simulator), columns_(simulator) {}

  void forward() override { simulator_.solve(); }
  bool includes_initial() const override { return true; }

  void backward(const double* cotangents, std::vector<Outcome>& outcomes, double* costate) override {
    const Run& run = simulator_.run;
    const std::size_t rows = simulator_.system.rows;
    Parameters& total = simulator_.workspace.gradient();
    gradient_.assign(total.size(), 0);
    columns_.sweep(outcomes, [&](const Columns::Column& column, const double* tangents) {
      const Timeline& line = run.timelines[column.member];
      const double* bar = cotangents + line.first * rows;
      double sum = 0;
      for (int slot = 0; slot < line.count; ++slot) {
        if (line.times[slot] == line.span.start) continue;
        for (std::size_t i = slot * rows; i < (slot + 1) * rows; ++i) sum += op::scale(tangents[i], bar[i]);
      }
      if (!std::isfinite(sum))
        merge(outcomes[column.member], {.status = Status::not_finite, .time = line.span.end}, Pass::tangent);
      (column.row < 0 ? gradient_[column.index] : costate[column.row * run.members() + column.member]) +=
          sum / column.size;
    });
    simulator_.workspace.wait();
    Vectors::combine(1, Vectors::zeros_like(total).set(gradient_), 1, total);
  }

 private:
  Simulator& simulator_;
  Columns columns_;
  std::vector<double> gradient_;
};

}  // namespace

std::unique_ptr<Mode> forward_mode(Simulator& simulator) { return std::make_unique<ForwardMode>(simulator); }

}  // namespace costate::detail
