// The values of a model's parameters are kept apart from the model, so that one prepared solver serves any
// values. Gradients have the same type and layout.
#pragma once

#include <costate/buffer.hpp>
#include <iosfwd>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace costate {

namespace detail {
struct Layout;
struct Vectors;
}  // namespace detail

/// A named part of the flat parameter vector. A network's block is its tensors in PyTorch's order: for a
/// dense layer, the weight [out, in] row by row and then the bias.
struct Block {
  std::string name;
  std::size_t offset = 0, size = 0;
  Precision precision = Precision::f64;
  Device device;
  bool is_network = false;
  /// The first entry and the size of each of a network's arrays that training leaves alone.
  std::vector<std::pair<std::size_t, std::size_t>> fixed{};

  bool operator==(const Block&) const = default;
};

/// The least and the largest value that each input of a network took in training. A network with more than 32
/// inputs, such as the pixels of an image, has the same range for all of them.
struct InputRange {
  std::vector<double> low, high;
};

/// One flat vector with named blocks, in the order the model declared them. Each block stays on its
/// device. Gradients and directions are Parameters too. Get one from Model::parameters.
class Parameters {
 public:
  Parameters();

  std::size_t size() const;
  const std::vector<Block>& blocks() const&;
  std::vector<Block> blocks() const&& { return blocks(); }

  /// The value of a scalar parameter.
  double operator[](std::string_view name) const;
  /// One block's values, brought to the host.
  std::vector<double> values(std::string_view name) const;
  /// The whole vector, brought to the host.
  std::vector<double> values() const;

  Parameters& set(std::string_view name, double value) &;
  Parameters& set(std::string_view name, std::span<const double> values) &;
  /// Sets the whole vector.
  Parameters& set(std::span<const double> values) &;

  /// The range in which a network's weights were trained. `train` finds it and weight files keep it. It is
  /// forgotten when the weights are changed in another way.
  std::optional<InputRange> trained_range(std::string_view network) const;

  // A temporary gives itself by value, so that no reference outlives it.
  Parameters set(std::string_view name, double value) && { return std::move(set(name, value)); }
  Parameters set(std::string_view name, std::span<const double> values) && {
    return std::move(set(name, values));
  }
  Parameters set(std::span<const double> values) && { return std::move(set(values)); }

 private:
  friend struct detail::Vectors;
  std::shared_ptr<const detail::Layout> layout_;
  std::vector<Buffer> parts_;
  std::map<std::string, InputRange, std::less<>> ranges_;
};

/// A copy with every block on `device`.
Parameters transfer(const Parameters& parameters, Device device);

/// An empty sum for pullbacks to add to, with the blocks and devices of `parameters`.
Parameters zeros_like(const Parameters& parameters);

/// One line for each block, with its first few values.
std::ostream& operator<<(std::ostream& out, const Parameters& parameters);

/// Keeps each entry of a parameter in an interval. No solve is tried outside it.
struct Bound {
  std::string name;
  double lower = -std::numeric_limits<double>::infinity();
  double upper = std::numeric_limits<double>::infinity();
  /// Optimisers work on its logarithm, so it stays positive and moves by factors.
  bool log = false;
};

}  // namespace costate
