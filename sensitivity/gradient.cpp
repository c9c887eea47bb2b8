// What callers can ask of a Gradient and a Jacobian.
#include <costate/solver.hpp>

#include "solvers/record.hpp"
#include "src/device/fail.hpp"

namespace costate {

using detail::fail;

namespace {

void require_gradient(const detail::Record& record) {
  if (!record.has_gradient)
    fail("no gradient was computed; use Objective::evaluate instead of Objective::value");
}

void require_member(const Gradient& gradient, const detail::Record& record, std::size_t member,
                    bool needs_initial) {
  require_gradient(record);
  if (needs_initial && !record.by_initial)
    fail("derivatives by initial states and the ends of the span need Options::by_initial");
  const Outcome outcome = gradient.outcome(member);
  if (!outcome.ok()) fail("there is no gradient for member {}: {}", member, outcome.message());
}

}  // namespace

const Parameters& Gradient::parameters() const {
  require_gradient(record());
  if (!ok()) fail("there is no gradient: {}", failure());
  return record().gradient;
}

std::vector<double> Gradient::of(const Expr& symbol, std::size_t member) const {
  using Kind = detail::Symbols::Kind;
  const detail::Symbols::Entry* entry = record().symbols->find(symbol);
  if (entry == nullptr || (entry->kind != Kind::state && entry->kind != Kind::own_parameter)) {
    fail(
        "Gradient::of takes a state, or a parameter that the batch set; for shared parameters use "
        "parameters()");
  }
  require_member(*this, record(), member, entry->kind == Kind::state);
  std::vector<double> result(symbol.size());
  for (std::size_t i = 0; i < result.size(); ++i)
    result[i] = record().by_given[(entry->row + i) * members() + member];
  return result;
}

double Gradient::start(std::size_t member) const {
  require_member(*this, record(), member, true);
  return record().by_span[member].start;
}

double Gradient::end(std::size_t member) const {
  require_member(*this, record(), member, true);
  return record().by_span[member].end;
}

double Jacobian::operator()(std::size_t row, std::size_t column) const {
  if (column >= columns || row >= values.size() / columns) {
    fail("Jacobian: there is no entry ({}, {}); it has {} rows and {} columns", row, column,
         columns == 0 ? 0 : values.size() / columns, columns);
  }
  return values[row * columns + column];
}

}  // namespace costate
