#include "sensitivity/forward/forward.hpp"

#include <algorithm>
#include <cmath>

#include "sensitivity/common/mode.hpp"
#include "src/backend/llvm/lane_layout.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {

namespace {

constexpr std::size_t most_lanes_at_once = 4096, most_numbers_at_once = std::size_t{1} << 21;

/// As many columns as keep a job's stages in the cache, spread evenly over the bundles that a member needs.
int bundle_size(const PreparedModel& prepared, const Seeds& seeds) {
  if (prepared.passes_run_on_gpu) return 1;  // There each column is a lane.
  std::size_t columns = prepared.differentiated_rows().size();
  for (const System::Trainable& parameter : seeds.parameters) columns += parameter.leaf.size();
  // Compiled code with long arrays fills its vectors with one column, and a few are faster one after the
  // other.
  if (columns <= 8 && prepared.compilation.is_whole && !prepared.system.stepping.is_implicit() &&
      !LaneLayout::of(true, 1).cost_of(prepared.system.rhs))
    return 1;
  const std::size_t most = std::clamp<std::size_t>((std::size_t{1} << 15) / prepared.system.rows, 4, 128);
  return columns == 0 ? 1 : static_cast<int>((columns - 1) / ((columns - 1) / most + 1) + 1);
}

Signature sizes_of(const System& system, const Seeds& seeds) {
  std::vector<Expr> sizes;
  for (const System::Trainable& parameter : seeds.parameters) {
    if (!parameter.in_network) sizes.push_back(on_host(system.sizes.of(parameter.leaf)));
  }
  return {.inputs = {system.sizes.leaves}, .outputs = {sizes}};
}

}  // namespace

Columns::Columns(PreparedModel& prepared, const Seeds& seeds)
    : prepared_(prepared),
      parameters_(seeds.parameters),
      sizes_(*prepared.system.graph, sizes_of(prepared.system, seeds), prepared.workspace),
      pass_(prepared, seeds, bundle_size(prepared, seeds)),
      rows_(prepared.differentiated_rows()) {}

std::vector<Columns::Column> Columns::shared_columns(int member) {
  const Run& run = prepared_.run;
  std::vector<Column> columns;
  std::vector<double> known;
  for (std::size_t i = member; i < run.sizes.size(); i += run.members()) known.push_back(run.sizes[i]);
  std::size_t count = 0;
  for (const System::Trainable& parameter : parameters_)
    count += parameter.in_network ? 0 : parameter.leaf.size();
  std::vector<double> sizes(count);
  if (count > 0) sizes_.run(1, {known.data()}, {sizes.data()});
  const double* next = sizes.data();
  for (const System::Trainable& parameter : parameters_) {
    const Node& leaf = node_of(parameter.leaf);
    for (int i = 0; i < leaf.size(); ++i)
      columns.push_back({member, -1, leaf.offset + i, parameter.in_network ? 1 : *next++});
  }
  return columns;
}

void Columns::list(int member, std::vector<Column>& columns) {
  const std::size_t first = columns.size(), members = prepared_.run.members();
  for (const Column& column : shared_columns(member)) columns.push_back(column);
  for (const int row : rows_) columns.push_back({member, row, 0, row_sizes_[row * members + member]});
  columns.resize(first + round_up(columns.size() - first, pass_.directions()), {member, -1, 0, 0});
}

void Columns::solve_states() {
  Run& run = prepared_.run;
  prepared_.find_sizes();
  if (!rows_.empty()) row_sizes_ = prepared_.row_sizes();
  const std::size_t bundle = pass_.directions(), members = run.members(), rows = prepared_.system.rows;
  columns_.clear();
  if (members > 0) list(0, columns_);
  const std::size_t lanes = bundle * std::min<std::size_t>(members, prepared_.compilation.most_lanes);
  holds_all_ = columns_.size() == bundle && !run.trajectory && lanes <= most_lanes_at_once &&
               run.outputs.size() * bundle <= most_numbers_at_once;
  if (!holds_all_) return prepared_.solve();

  for (int member = 1; member < run.members(); ++member) list(member, columns_);
  std::vector<double> end_slopes(run.end_slopes.size());
  solve(columns_, end_slopes.empty() ? nullptr : end_slopes.data());
  // Only a solve without tangents shows whether a member's failure is theirs.
  bool has_failures = false;
  for (int member = 0; member < run.members(); ++member)
    has_failures = has_failures || !pass_.outcome(member).ok();
  if (has_failures) prepared_.solve();
  for (int member = 0; member < run.members(); ++member) {
    if (!pass_.outcome(member).ok()) continue;
    const Timeline& line = run.timelines[member];
    run.outcomes[member] = pass_.outcome(member);
    for (int slot = 0; slot < line.count; ++slot)
      std::copy_n(pass_.states(member)[slot], rows, &run.outputs[(line.first + slot) * rows]);
    for (std::size_t i = member; i < end_slopes.size(); i += members) run.end_slopes[i] = end_slopes[i];
  }
}

