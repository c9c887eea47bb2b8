// Seeded models, with a batch and a loss, that use the public interface alone.
//
// They are well posed by construction. Each ordinary state decays and is driven by bounded terms. Whatever
// crosses a level is a phase, whose rate has a floor, or a ball that is kicked at each bounce. So solutions
// are bounded, crossings are transversal, and nothing slides or accumulates.
#pragma once

#include <costate/costate.hpp>
#include <functional>
#include <set>
#include <string>
#include <vector>

namespace costate::test {

/// With either of these, a seed stands for another model.
struct Variety {
  bool crowded = false;   ///< The batch is large.
  bool implicit = false;  ///< It may have constraints or a steady state.
};

struct RandomModel {
  /// The device takes the placed parts. It never changes the function that the seed stands for.
  RandomModel(std::uint64_t seed, Device device, Variety variety = {});

  /// The parameters and the batch after a move by `distance` along `direction`.
  Parameters parameters(double distance) const;
  Batch batch(double distance) const;
  /// All of a gradient, laid out like `direction`. Only the first member has the shared parameters' part.
  std::vector<double> entries(const Gradient& gradient) const;
  bool has(const std::string& trait) const { return traits.contains(trait); }

  Model model;
  Loss loss;
  bool by_initial = false;
  double fixed_step = 0.01;      ///< Short enough for rk4.
  std::set<std::string> traits;  ///< What the model, the batch and the loss hold, in words.
  /// For each member, an entry for each column of a Jacobian with Options::by_initial.
  std::vector<double> direction;
  std::size_t columns = 0;

 private:
  class Generator;

  /// A state or a parameter, with a value for each member if the batch sets it.
  struct Unknown {
    Expr symbol;
    std::size_t column = 0;
    std::vector<double> values{};
  };

  std::vector<double> shared_;
  std::vector<Unknown> states_, own_;
  std::vector<double> starts_;              // One, or one for each member.
  std::vector<std::vector<double>> times_;  // Likewise. Each list begins with the end of its span.
  std::size_t members_ = 1;
  bool dropout_ = false;
  std::vector<std::function<void(Batch&)>> settings_;  // What no move changes.
};

}  // namespace costate::test
