#include "solvers/events/event_schedule.hpp"

#include <algorithm>
#include <cmath>

#include "solvers/events/instant.hpp"
#include "src/base/fail.hpp"
#include "src/model/declarations.hpp"
#include "src/system/events/pieces.hpp"

namespace costate::detail {
namespace {

std::vector<Expr> moving_times_of(const System& system) {
  std::vector<Expr> times;
  for (const EventEquations::Timed& event : system.events.timed) {
    if (event.moving_times) times.push_back(*event.moving_times);
  }
  return times;
}

/// The time of the first output that is not before the given one, or NaN.
double output_from(double time, const Timeline& line) {
  int first = 0;
  for (int last = line.count; first < last;) {
    const int middle = (first + last) / 2;
    if (line.before(line.time(middle), time)) {
      first = middle + 1;
    } else {
      last = middle;
    }
  }
  return first < line.count ? line.time(first) : NAN;
}

/// A time that is no output's, but differs only by rounding from the start or from outputs, becomes the first
/// of those.
double snapped(double time, const Timeline& line) {
  if (output_from(time, line) == time) return time;
  const double near = 2 * nearness<double>(time, line.span.start, 0);
  if (std::abs(time - line.span.start) <= near) return line.span.start;
  const double output = output_from(time - line.stride * near, line);
  return std::abs(output - time) <= near ? output : time;
}

}  // namespace

void load_members(const System& system, const BatchData& batch, std::size_t first, std::size_t members,
                  std::vector<double>& given, std::vector<double>& context) {
  given.assign(system.rows * members, 0);
  context.resize(system.context_rows * members);
  for (const Symbols::Entry& entry : system.symbols->entries) {
    if (entry.column < 0 || entry.kind == Symbols::Kind::data) continue;
    std::vector<double>& matrix = entry.kind == Symbols::Kind::own_constant ? context : given;
    const std::size_t size = entry.symbol.size();
    for (std::size_t member = 0; member < members; ++member) {
      const double* values = batch.columns[entry.column].item(first + member, size);
      for (std::size_t i = 0; i < size; ++i) matrix[(entry.row + i) * members + member] = values[i];
    }
  }
}

/// Writes the event schedules of one batch.
class EventPlanner::Writer {
 public:
  /// `moving` has a row for each time that is an expression, and `lanes` columns.
  Writer(const EventEquations& events, const BatchData& batch, const std::vector<double>& moving,
         std::size_t lanes)
      : events_(events),
        batch_(batch),
        moving_(moving),
        lanes_(lanes),
        width_(events.cue.size()),
        pieces_(events.inputs.size()),
        data_(events.timed.size()),
        taken_(events.timed.size()),
        shared_(lanes == 1 && (!events.has_span_row || batch.offsets.empty())) {
    for (const BatchData::Schedule& schedule : batch.schedules)
      shared_ = shared_ && schedule.lists->size() == 1;
    const Timeline first = batch.timeline(0);
    for (std::size_t member = 1;
         shared_ && (batch.starts.size() > 1 || !batch.offsets.empty()) && member < batch.count; ++member) {
      const Timeline line = batch.timeline(member);
      shared_ = line.span.start == first.span.start && line.stride == first.stride;
    }
    for (std::size_t i = 0; i < events.timed.size(); ++i) load_data(events.timed[i], data_[i]);
  }

  EventSchedule write() {
    write_members(shared_ ? 1 : batch_.count);
    if (shared_ && snaps_for_some()) {
      shared_ = false;
      schedule_ = {};
      taken_.assign(taken_.size(), 0);
      write_members(batch_.count);
    }
    if (shared_) schedule_.offsets.clear();
    return std::move(schedule_);
  }

 private:
  /// Whether members with outputs of their own would not all have their jumps at the given times.
  bool snaps_for_some() const {
    for (std::size_t member = 0; !batch_.offsets.empty() && member < batch_.count; ++member) {
      const Timeline line = batch_.timeline(member);
      if (std::ranges::any_of(given_times_, [&](double time) { return snapped(time, line) != time; }))
        return true;
    }
    return false;
  }

  void write_members(std::size_t count) {
    for (std::size_t member = 0; member < count; ++member) {
      schedule_.offsets.push_back(schedule_.numbers.size());
      line_ = batch_.timeline(member);
      entries_.clear();
      for (std::size_t i = 0; i < events_.inputs.size(); ++i)
        add_input(events_.inputs[i], pieces_[i], member);
      if (events_.has_span_row) schedule_.numbers.push_back(std::abs(line_.span.end - line_.span.start));
      for (std::size_t i = 0, row = 0; i < events_.timed.size(); ++i) add_timed(i, member, row);
      order_.clear();
      for (std::size_t at = 0; at < entries_.size(); at += width_) order_.push_back(&entries_[at]);
      std::ranges::stable_sort(order_, {},
                               [&](const double* entry) { return line_.stride * entry[cue_time]; });
      for (const double* entry : order_)
        schedule_.numbers.insert(schedule_.numbers.end(), entry, entry + width_);
      schedule_.numbers.insert(schedule_.numbers.end(), cue_data, NAN);
    }
    schedule_.offsets.push_back(schedule_.numbers.size());
  }

  const Series& list(int schedule, std::size_t member) const {
    const std::vector<Series>& lists = *batch_.schedules[schedule].lists;
    return lists[member % lists.size()];
  }
  bool varies(int schedule) const { return schedule >= 0 && batch_.schedules[schedule].lists->size() > 1; }

