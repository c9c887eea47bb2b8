// Naming and printing the terms of an equation.
#include <cmath>
#include <costate/regression.hpp>
#include <ostream>

#include "src/base/fail.hpp"

namespace costate {
namespace {

constexpr std::size_t most_monomials = 10000;

/// Appends `factor` times each product of exactly `degree` of the variables.
void add_products(const NamedExpr& factor, std::span<const NamedExpr> variables, int degree,
                  std::vector<NamedExpr>& all) {
  if (degree == 0) {
    if (all.size() == most_monomials)
      detail::fail("monomials: there would be more than {}; lower the degree", most_monomials);
    return all.push_back({factor.name.empty() ? "1" : factor.name, factor.value});
  }
  for (; !variables.empty(); variables = variables.subspan(1)) {
    const NamedExpr& first = variables[0];
    for (int power = degree; power >= (variables.size() == 1 ? degree : 1); --power) {
      const std::string name = fmt::format("{}{}{}{}", factor.name, factor.name.empty() ? "" : "*",
                                           first.name, power > 1 ? fmt::format("^{}", power) : "");
      add_products({name, factor.value * pow(first.value, power)}, variables.subspan(1), degree - power, all);
    }
  }
}

}  // namespace

std::vector<NamedExpr> monomials(const std::vector<NamedExpr>& variables, int degree) {
  if (variables.empty()) detail::fail("monomials: there are no variables");
  if (degree < 0) detail::fail("monomials: the degree is {}; it must not be negative", degree);
  std::vector<NamedExpr> all;
  for (int total = 0; total <= degree; ++total) add_products({"", 1}, variables, total, all);
  return all;
}

std::ostream& operator<<(std::ostream& out, const Equation& equation) {
  out << equation.name << " = ";
  if (equation.terms.empty()) return out << '0';
  for (std::size_t i = 0; i < equation.terms.size(); ++i) {
    const double coefficient = equation.coefficients.at(i);
    if (i > 0) out << (coefficient < 0 ? " - " : " + ");
    out << (i > 0 ? std::abs(coefficient) : coefficient);
    if (equation.terms[i] != "1") out << ' ' << equation.terms[i];
  }
  return out;
}

}  // namespace costate
