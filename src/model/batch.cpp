#include <algorithm>
#include <cmath>
#include <costate/batch.hpp>
#include <numeric>

#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/device/driver.hpp"
#include "src/model/batch_data.hpp"
#include "src/model/declarations.hpp"

namespace costate {

using detail::BatchData;
using detail::fail;

namespace {

void append_times(BatchData& members, const std::vector<double>& times) {
  detail::require_finite("Batch: the times", times);
  members.times.insert(members.times.end(), times.begin(), times.end());
  members.order.resize(members.times.size());
  const auto order = std::span(members.order).last(times.size());
  std::iota(order.begin(), order.end(), 0);
  if (!std::ranges::is_sorted(times)) std::ranges::stable_sort(order, {}, [&](int i) { return times[i]; });
}

template <class Columns>
auto find_column(Columns& columns, const Expr& symbol) {
  return std::ranges::find_if(columns,
                              [&](const auto& column) { return detail::same(column.symbol, symbol); });
}

/// Where each list of times begins, and where the last ends.
std::vector<std::size_t> list_bounds(const BatchData& members) {
  return members.offsets.empty() ? std::vector<std::size_t>{0, members.times.size()} : members.offsets;
}

void set_schedule(BatchData& members, std::string_view where, const Expr& symbol, std::vector<Series> lists) {
  if (detail::graph_of(symbol) == nullptr)
    fail("Batch::{}: the first argument does not come from a model", where);
  if (lists.size() != 1 && lists.size() != members.count)
    fail("Batch::{}: {} lists were given for {} members", where, lists.size(), members.count);
  auto found = find_column(members.schedules, symbol);
  if (found == members.schedules.end()) found = members.schedules.insert(found, {symbol, nullptr});
  found->lists = std::make_shared<const std::vector<Series>>(std::move(lists));
}

}  // namespace

Batch::Batch(std::size_t members, const std::vector<double>& times)
    : members_(std::make_shared<BatchData>()) {
  if (members == 0 || members >> 31 != 0)
    fail("Batch: {} members were asked for; it takes from 1 to 2^31 - 1", members);
  members_->count = members;
  append_times(*members_, times);
}

Batch Batch::ragged(const std::vector<std::vector<double>>& times) {
  if (times.empty()) fail("Batch: there are no members");
  Batch batch;
  batch.members_ = std::make_shared<BatchData>();
  BatchData& members = *batch.members_;
  members.count = times.size();
  members.offsets = {0};
  for (const std::vector<double>& own : times) {
    append_times(members, own);
    members.offsets.push_back(members.times.size());
  }
  return batch;
}

BatchData& Batch::edit() {
  if (members_.use_count() != 1) members_ = std::make_shared<BatchData>(*BatchData::of(*this));
  return *members_;
}

Batch& Batch::start(double time) & { return starts({time}); }

Batch& Batch::starts(std::vector<double> times) & {
  if (times.size() != 1 && times.size() != members())
    fail("starts: {} times were given for {} members", times.size(), members());
  detail::require_finite("Batch: the start", times);
  edit().starts = std::move(times);
  return *this;
}

Batch& Batch::until(double time) & {
  detail::require_finite("Batch::until: the time", std::span(&time, 1));
  const BatchData& old = *BatchData::of(*this);
  if (old.closes) fail("Batch::until has already been called");
  const std::vector<std::size_t> bounds = list_bounds(old);
  std::vector<double> times;
  std::vector<int> order;
  for (std::size_t list = 0; list + 1 < bounds.size(); ++list) {
    const std::span<const double> own(old.times.data() + bounds[list], bounds[list + 1] - bounds[list]);
    const bool latest = std::ranges::all_of(own, [&](double other) { return other <= time; });
    times.insert(times.end(), own.begin(), own.end());
    times.push_back(time);
    order.insert(order.end(), old.order.data() + bounds[list], old.order.data() + bounds[list + 1]);
    order.insert(latest ? order.end() : order.end() - std::ssize(own), static_cast<int>(own.size()));
    if (!latest && std::ranges::min(own) < time)
      fail("Batch::until: t = {} lies between the times {} and {}", time, std::ranges::min(own),
           std::ranges::max(own));
  }
  BatchData& members = edit();
  members.times = std::move(times);
  members.order = std::move(order);
  for (std::size_t list = 0; list < members.offsets.size(); ++list) members.offsets[list] += list;
  members.closes = true;
  return *this;
}

Batch& Batch::before(const std::vector<std::size_t>& outputs) & {
  const std::vector<std::size_t> bounds = list_bounds(*BatchData::of(*this));
  const std::size_t added = BatchData::of(*this)->closes ? 1 : 0;
  std::vector<bool> marked(bounds.back() - added * (bounds.size() - 1));
  for (const std::size_t output : outputs) {
    if (output >= marked.size())
      fail("Batch::before: there is no output {}; {} times were given", output, marked.size());
    marked[output] = true;
  }
  BatchData& members = edit();
  for (std::size_t list = 0; list + 1 < bounds.size(); ++list) {
    const std::span<int> order(members.order.data() + bounds[list], bounds[list + 1] - bounds[list]);
    for (int& entry : order) {
      const std::size_t slot = entry & ~detail::before_events;
      if (slot + added < order.size() && marked[bounds[list] - added * list + slot])
        entry |= detail::before_events;
    }
    std::ranges::stable_sort(order, {}, [&](int entry) {
      return std::pair(members.times[bounds[list] + (entry & ~detail::before_events)],
                       entry < detail::before_events);
    });
  }
  return *this;
}

Batch& Batch::schedule(const Event& event, std::vector<std::vector<double>> times) & {
  std::vector<Series> lists;
  for (std::vector<double>& own : times) {
    detail::require_finite("Batch::schedule: the times", own);
    lists.push_back({std::move(own), {}});
  }
  set_schedule(edit(), "schedule", detail::Access::symbol(event), std::move(lists));
  return *this;
}

Batch& Batch::series(const Expr& input, std::vector<Series> series) & {
  for (std::size_t i = 0; i < series.size(); ++i)
    detail::check_series(fmt::format("series {} of the batch", i), series[i], input.size());
  set_schedule(edit(), "series", input, std::move(series));
  return *this;
}

Batch& Batch::set(const Expr& symbol, const std::vector<double>& values) & {
  return set_buffer(symbol, Buffer(values));
}

Batch& Batch::set_buffer(const Expr& symbol, Buffer values) {
  const detail::DefaultArithmetic arithmetic;
  const detail::Graph* graph = detail::graph_of(symbol);
  if (graph == nullptr || (detail::node_of(symbol).op != detail::Op::input &&
                           detail::node_of(symbol).op != detail::Op::parameter)) {
    fail("Batch::set: the expression is not a state, a parameter, a constant or data");
  }
  if (values.size() > 0 &&
      !std::isfinite(detail::OnDevice(values.device())->largest(detail::numbers(values)))) {
    std::vector<double> given = values.values();
    if (detail::node_of(symbol).is_data)
      std::ranges::replace_if(
          given, [](double value) { return std::isnan(value); }, 0);
    detail::require_finite("Batch::set: the values", given);
  }
  std::vector<BatchData::Column>& columns = edit().columns;
  auto found = find_column(columns, symbol);
  if (found == columns.end()) found = columns.insert(found, {symbol, nullptr});
  *found = {symbol, std::make_shared<const Buffer>(std::move(values))};
  return *this;
}

std::vector<double> Batch::values(const Expr& symbol) const {
  const std::vector<BatchData::Column>& columns = BatchData::of(*this)->columns;
  const auto found = find_column(columns, symbol);
  if (found == columns.end()) fail("Batch::values: nothing was set for the expression");
  return found->values->values();
}

std::size_t Batch::members() const { return BatchData::of(*this)->count; }
std::size_t Batch::outputs() const { return BatchData::of(*this)->observations(); }

std::vector<double> linspace(double first, double last, std::size_t count) {
  std::vector<double> result(count, last);
  for (std::size_t i = 0; i + 1 < count; ++i)
    result[i] = first + (last - first) * static_cast<double>(i) / static_cast<double>(count - 1);
  return result;
}

namespace detail {

std::shared_ptr<const BatchData> BatchData::of(const Batch& batch) {
  if (!batch.members_) fail("the batch has been moved from");
  return batch.members_;
}

Batch BatchData::as_batch(BatchData members) {
  Batch batch;
  batch.members_ = std::make_shared<BatchData>(std::move(members));
  return batch;
}

std::shared_ptr<const BatchData> BatchData::on_host(std::shared_ptr<const BatchData> batch) {
  const auto is_there = [](const Column& column) {
    return column.values->device().is_cpu() && column.values->precision() == Precision::f64;
  };
  if (std::ranges::all_of(batch->columns, is_there)) return batch;
  auto copy = std::make_shared<BatchData>(*batch);
  for (Column& column : copy->columns) {
    if (!is_there(column)) column.values = std::make_shared<Buffer>(column.values->values());
  }
  return copy;
}

Timeline BatchData::timeline(std::size_t member) const {
  const std::size_t at = offsets.empty() ? 0 : offsets[member];
  const int own = static_cast<int>(offsets.empty() ? times.size() : offsets[member + 1] - at);
  const double start = starts[starts.size() == 1 ? 0 : member];
  Timeline line{{start, start}, first_observation(member), own, times.data() + at, order.data() + at};
  if (own > 0) {
    const double latest = line.time(own - 1);
    line.span.end = latest > start ? latest : line.time(0);
  }
  if (closes) line.closing = own - 1;
  if (line.span.end < start) {
    line.order += own - 1;
    line.stride = -1;
  }
  return line;
}

void BatchData::check_spans() const {
  if (offsets.empty() && times.empty() && count > 0)
    fail("the batch has no times; give some, or call Batch::until");
  const std::size_t distinct = offsets.empty() && starts.size() == 1 ? 1 : count;
  for (std::size_t member = 0; member < distinct; ++member) {
    const Timeline line = timeline(member);
    if (line.count > 0 && line.before(line.time(0), line.span.start)) {
      fail("member {} has times {} and {} on both sides of its start, {}; move the start with Batch::start",
           member, line.time(0), line.span.end, line.span.start);
    }
    if (closes && line.times[line.closing] != line.span.end)
      fail("member {} has the time {} beyond that of Batch::until, {}", member, line.span.end,
           line.times[line.closing]);
    for (int i = 0; line.stride < 0 && i < line.count; ++i) {
      if (line.precedes_events(i))
        fail("Batch::before needs a span that runs forward, but member {}'s runs backward", member);
    }
  }
}

bool BatchData::has_missing_data() const {
  return std::ranges::any_of(columns, [](const Column& column) {
    return node_of(column.symbol).is_data && column.values->size() > 0 &&
           !std::isfinite(OnDevice(column.values->device())->largest(numbers(*column.values)));
  });
}

void BatchData::check_member(std::size_t member) const {
  if (member >= count) fail("there is no member {}; the batch has {}", member, count);
}

}  // namespace detail
}  // namespace costate
