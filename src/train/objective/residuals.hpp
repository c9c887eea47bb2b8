// A loss that is a sum of squares, as its residuals and their Jacobian.
#pragma once

#include <costate/objective.hpp>

namespace costate::detail {

struct Linearisation {
  static constexpr int no_member = -1;

  std::string failure;  ///< If it is not empty, the rest is.
  /// The loss is the sum of their squares, plus terms that no parameter moves.
  std::vector<double> residuals;
  std::vector<int> members;  ///< Of each residual. The penalty's belong to none.
  /// A row for each residual, and a column for each entry of the parameters. Where the batch sets a
  /// parameter, its columns are by the value of the row's member. Those of a frozen block are zero.
  std::vector<double> jacobian;
  /// The residuals of Loss::observed, without those that are missing or have no weight, and their squares'
  /// sum.
  std::size_t observed = 0;
  double observed_squares = 0;
};

class Residuals {
 public:
  /// Takes the model, the loss and the options. Throws, with advice, if the loss is no sum of squares.
  explicit Residuals(const Objective& objective);
  Residuals(const Residuals&) = delete;
  Residuals& operator=(const Residuals&) = delete;
  ~Residuals();

  /// The batch must set the same symbols as the objective's. Each rank gets the residuals of its share of
  /// the members, and the first also the penalty's.
  Linearisation at(const Parameters& parameters, const Batch& whole, const Ranks& ranks = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Whether Residuals takes it.
bool is_sum_of_squares(const Objective& objective);

}  // namespace costate::detail
