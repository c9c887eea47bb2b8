// What callers can ask of a Gradient and a Jacobian.
#include <cmath>
#include <costate/solver.hpp>

#include "solvers/output/result_data.hpp"
#include "src/base/fail.hpp"
#include "src/device/transfer.hpp"

namespace costate {

using detail::fail;

namespace {

void require_gradient(const detail::ResultData& record) {
  if (!record.has_gradient)
    fail("no gradient was computed; use Objective::evaluate instead of Objective::value");
}

void require_initial(const detail::ResultData& record) {
  require_gradient(record);
  if (!record.by_initial)
    fail("derivatives by initial states and the ends of the span need Options::by_initial");
}

std::size_t row_of(const detail::ResultData& record, const Expr& symbol) {
  using Kind = detail::Symbols::Kind;
  const detail::Symbols::Entry* entry = record.symbols->find(symbol);
  if (entry == nullptr || (entry->kind != Kind::state && entry->kind != Kind::own_parameter)) {
    fail(
        "Gradient::of takes a state, or a parameter that the batch set; for shared parameters use "
        "by_parameters()");
  }
  entry->kind == Kind::state ? require_initial(record) : require_gradient(record);
  return entry->row;
}

void require_member(const Gradient& gradient, std::size_t member) {
  const detail::ResultData& record = *detail::Results::record(gradient);
  if (record.spread) {
    // Of other ranks' members only the derivatives are here, with NaN for a failure.
    record.batch->check_member(member);
    if (!gradient.ok()) fail("there is no gradient: {}", gradient.failure());
    const double one = record.by_initial
                           ? record.by_span[member].start
                           : record.by_given[record.by_given.size() - gradient.members() + member];
    if (std::isnan(one)) fail("there is no gradient for member {}, which failed", member);
    return;
  }
  const Outcome outcome = gradient.outcome(member);
  if (!outcome.ok()) fail("there is no gradient for member {}: {}", member, outcome.message());
}

}  // namespace

const Parameters& Gradient::by_parameters() const& {
  require_gradient(record());
  if (!ok()) fail("there is no gradient: {}", failure());
  return record().gradient;
}

std::vector<double> Gradient::of(const Expr& symbol, std::size_t member) const {
  const std::size_t row = row_of(record(), symbol);
  require_member(*this, member);
  std::vector<double> result(symbol.size());
  for (std::size_t i = 0; i < result.size(); ++i)
    result[i] = record().fetched().by_given[(row + i) * members() + member];
  return result;
}

Buffer Gradient::buffer(const Expr& symbol) const {
  const std::size_t first = row_of(record(), symbol) * members(), size = symbol.size() * members();
  if (!record().resident) {
    std::vector<double> values(size, NAN);
    for (std::size_t i = 0; i < size; ++i)
      values[i] = record().spread || outcome(i % members()).ok() ? record().by_given[first + i] : NAN;
    return Buffer(values, record().choices.precision);
  }
  const detail::Numbers rows = detail::numbers(record().resident->by_given).part(first, size);
  Buffer result = detail::uninitialised(size, rows.precision, rows.device);
  detail::copy(rows, detail::numbers(result));
  return result;
}

double Gradient::by_start(std::size_t member) const {
  require_initial(record());
  require_member(*this, member);
  return record().fetched().by_span[member].start;
}

double Gradient::by_end(std::size_t member) const {
  require_initial(record());
  require_member(*this, member);
  return record().fetched().by_span[member].end;
}

double Jacobian::operator()(std::size_t row, std::size_t column) const {
  if (column >= columns || row >= values.size() / columns) {
    fail("Jacobian: there is no entry ({}, {}); it has {} rows and {} columns", row, column,
         columns == 0 ? 0 : values.size() / columns, columns);
  }
  return values[row * columns + column];
}

}  // namespace costate
