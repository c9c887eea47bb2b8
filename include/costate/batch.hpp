// A model gives the equations, and a batch says which problems to solve with them. Each problem is a member
// of the batch, with its own output times, initial state and data.
#pragma once

#include <costate/buffer.hpp>
#include <costate/events.hpp>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <vector>

namespace costate {

class Model;

namespace detail {
struct BatchData;
}

/// What to solve for: one or more members, each with its output times, start, initial state and data.
/// Each member takes its own steps, and a network sees all of them as one matrix. Copies are cheap.
///
/// Times may come in any order and may repeat. A member's span runs from its start, by default 0, to its
/// farthest time, which may lie before the start.
class Batch {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  /// One member.
  Batch(const std::vector<double>& times) : Batch(1, times) {}
  Batch(std::initializer_list<double> times) : Batch(1, times) {}
  // NOLINTEND(google-explicit-constructor)
  /// Members that share their times. There may be none, if `until` follows.
  Batch(std::size_t members, const std::vector<double>& times);
  /// A member for each list of times.
  static Batch ragged(const std::vector<std::vector<double>>& times);

  Batch& start(double time) &;
  /// A start for each member.
  Batch& starts(std::vector<double> times) &;

  /// Goes on to `time`, or to the event that stops the member, and adds the state there as each member's last
  /// output. That output has no data, and Loss::observed leaves it out.
  Batch& until(double time) &;
  /// Makes outputs give the value before the events at their time; the others give the value after them.
  /// They are counted from 0 in the list of times, or through all lists of a ragged batch.
  Batch& before(const std::vector<std::size_t>& outputs) &;

  /// The times of a timed event: one list for all members, or one for each.
  Batch& schedule(const Event& event, std::vector<std::vector<double>> times) &;
  /// The knots and values of an input: one series for all members, or one for each.
  Batch& series(const Expr& input, std::vector<Series> series) &;

  /// For a state, sets its initial value; for a parameter or a constant, gives the members values of their
  /// own. Either takes one value for all members, or one for each.
  /// For data, takes a value for each observation, or for each time of its event, member after member; where
  /// all have the same event times, one member's values can serve all. An array's entries are adjacent.
  /// Among data, NaN marks a missing value; see `present`. All other values must be finite.
  Batch& set(const Expr& symbol, const std::vector<double>& values) &;
  /// The same from a buffer. An ensemble on the buffer's device, in its precision, reads it in place.
  template <std::same_as<Buffer> Values>
  Batch& set(const Expr& symbol, Values values) & {
    return set_buffer(symbol, std::move(values));
  }
  /// What was set for a symbol, brought to the host.
  std::vector<double> values(const Expr& symbol) const;

  std::size_t members() const;
  /// The number of output times of all members together.
  std::size_t outputs() const;

  // A temporary gives itself by value, so that no reference outlives it.
  Batch start(double time) && { return std::move(start(time)); }
  Batch starts(std::vector<double> times) && { return std::move(starts(std::move(times))); }
  Batch until(double time) && { return std::move(until(time)); }
  Batch before(const std::vector<std::size_t>& outputs) && { return std::move(before(outputs)); }
  Batch schedule(const Event& event, std::vector<std::vector<double>> times) && {
    return std::move(schedule(event, std::move(times)));
  }
  Batch series(const Expr& input, std::vector<Series> series) && {
    return std::move(this->series(input, std::move(series)));
  }
  Batch set(const Expr& symbol, const std::vector<double>& values) && {
    return std::move(set(symbol, values));
  }
  template <std::same_as<Buffer> Values>
  Batch set(const Expr& symbol, Values values) && {
    return std::move(set_buffer(symbol, std::move(values)));
  }

 private:
  friend struct detail::BatchData;
  Batch() = default;
  detail::BatchData& edit();
  Batch& set_buffer(const Expr& symbol, Buffer values);
  std::shared_ptr<detail::BatchData> members_;
};

/// The batch with all of the model's dropout masks drawn. A mask depends on the seed, its name and the
/// member's number alone, so it is the same on every device, and in a solve and its backward pass.
Batch with_dropout(const Model& model, Batch batch, std::uint64_t seed);

/// `count` evenly spaced numbers, with both ends exact.
std::vector<double> linspace(double first, double last, std::size_t count);

}  // namespace costate
