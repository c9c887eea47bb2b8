// The data behind the public Batch, and the view of one member's output times that the solvers step through.
#pragma once

#include <costate/batch.hpp>
#include <costate/solution.hpp>
#include <span>

#include "src/model/marks.hpp"

namespace costate::detail {

struct Span {
  double start = 0, end = 0;
};

/// One member's output times, in the order in which a solve reaches them.
struct Timeline {
  Span span;
  std::size_t first;  ///< The number of its first observation in the whole batch.
  int count;
  const double* times;  ///< In the caller's order.
  const int* order;
  int stride = 1;    ///< Through `order`: -1 for a backward span.
  int closing = -1;  ///< The slot that Batch::until added.

  /// The caller's number of output i.
  int slot(int i) const { return entry(i) & ~before_events; }
  bool precedes_events(int i) const { return (entry(i) & before_events) != 0; }
  double time(int i) const { return times[slot(i)]; }
  /// Whether a solve reaches a before b.
  bool before(double a, double b) const { return stride * (b - a) > 0; }
  bool is_beyond_stop(int slot, const Outcome& outcome) const {
    return outcome.stopped && slot != closing && before(outcome.time, times[slot]);
  }
  /// Where the solve ended, if it did not fail.
  double reached(const Outcome& outcome) const { return outcome.stopped ? outcome.time : span.end; }

  int entry(int i) const { return order[static_cast<std::ptrdiff_t>(i) * stride]; }
};

/// What a Batch holds.
struct BatchData {
  struct Column {
    Expr symbol;
    std::shared_ptr<const Buffer> values;
    bool is_drawn = false;  ///< It is noise that the user has not set.

    /// Item `index`, of `size` entries, of a column in double on the host. One with fewer items repeats.
    const double* item(std::size_t index, std::size_t size) const {
      return static_cast<const double*>(values->data()) + index * size % values->size();
    }
  };

  /// The times of an event, or the series of an input: one for all members, or one for each.
  struct Schedule {
    Expr symbol;
    std::shared_ptr<const std::vector<Series>> lists;
  };

  std::size_t count = 0;
  std::vector<double> times;
  std::vector<int> order;
  std::vector<std::size_t> offsets;  ///< Where each member's times begin; empty if they are shared.
  std::vector<double> starts{0.0};   ///< One, or one for each member.
  bool closes = false;               ///< Each list of times ends with that of Batch::until.
  std::vector<Column> columns;
  std::vector<Schedule> schedules;

  static std::shared_ptr<const BatchData> of(const Batch& batch);
  static Batch as_batch(BatchData members);

  /// The same with every column in double on the host.
  static std::shared_ptr<const BatchData> on_host(std::shared_ptr<const BatchData> batch);

  std::size_t observations() const { return offsets.empty() ? count * times.size() : times.size(); }
  std::size_t first_observation(std::size_t member) const {
    return offsets.empty() ? member * times.size() : offsets[member];
  }
  /// The same among the observations that have data.
  std::size_t first_datum(std::size_t member) const {
    return first_observation(member) - (closes ? member : 0);
  }
  Timeline timeline(std::size_t member) const;
  bool has_missing_data() const;
  /// Throws if a member has times on both sides of its start, or beyond its end.
  void check_spans() const;
  /// Throws unless there is such a member.
  void check_member(std::size_t member) const;
};

}  // namespace costate::detail