  std::size_t count(const EventEquations::Timed& event, std::size_t member) const {
    return event.schedule >= 0  ? list(event.schedule, member).times.size()
           : event.moving_times ? event.moving_times->size()
                                : event.times.size();
  }

  void load_data(const EventEquations::Timed& event, std::vector<std::vector<double>>& data) {
    if (event.data.empty()) return;
    std::size_t all = 0;
    for (std::size_t member = 0; member < batch_.count; ++member) all += count(event, member);
    for (const auto& [name, column, size] : event.data) {
      if (column < 0 && all > 0) fail("an event uses data '{}', which the batch does not set", name);
      const std::size_t given =
          data.emplace_back(column < 0 ? std::vector<double>() : batch_.columns[column].values->values())
              .size();
      if (!varies(event.schedule) && given == count(event, 0) * size) continue;
      if (given != all * size)
        fail(
            "Batch::set: '{}' was given {} values, but needs {} for each of the {} times of its event in all "
            "members",
            name, given, size, all);
      shared_ = false;
    }
  }

  double* add_entry(int number, double time) {
    entries_.resize(entries_.size() + width_);
    double* entry = &entries_[entries_.size() - width_];
    entry[cue_event] = number;
    entry[cue_time] = time;
    return entry + cue_data;
  }

  /// The time at which a jump takes place.
  double instant_of(double given) {
    if (shared_) given_times_.push_back(given);
    return snapped(given, line_);
  }

  /// One that all members share may go beyond the end of some.
  bool is_reached(double time) const {
    return !line_.before(time, line_.span.start) && (shared_ || !line_.before(line_.span.end, time));
  }

  void add_input(const EventEquations::Input& input, std::vector<double>& pieces, std::size_t member) {
    const Series& series = input.schedule >= 0 ? list(input.schedule, member) : input.series;
    const std::vector<double>& times = series.times;
    const std::size_t size =
        piece_size(input.interpolation, static_cast<int>(series.values.size() / times.size()));
    if (member == 0 || varies(input.schedule)) {
      pieces = pieces_of(series, input.interpolation);
      for (std::size_t piece = 0; input.indexed && piece <= times.size(); ++piece)
        pieces[piece * size] = static_cast<double>(piece);
    }
    const bool forward = line_.stride > 0;
    std::size_t piece = (forward ? std::ranges::upper_bound(times, line_.span.start)
                                 : std::ranges::lower_bound(times, line_.span.start)) -
                        times.begin();
    schedule_.numbers.insert(schedule_.numbers.end(), &pieces[piece * size], &pieces[piece * size] + size);
    while (piece != (forward ? times.size() : 0)) {
      const double knot = instant_of(times[forward ? piece++ : --piece]);
      if (!is_reached(knot)) return;
      std::copy_n(&pieces[piece * size], size, add_entry(input.number, knot));
    }
  }

  void add_timed(std::size_t index, std::size_t member, std::size_t& moving_row) {
    const EventEquations::Timed& event = events_.timed[index];
    const std::vector<double>& times = event.schedule >= 0 ? list(event.schedule, member).times : event.times;
    for (std::size_t i = 0; i < count(event, member); ++i, ++taken_[index]) {
      const double time =
          instant_of(event.moving_times ? moving_[moving_row++ * lanes_ + member % lanes_] : times[i]);
      if (!is_reached(time)) continue;
      double* data = add_entry(event.number, time);
      *data++ = static_cast<double>(i);
      for (std::size_t j = 0; j < event.data.size(); ++j) {
        const std::vector<double>& values = data_[index][j];
        data = std::copy_n(&values[taken_[index] * event.data[j].size % values.size()], event.data[j].size,
                           data);
      }
    }
  }

  const EventEquations& events_;
  const BatchData& batch_;
  const std::vector<double>& moving_;
  const std::size_t lanes_, width_;
  std::vector<std::vector<double>> pieces_;             // For each input.
  std::vector<std::vector<std::vector<double>>> data_;  // For each timed event, and each of its data.
  std::vector<std::size_t> taken_;                      // How many times of each have been written.
  bool shared_;

  Timeline line_{};
  std::vector<double> entries_, given_times_;
  std::vector<const double*> order_;
  EventSchedule schedule_;
};

EventPlanner::EventPlanner(const System& system, Workspace& workspace)
    : system_(system),
      moving_times_(moving_times_of(system)),
      times_(*system.graph, {.inputs = {system.state, system.context}, .outputs = {moving_times_}},
             workspace) {}

std::shared_ptr<const EventSchedule> EventPlanner::plan(const std::shared_ptr<const BatchData>& batch) {
  if (!system_.events.any()) return nullptr;
  if (batch == batch_ && moving_times_.empty()) return schedule_;
  const bool per_member =
      std::ranges::any_of(moving_times_, [](const Expr& times) { return node_of(times).per_lane; });
  const std::size_t lanes = per_member ? batch->count : 1;
  std::vector<double> given(system_.rows), context(system_.context_rows),
      times(rows_of(moving_times_) * lanes);
  if (per_member) load_members(system_, *BatchData::on_host(batch), 0, lanes, given, context);
  if (!times.empty()) times_.run(static_cast<int>(lanes), {given.data(), context.data()}, {times.data()});
  require_finite("the time of an event", times);
  schedule_ = std::make_shared<EventSchedule>(Writer(system_.events, *batch, times, lanes).write());
  batch_ = batch;
  return schedule_;
}

}  // namespace costate::detail
