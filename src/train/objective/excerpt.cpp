#include "src/train/objective/excerpt.hpp"

#include <algorithm>
#include <cmath>

#include "src/base/fail.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {
namespace {

/// For each of an excerpt's items, which of the whole batch's it is.
using Picks = std::vector<std::size_t>;

class Excerpt {
 public:
  Excerpt(const Declarations& model, const BatchData& batch, std::span<const Passage> passages)
      : model_(model), batch_(batch), passages_(passages) {}

  BatchData make(bool closes) {
    out_.count = passages_.size();
    out_.closes = closes;
    out_.offsets = {0};
    out_.starts.clear();
    for (const Passage& passage : passages_) add_times(passage);
    for (const Declarations::Input& input : model_.inputs) add_series(input.symbol);
    for (const Declarations::Event& event : model_.events) {
      if (!event.crossing) add_event(event);
    }
    for (const BatchData::Column& column : batch_.columns) add_column(column);
    return std::move(out_);
  }

 private:
  void add_times(const Passage& passage) {
    const Timeline line = batch_.timeline(passage.member);
    const std::size_t first = out_.times.size();
    const auto add = [&](double time, bool before) {
      out_.order.push_back(static_cast<int>(out_.times.size() - first) | (before ? before_events : 0));
      out_.times.push_back(time);
    };
    for (int i = passage.begin; i < passage.end; ++i) {
      if (line.slot(i) == line.closing) continue;
      add(line.time(i), line.precedes_events(i));
      observations_.push_back(batch_.first_datum(passage.member) + line.slot(i));
    }
    if (out_.closes) add(passage.span.end, false);
    if (passage.span.end < passage.span.start) std::ranges::reverse(std::span(out_.order).subspan(first));
    out_.offsets.push_back(out_.times.size());
    out_.starts.push_back(passage.span.start);
    members_.push_back(passage.member);
  }

  const BatchData::Schedule* schedule_of(const Expr& symbol) const {
    const auto found = std::ranges::find_if(
        batch_.schedules, [&](const BatchData::Schedule& schedule) { return same(schedule.symbol, symbol); });
    return found != batch_.schedules.end() ? &*found : nullptr;
  }

  void add_series(const Expr& input) {
    const BatchData::Schedule* given = schedule_of(input);
    if (given == nullptr) return;
    out_.schedules.push_back(*given);
    if (given->lists->size() == 1) return;
    auto lists = std::make_shared<std::vector<Series>>();
    for (const std::size_t member : members_) lists->push_back((*given->lists)[member]);
    out_.schedules.back().lists = std::move(lists);
  }

  void add_event(const Declarations::Event& event) {
    const BatchData::Schedule* given = schedule_of(event.symbol);
    const bool moves = given == nullptr && event.moving_times;
    const std::vector<double> placeholders(moves ? event.moving_times->size() : 0);
    const auto times_of = [&](std::size_t member) -> const std::vector<double>& {
      return given != nullptr ? (*given->lists)[member % given->lists->size()].times
             : moves          ? placeholders
                              : event.times;
    };
    std::vector<std::size_t> firsts{0};
    for (std::size_t member = 0; member < batch_.count; ++member)
      firsts.push_back(firsts.back() + times_of(member).size());

    auto lists = std::make_shared<std::vector<Series>>();
    Picks picks;
    for (const Passage& passage : passages_) {
      const std::vector<double>& times = times_of(passage.member);
      const auto [low, high] = std::minmax(passage.span.start, passage.span.end);
      Series& kept = lists->emplace_back();
      for (std::size_t i = 0; i < times.size(); ++i) {
        const bool is_outside =
            times[i] < low || times[i] > high || (passage.continues && times[i] == passage.span.start);
        if (is_outside && !moves) continue;
        kept.times.push_back(times[i]);
        picks.push_back(firsts[passage.member] + i);
      }
    }
    if (!moves) out_.schedules.push_back({event.symbol, std::move(lists)});
    const bool varies = given != nullptr && given->lists->size() > 1;
    for (const Declarations::Datum& datum : model_.data_of(event))
      of_events_[id_of(datum.symbol)] = {picks, firsts.back(), varies ? firsts.back() : times_of(0).size()};
  }

  void add_column(const BatchData::Column& column) {
    const Declarations::Datum* datum = model_.datum_of(id_of(column.symbol));
    const std::size_t size = column.symbol.size(), given = column.values->size();
    if (datum == nullptr && given == size) {
      out_.columns.push_back(column);
      return;
    }
    const Picks* picks = datum != nullptr ? &observations_ : &members_;
    if (const auto found = of_events_.find(id_of(column.symbol)); found != of_events_.end()) {
      const auto& [own, in_all, distinct] = found->second;
      if (given != in_all * size && given != distinct * size)
        fail(
            "Batch::set: '{}' was given {} values, but needs {} for each of the {} times of its event in all "
            "members",
            datum->name, given, size, in_all);
      picks = &own;
    }
    std::vector<double> values;
    values.reserve(picks->size() * size);
    for (const std::size_t pick : *picks)
      values.insert(values.end(), column.item(pick, size), column.item(pick, size) + size);
    out_.columns.push_back({column.symbol, std::make_shared<const Buffer>(values)});
  }

  struct EventItems {
    Picks picks;
    std::size_t in_all, distinct;  ///< The event's times in all members, and in one if all share them.
  };

  const Declarations& model_;
  const BatchData& batch_;
  std::span<const Passage> passages_;
  BatchData out_;
  Picks members_, observations_;
  std::map<Id, EventItems> of_events_;
};

}  // namespace

Passage whole(const BatchData& batch, std::size_t member) {
  const Timeline line = batch.timeline(member);
  return {member, line.span, 0, line.count};
}

Passage clipped(const BatchData& batch, Passage passage, double horizon) {
  const Timeline line = batch.timeline(passage.member);
  const double limit = line.span.start + line.stride * horizon;
  // A time that misses the horizon by rounding alone is within it.
  const double slack = 1e-12 * std::max(std::abs(limit), horizon), beyond = limit + line.stride * slack;
  if (std::isinf(horizon) || !line.before(beyond, passage.span.end)) return passage;
  while (passage.end > passage.begin && line.before(beyond, line.time(passage.end - 1))) --passage.end;
  const double last = passage.end > passage.begin ? line.time(passage.end - 1) : passage.span.start;
  passage.span.end = line.before(last + line.stride * slack, limit) ? limit : last;
  return passage;
}

Batch excerpt(const Model& model, const BatchData& batch, std::span<const Passage> passages, bool closes) {
  return BatchData::as_batch(Excerpt(Declarations::of(model), batch, passages).make(closes));
}

}  // namespace costate::detail