void Columns::sweep(std::vector<Outcome>& outcomes, const Consumer& consume) {
  if (holds_all_) return hand_over(columns_, outcomes, consume);
  const System& system = prepared_.system;
  const Run& run = prepared_.run;
  const std::size_t bundle = pass_.directions(), enough = system.devices.size() > 1 ? 1024 : 128;
  std::size_t numbers = 0;
  const auto flush = [&] {
    solve(columns_, nullptr);
    hand_over(columns_, outcomes, consume);
    columns_.clear();
    numbers = 0;
  };
  columns_.clear();
  std::vector<Column> own;
  for (int member = 0; member < run.members(); ++member) {
    own.clear();
    if (outcomes[member].ok()) list(member, own);
    for (const Column& column : own) {
      columns_.push_back(column);
      numbers += static_cast<std::size_t>(system.rows) * (run.timelines[member].count + 32);
      if (columns_.size() % bundle == 0 && (columns_.size() >= enough || numbers >= most_numbers_at_once))
        flush();
    }
  }
  flush();
}

void Columns::solve(std::span<const Column> columns, double* end_slopes) {
  const int bundle = pass_.directions(), count = static_cast<int>(columns.size());
  std::vector<int> members(count / bundle);
  for (int job = 0; job < count / bundle; ++job)
    members[job] = columns[static_cast<std::size_t>(job) * bundle].member;
  pass_.reset(members);
  for (int job = 0; job < count / bundle; ++job) {
    for (int direction = 0; direction < bundle; ++direction) {
      const auto& [member, row, index, size] = columns[job * bundle + direction];
      if (row >= 0) pass_.given_tangent(job, direction, row) = size;
      pass_.seed_context(job, direction, 0) = row >= 0 || size == 0 ? -1 : static_cast<double>(index);
      pass_.seed_context(job, direction, 1) = size;
    }
  }
  pass_.run(end_slopes);
}

void Columns::hand_over(std::span<const Column> columns, std::vector<Outcome>& outcomes,
                        const Consumer& consume) {
  const int bundle = pass_.directions(), jobs = static_cast<int>(columns.size()) / bundle;
  for (int job = 0; job < jobs; ++job) {
    const std::span<const Column> own = columns.subspan(static_cast<std::size_t>(job) * bundle, bundle);
    Outcome& outcome = outcomes[own[0].member];
    // A solve that gave the states too has been counted as theirs.
    if (!holds_all_ || !pass_.outcome(job).ok()) merge(outcome, pass_.outcome(job), Pass::tangent);
    for (int direction = 0; direction < bundle && outcome.ok(); ++direction) {
      if (own[direction].size > 0) consume(own[direction], pass_.tangents(job, direction));
    }
  }
}

namespace {

/// Multiplies each column by the cotangents as it arrives, so the Jacobian is never stored.
class ForwardMode final : public Mode {
 public:
  explicit ForwardMode(PreparedModel& prepared) : prepared_(prepared), columns_(prepared) {}

  void forward() override { columns_.solve_states(); }
  bool includes_initial() const override { return true; }

  void backward(const double* cotangents, std::vector<Outcome>& outcomes, double* costate) override {
    const Run& run = prepared_.run;
    const std::size_t rows = prepared_.system.rows;
    Parameters& total = prepared_.workspace.gradient();
    gradient_.assign(total.size(), 0);
    columns_.sweep(outcomes, [&](const Columns::Column& column, Tangents tangents) {
      const Timeline& line = run.timelines[column.member];
      const double* bar = cotangents + line.first * rows;
      double sum = 0;
      for (int slot = 0; slot < line.count; ++slot, bar += rows) {
        for (std::size_t row = 0; row < rows; ++row) sum += op::damp(tangents.at(slot, row), bar[row]);
      }
      if (!std::isfinite(sum))
        merge(outcomes[column.member], {.status = Status::not_finite, .time = line.span.end}, Pass::tangent);
      (column.row < 0 ? gradient_[column.index] : costate[column.row * run.members() + column.member]) +=
          sum / column.size;
    });
    prepared_.workspace.wait();
    Vectors::combine(1, Vectors::zeros_like(total).set(gradient_), 1, total);
  }

 private:
  PreparedModel& prepared_;
  Columns columns_;
  std::vector<double> gradient_;
};

}  // namespace

std::unique_ptr<Mode> forward_mode(PreparedModel& prepared) {
  return std::make_unique<ForwardMode>(prepared);
}

}  // namespace costate::detail
