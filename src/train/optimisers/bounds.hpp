// Box constraints for the optimisers, which keep to them by projection. This also converts values and
// derivatives between parameters and their logarithms.
#pragma once

#include <costate/train.hpp>

namespace costate::detail {

/// The bounds of a vector of unknowns, in which a parameter on a logarithmic scale stands as its logarithm.
class Bounds {
 public:
  struct Range {
    std::size_t block;
    double lower, upper;  ///< Of the unknown.
    Bound given;
  };

  Bounds() = default;
  /// `blocks` says where each fitted parameter lies. Bounds of the model's other parameters have no effect.
  Bounds(const std::vector<Bound>& bounds, const Model& model,
         const std::map<std::string, std::size_t>& blocks);

  const std::vector<Range>& ranges() const { return ranges_; }

  /// Throws unless the values lie within the bounds.
  Parameters unknowns(Parameters values) const;
  Parameters values(Parameters unknowns) const;
  /// Turns derivatives by the values into derivatives by the unknowns.
  void chain(const Parameters& values, Parameters& derivatives) const;
  /// Adds what the curvature of the logarithms gives to a product with the Hessian by the unknowns.
  void add_curvature(const Parameters& gradient, const Parameters& direction, Parameters& product) const;
  /// The derivative of each value by its unknown.
  std::vector<double> slopes(const Parameters& values) const;

  /// Moves the unknowns to the nearest point within the bounds. True if that is another.
  bool project(Parameters& unknowns) const;
  /// Zeroes the entries of `vector` whose unknown lies on a bound that the descent presses against.
  void clear_held(const Parameters& unknowns, const Parameters& gradient, Parameters& vector) const;

 private:
  std::vector<Range> ranges_;
};

}  // namespace costate::detail
