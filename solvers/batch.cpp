#include <algorithm>
#include <cmath>
#include <costate/batch.hpp>
#include <numeric>

#include "solvers/members.hpp"
#include "src/device/driver.hpp"
#include "src/device/fail.hpp"
#include "src/graph/declarations.hpp"

namespace costate {

using detail::fail;
using detail::Members;

namespace {

void append_times(Members& members, const std::vector<double>& times) {
  detail::require_finite("Batch: the times", times);
  members.times.insert(members.times.end(), times.begin(), times.end());
  members.order.resize(members.times.size());
  const auto order = std::span(members.order).last(times.size());
  std::iota(order.begin(), order.end(), 0);
  if (!std::ranges::is_sorted(times)) std::ranges::stable_sort(order, {}, [&](int i) { return times[i]; });
}

template <class Columns>
auto find_column(Columns& columns, const Expr& symbol) {
  return std::ranges::find_if(columns, [&](const Members::Column& column) {
    return detail::graph_of(column.symbol) == detail::graph_of(symbol) &&
           detail::id_of(column.symbol) == detail::id_of(symbol);
  });
}

}  // namespace

Batch::Batch(std::size_t members, const std::vector<double>& times) : members_(std::make_shared<Members>()) {
  if (members == 0 || members >> 31 != 0)
    fail("Batch: {} members were asked for; it takes from 1 to 2^31 - 1", members);
  if (times.empty()) fail("Batch: there are no times");
  members_->count = members;
  append_times(*members_, times);
}

Batch Batch::ragged(const std::vector<std::vector<double>>& times) {
  if (times.empty()) fail("Batch: there are no members");
  Batch batch;
  batch.members_ = std::make_shared<Members>();
  Members& members = *batch.members_;
  members.count = times.size();
  members.offsets = {0};
  for (const std::vector<double>& own : times) {
    append_times(members, own);
    members.offsets.push_back(members.times.size());
  }
  return batch;
}

Members& Batch::edit() {
  if (members_.use_count() != 1) members_ = std::make_shared<Members>(*Members::of(*this));
  return *members_;
}

Batch& Batch::start(double time) { return starts({time}); }

Batch& Batch::starts(std::vector<double> times) {
  if (times.size() != 1 && times.size() != members())
    fail("starts: {} times were given for {} members", times.size(), members());
  detail::require_finite("Batch: the start", times);
  edit().starts = std::move(times);
  return *this;
}

Batch& Batch::set(const Expr& symbol, const std::vector<double>& values) {
  return set_buffer(symbol, Buffer(values));
}

Batch& Batch::set_buffer(const Expr& symbol, Buffer values) {
  const detail::Graph* graph = detail::graph_of(symbol);
  if (graph == nullptr || (detail::node_of(symbol).op != detail::Op::input &&
                           detail::node_of(symbol).op != detail::Op::parameter)) {
    fail("Batch::set: the expression is not a state, a parameter, a constant or data");
  }
  if (values.size() > 0 &&
      !std::isfinite(detail::OnDevice(values.device())->largest(detail::numbers(values)))) {
    detail::require_finite("Batch::set: the values", values.values());
  }
  std::vector<Members::Column>& columns = edit().columns;
  auto found = find_column(columns, symbol);
  if (found == columns.end()) found = columns.insert(found, {symbol, nullptr});
  found->values = std::make_shared<const Buffer>(std::move(values));
  return *this;
}

std::vector<double> Batch::values(const Expr& symbol) const {
  const std::vector<Members::Column>& columns = Members::of(*this)->columns;
  const auto found = find_column(columns, symbol);
  if (found == columns.end()) fail("Batch::values: nothing was set for the expression");
  return found->values->values();
}

std::size_t Batch::members() const { return Members::of(*this)->count; }
std::size_t Batch::observations() const { return Members::of(*this)->observations(); }

std::vector<double> linspace(double first, double last, std::size_t count) {
  std::vector<double> result(count, last);
  for (std::size_t i = 0; i + 1 < count; ++i)
    result[i] = first + (last - first) * static_cast<double>(i) / static_cast<double>(count - 1);
  return result;
}

namespace detail {

std::shared_ptr<const Members> Members::of(const Batch& batch) {
  if (!batch.members_) fail("the batch has been moved from");
  return batch.members_;
}

std::shared_ptr<const Members> Members::on_host(std::shared_ptr<const Members> batch) {
  const auto is_there = [](const Column& column) {
    return column.values->device().is_cpu() && column.values->precision() == Precision::f64;
  };
  if (std::ranges::all_of(batch->columns, is_there)) return batch;
  auto copy = std::make_shared<Members>(*batch);
  for (Column& column : copy->columns) {
    if (!is_there(column)) column.values = std::make_shared<Buffer>(column.values->values());
  }
  return copy;
}

Timeline Members::timeline(std::size_t member) const {
  const std::size_t at = offsets.empty() ? 0 : offsets[member];
  const int own = static_cast<int>(offsets.empty() ? times.size() : offsets[member + 1] - at);
  const double start = starts[starts.size() == 1 ? 0 : member];
  Timeline line{{start, start}, first_observation(member), own, times.data() + at, order.data() + at};
  if (own > 0) {
    const double latest = line.times[line.order[own - 1]];
    line.span.end = latest > start ? latest : line.times[line.order[0]];
  }
  if (line.span.end < start) {
    line.order += own - 1;
    line.stride = -1;
  }
  return line;
}

void Members::check_spans() const {
  const std::size_t distinct = offsets.empty() && starts.size() == 1 ? 1 : count;
  for (std::size_t member = 0; member < distinct; ++member) {
    const Timeline line = timeline(member);
    if (line.count > 0 && line.before(line.time(0), line.span.start)) {
      fail("member {} has times {} and {} on both sides of its start, {}; move the start with Batch::start",
           member, line.time(0), line.span.end, line.span.start);
    }
  }
}

void Members::check_member(std::size_t member) const {
  if (member >= count) fail("there is no member {}; the batch has {}", member, count);
}

}  // namespace detail
}  // namespace costate
