#include "sensitivity/forward/forward.hpp"

#include <algorithm>
#include <cmath>

#include "sensitivity/common/mode.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {

namespace {

/// As many columns as keep a job's stages in the cache, spread evenly over the bundles that a member needs.
int bundle_size(const PreparedModel& prepared, const Seeds& seeds) {
  std::size_t columns = prepared.differentiated_rows().size();
  for (const System::Trainable& parameter : seeds.parameters) columns += parameter.leaf.size();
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
      pass_(prepared, seeds, bundle_size(prepared, seeds)) {}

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

void Columns::sweep(std::vector<Outcome>& outcomes, const Consumer& consume) {
  const System& system = prepared_.system;
  const Run& run = prepared_.run;
  prepared_.find_sizes();
  const std::vector<int> rows = prepared_.differentiated_rows();
  const std::vector<double> sizes = rows.empty() ? std::vector<double>() : prepared_.row_sizes();
  const std::size_t bundle = pass_.directions(), enough = system.devices.size() > 1 ? 1024 : 128;
  std::vector<Column> pending;
  std::size_t numbers = 0;
  const auto add = [&](Column column) {
    pending.push_back(column);
    numbers += static_cast<std::size_t>(system.rows) * (run.timelines[column.member].count + 32);
    if (pending.size() % bundle != 0 || (pending.size() < enough && numbers < std::size_t{1} << 21)) return;
    solve(pending, outcomes, consume);
    numbers = 0;
  };
  for (int member = 0; member < run.members(); ++member) {
    if (!outcomes[member].ok()) continue;
    for (const Column& column : shared_columns(member)) add(column);
    for (const int row : rows)
      add({member, row, 0, sizes[static_cast<std::size_t>(row) * run.members() + member]});
    while (pending.size() % bundle != 0) add({member, -1, 0, 0});
  }
  solve(pending, outcomes, consume);
}

void Columns::solve(std::vector<Column>& pending, std::vector<Outcome>& outcomes, const Consumer& consume) {
  const int bundle = pass_.directions(), count = static_cast<int>(pending.size());
  std::vector<int> members;
  for (int i = 0; i < count; i += bundle) members.push_back(pending[i].member);
  pass_.reset(members);
  for (int i = 0; i < count; ++i) {
    const auto& [member, row, index, size] = pending[i];
    if (row >= 0) pass_.given_tangent(i / bundle, i % bundle, row) = size;
    pass_.seed_context(i / bundle, i % bundle, 0) = row >= 0 || size == 0 ? -1 : static_cast<double>(index);
    pass_.seed_context(i / bundle, i % bundle, 1) = size;
  }
  pass_.run(outcomes);
  for (int i = 0; i < count; ++i) {
    if (pending[i].size > 0 && outcomes[pending[i].member].ok())
      consume(pending[i], pass_.tangents(i / bundle, i % bundle));
  }
  pending.clear();
}

namespace {

/// Multiplies each column by the cotangents as it arrives, so the Jacobian is never stored.
class ForwardMode final : public Mode {
 public:
  explicit ForwardMode(PreparedModel& prepared) : prepared_(prepared), columns_(prepared) {}

  void forward() override { prepared_.solve(); }
  bool includes_initial() const override { return true; }

  void backward(const double* cotangents, std::vector<Outcome>& outcomes, double* costate) override {
    const Run& run = prepared_.run;
    const std::size_t rows = prepared_.system.rows;
    Parameters& total = prepared_.workspace.gradient();
    gradient_.assign(total.size(), 0);
    columns_.sweep(outcomes, [&](const Columns::Column& column, Rows<const double> tangents) {
      const Timeline& line = run.timelines[column.member];
      const double* bar = cotangents + line.first * rows;
      double sum = 0;
      for (std::size_t i = 0; i < line.count * rows; ++i)
        sum += bar[i] == 0 ? 0 : op::scale(*tangents[i], bar[i]);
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
