#pragma once

#include <costate/parameters.hpp>
#include <costate/solution.hpp>

#include "solvers/system.hpp"
#include "solvers/trajectory.hpp"

namespace costate::detail {

/// What the public results hold. Each kind of result fills its own part.
struct Record {
  std::shared_ptr<const Members> batch;
  std::shared_ptr<const Symbols> symbols;
  std::vector<Outcome> outcomes;
  Choices choices;
  bool skips_failed = false;
  std::string fault;  ///< A failure that is no one member's.

  // A solution.
  std::vector<double> states;
  std::shared_ptr<const Trajectory> trajectory;

  // A gradient.
  bool has_gradient = false, by_initial = false;
  Parameters gradient;
  std::vector<double> by_given;  ///< A row for each row of the system, and a column for each member.
  std::vector<Span> by_span;
  double loss = 0;
};

struct Results {
  template <class Kind>
  static Kind make(std::shared_ptr<const Record> record) {
    Kind result;
    result.record_ = std::move(record);
    return result;
  }
  static const std::shared_ptr<const Record>& record(const Result& result) { return result.record_; }
};

}  // namespace costate::detail
