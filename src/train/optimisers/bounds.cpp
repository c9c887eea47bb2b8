#include "src/train/optimisers/bounds.hpp"

#include <algorithm>
#include <cmath>

#include "src/base/fail.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {

Bounds::Bounds(const std::vector<Bound>& bounds, const Model& model,
               const std::map<std::string, std::size_t>& blocks) {
  const std::vector<Declarations::Parameter>& declared = Declarations::of(model).parameters;
  for (const Bound& bound : bounds) {
    const auto& [name, lower, upper, log] = bound;
    if (std::ranges::find(declared, name, &Declarations::Parameter::name) == declared.end())
      fail("there is a bound for '{}', but the model has no such parameter", name);
    if (std::ranges::count(bounds, name, &Bound::name) > 1) fail("there are two bounds for '{}'", name);
    if (!(lower < upper))
      fail("the bounds of '{}' are {} and {}; the lower must be below the upper. To fix it, freeze it", name,
           lower, upper);
    if (log && !(upper > 0))
      fail("'{}' has a logarithmic scale, so its upper bound must be positive, not {}", name, upper);
    if (const auto found = blocks.find(name); found != blocks.end()) {
      ranges_.push_back({found->second, log ? std::log(std::max(lower, 0.0)) : lower,
                         log ? std::log(upper) : upper, bound});
    }
  }
}

Parameters Bounds::unknowns(Parameters values) const {
  for (const Range& range : ranges_) {
    const auto& [name, lower, upper, log] = range.given;
    std::vector<double> entries = Vectors::read(values, range.block);
    for (double& entry : entries) {
      if (entry < lower || entry > upper)
        fail("'{}' starts at {}, outside its bounds {} and {}", name, entry, lower, upper);
      if (log && entry <= 0) fail("'{}' has a logarithmic scale, so it cannot start at {}", name, entry);
      if (log) entry = std::log(entry);
    }
    Vectors::write(values, range.block, entries);
  }
  return values;
}

Parameters Bounds::values(Parameters unknowns) const {
  for (const Range& range : ranges_) {
    if (!range.given.log) continue;
    std::vector<double> entries = Vectors::read(unknowns, range.block);
    for (double& entry : entries) {
      entry = entry <= range.lower   ? range.given.lower
              : entry >= range.upper ? range.given.upper
                                     : std::clamp(std::exp(entry), range.given.lower, range.given.upper);
    }
    Vectors::write(unknowns, range.block, entries);
  }
  return unknowns;
}

void Bounds::chain(const Parameters& values, Parameters& derivatives) const {
  for (const Range& range : ranges_) {
    if (!range.given.log) continue;
    std::vector<double> entries = Vectors::read(derivatives, range.block);
    std::ranges::transform(entries, Vectors::read(values, range.block), entries.begin(), std::multiplies());
    Vectors::write(derivatives, range.block, entries);
  }
}

void Bounds::add_curvature(const Parameters& gradient, const Parameters& direction,
                           Parameters& product) const {
  for (const Range& range : ranges_) {
    if (!range.given.log) continue;
    const std::vector<double> slopes = Vectors::read(gradient, range.block),
                              moves = Vectors::read(direction, range.block);
    std::vector<double> entries = Vectors::read(product, range.block);
    for (std::size_t i = 0; i < entries.size(); ++i) entries[i] += slopes[i] * moves[i];
    Vectors::write(product, range.block, entries);
  }
}

std::vector<double> Bounds::slopes(const Parameters& values) const {
  Parameters ones = values;
  chain(values, ones.set(std::vector(values.size(), 1.0)));
  return ones.values();
}

namespace {

/// The nearest number within the range that the block's precision can hold.
std::pair<double, double> limits(const Bounds::Range& range, const Parameters& unknowns) {
  if (unknowns.blocks()[range.block].precision == Precision::f64) return {range.lower, range.upper};
  const auto lower = static_cast<float>(range.lower), upper = static_cast<float>(range.upper);
  return {lower < range.lower ? std::nextafter(lower, upper) : lower,
          upper > range.upper ? std::nextafter(upper, lower) : upper};
}

}  // namespace

bool Bounds::project(Parameters& unknowns) const {
  bool moved = false;
  for (const Range& range : ranges_) {
    const auto [lower, upper] = limits(range, unknowns);
    std::vector<double> entries = Vectors::read(unknowns, range.block);
    for (double& entry : entries) {
      moved = moved || entry < lower || entry > upper;
      entry = std::min(std::max(entry, lower), upper);
    }
    Vectors::write(unknowns, range.block, entries);
  }
  return moved;
}

void Bounds::clear_held(const Parameters& unknowns, const Parameters& gradient, Parameters& vector) const {
  for (const Range& range : ranges_) {
    const auto [lower, upper] = limits(range, unknowns);
    const std::vector<double> at = Vectors::read(unknowns, range.block),
                              slopes = Vectors::read(gradient, range.block);
    std::vector<double> entries = Vectors::read(vector, range.block);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if ((at[i] <= lower && slopes[i] > 0) || (at[i] >= upper && slopes[i] < 0)) entries[i] = 0;
    }
    Vectors::write(vector, range.block, entries);
  }
}

}  // namespace costate::detail
