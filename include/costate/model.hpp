// Every use of costate starts with a Model. It declares states, parameters, networks, inputs and events, and
// records the equations that are written with them.
#pragma once

#include <costate/events.hpp>
#include <costate/expr.hpp>
#include <costate/network.hpp>
#include <costate/parameters.hpp>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

namespace costate {

namespace detail {
struct Declarations;
}

struct ParameterOptions {
  /// Where the value lives, and so where expressions of it run.
  Device device{};
  /// The size of a change that matters, for the control of the gradient's error. Zero derives it from the
  /// parameter's effect on the rates.
  double scale = 0;
};

/// A system of differential equations: states, parameters and networks, and a derivative or an equation for
/// each state.
///
/// Solvers take their own copy, so later changes do not reach them. A copy of a model accepts the
/// expressions made before the copy. Build a model and its copies from one thread at a time.
class Model {
 public:
  Model();

  Expr time() const;

  /// A state. Its initial value is a number or an expression of parameters, and gives it its shape.
  Expr state(std::string name, const Expr& initial);
  Expr state(std::string name, const std::vector<double>& initial);

  /// A state that has no derivative, and is determined by constraints. Its value is found from `guess` at the
  /// start, and again after each event.
  Expr algebraic(std::string name, const Expr& guess);
  Expr algebraic(std::string name, const std::vector<double>& guess);

  Expr parameter(std::string name, double value, ParameterOptions options = {});
  Expr parameter(std::string name, std::vector<double> values, Shape shape, ParameterOptions options = {});

  /// A frozen parameter. It can be set for each solve or each member, and has no gradient.
  Expr constant(std::string name, double value);
  Expr constant(std::string name, std::vector<double> values, Shape shape);

  /// Numbers that never change.
  Expr array(std::vector<double> values, Shape shape);

  /// A value that Batch::set gives for each observation, to be used in a loss; or for each time of a timed
  /// event, to be used in its assignments.
  Expr data(std::string name, Shape shape = {});

  /// A value that Batch::set gives for each member, such as an encoder's input. It may be used wherever a
  /// constant may, but is not among the parameters.
  Expr feature(std::string name, Shape shape = {});

  /// A dropout mask. It is 1 everywhere, unless `with_dropout` has drawn it for a batch: then each entry of
  /// each member is 0 with probability `rate`, and else 1 / (1 - rate).
  Expr dropout(std::string name, double rate, Shape shape = {});
  /// A feature of standard normal numbers. Unless the batch sets it, it is drawn from Options::seed, its name
  /// and the member's number; and `train` draws it anew in each of Adam's iterations.
  Expr noise(std::string name, Shape shape = {});

  /// A function of time through the given values. No step crosses a knot. Batch::series can replace it.
  /// An array's entries are adjacent among the values.
  Expr input(std::string name, Series series, Interpolation interpolation, Shape shape = {});
  /// The same with values that are expressions of parameters, as in optimal control. A matrix with a row for
  /// each time gives a vector.
  Expr input(std::string name, std::vector<double> times, const Expr& values, Interpolation interpolation);

  /// A network that runs on `device`. Its inputs and outputs cross through `memory`; its weights stay.
  Network network(std::string name, const Sequence& layers, Device device = Device::cpu(),
                  Memory memory = Memory::mapped);

  void derivative(const Expr& state, const Expr& value);

  /// The derivative in time of a state, for use in `equation`; or of an input, for any use.
  Expr rate(const Expr& symbol);
  /// An equation that is linear in the rates; with none it is a constraint. There must be as many entries in
  /// all of them as in the states that have no `derivative`. Messages call it `name`, or else by its number.
  void equation(const Expr& left, const Expr& right, std::string name = {});

  /// An event at each of these times that lies in a member's span, ends included. Batch::schedule can
  /// replace them.
  Event at(std::vector<double> times, const std::vector<Assignment>& assignments);
  Event at(std::initializer_list<double> times, const std::vector<Assignment>& assignments) {
    return at(std::vector(times), assignments);
  }
  /// The same at a time, or an array of times, that may be an expression of parameters.
  Event at(const Expr& times, const std::vector<Assignment>& assignments);
  /// An event at each crossing, also at one that another event's assignment causes.
  Event when(const Crossing& crossing, const std::vector<Assignment>& assignments);
  /// Ends a member's solve at its first crossing.
  Event stop_when(const Crossing& crossing);

  /// A frozen parameter or network has a zero gradient, and training leaves it alone.
  void freeze(std::string_view name, bool frozen = true);

  /// The declared values, each block on its device.
  Parameters parameters() const;

 private:
  friend struct detail::Declarations;
  detail::Declarations& edit();
  std::shared_ptr<detail::Declarations> declarations_;
};

/// A copy of the model with its networks, and all else that was placed on a GPU, on `device`.
Model transfer(const Model& model, Device device);

/// Lists the states and the parameter blocks, with their devices.
std::ostream& operator<<(std::ostream& out, const Model& model);

}  // namespace costate
