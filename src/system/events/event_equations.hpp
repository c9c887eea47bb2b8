// A model's events, inputs and switches, as functions of a system's state.
//
// All of them are jumps, y+ = a(t, y). If the time of one moves by d, the solution after it changes as if
//
//   y+ = a(t + d, y + f- d) - f+ d,
//
// where f- and f+ are the rates on its two sides. For a guard g, d = -dg / g'. `jump` is that function, with
// a d whose value is zero and whose derivative is right. So its jvp and vjp are all that any mode needs.
#pragma once

#include <costate/events.hpp>
#include <optional>
#include <string>
#include <vector>

#include "src/graph/graph.hpp"

namespace costate::detail {

struct EventEquations {
  struct Datum {
    std::string name;
    int column;  ///< Of the batch, or -1.
    int size;
  };
  struct Timed {
    int number;    ///< In a cue, whose data are the index of the time, then `data`.
    int schedule;  ///< Of the batch, or -1.
    std::vector<double> times;
    std::optional<Expr> moving_times;
    std::vector<Datum> data;
  };
  struct Input {
    int number;  ///< In a cue, whose data are the piece that begins; see pieces.hpp.
    int schedule;
    Series series;
    Interpolation interpolation;
    bool indexed;  ///< Its values are parameters, so the cue has the piece's index for its coefficients.
  };

  bool any() const { return !cue.empty(); }
  int guard_count() const { return static_cast<int>(directions.size()); }
  /// Everything that the derivative of a jump reads, after time, state and context.
  std::vector<Expr> jump_inputs() const { return joined(cue, joined(before, after)); }

  /// Switches, then crossings, then stops. The numbers in a cue count their entries.
  std::vector<Expr> guards;
  std::vector<int> directions;  ///< For each entry. A kink has `kink_direction`.
  int switches = 0, first_stop = 0;
  std::vector<Input> inputs;
  std::vector<Timed> timed;

  std::vector<Expr> cue, before, after;  ///< Leaves. The last two are rates of the live rows.
  std::vector<Expr> slopes;              ///< Of the guards, given `before`.
  std::vector<Expr> noises;              ///< How far they may err, if `before` is how far the state may.
  bool curved = false;                   ///< A guard is not affine in time and state.
  std::vector<Expr> act, jump;           ///< The state after a jump: for its value, and for its derivative.
  std::vector<int> steady_events;        ///< The numbers of those that go to a steady state.
  bool times_move = false;               ///< Whether `jump` reads the rates.
  Expr lag;                              ///< The row that keeps the latest d.
  int first_input_row = 0, input_rows = 0;
  bool has_span_row = false;  ///< The last of those rows is the length of the span; see TimeLayers.
};

}  // namespace costate::detail
