// Parameters as vectors. Blocks that share a device and a precision are stored together as one part, so an
// operation costs one call for each part however many blocks there are.
#pragma once

#include <costate/parameters.hpp>

#include "src/device/numbers.hpp"

namespace costate::detail {

struct Layout {
  struct Part {
    Device device;
    Precision precision;
    std::size_t size;
  };
  struct Position {
    std::size_t part, offset;
  };

  /// Fills in the blocks' offsets.
  explicit Layout(std::vector<Block> declared);

  /// Of an entry of the flat vector.
  Position position_of(std::size_t entry) const;

  std::vector<Block> blocks;
  std::vector<Position> positions;  ///< Of each block.
  std::vector<Part> parts;
  std::size_t size = 0;
};

/// By the network's name.
using InputRanges = std::map<std::string, InputRange, std::less<>>;

struct Vectors {
  static const InputRanges& ranges(const Parameters& x) { return x.ranges_; }
  static InputRanges& ranges(Parameters& x) { return x.ranges_; }
  static Parameters zeros(std::shared_ptr<const Layout> layout);
  static Parameters zeros_like(const Parameters& x) { return zeros(x.layout_); }
  static const std::shared_ptr<const Layout>& layout(const Parameters& x) { return x.layout_; }
  static std::size_t parts(const Parameters& x) { return x.parts_.size(); }
  static Numbers part(const Parameters& x, std::size_t index) { return numbers(x.parts_[index]); }
  /// Entries of the flat vector that lie within one block.
  static Numbers entries(const Parameters& x, std::size_t offset, std::size_t count);

  static Numbers block(const Parameters& x, std::size_t index) {
    return entries(x, x.blocks()[index].offset, x.blocks()[index].size);
  }
  /// A block's values, by way of the host.
  static std::vector<double> read(const Parameters& x, std::size_t index);
  static void write(Parameters& x, std::size_t index, std::span<const double> values);

  /// Copies the values, wherever either side keeps them. Throws unless names and sizes agree.
  static void assign(std::string_view where, const Parameters& from, Parameters& to);
  /// A copy of `x` in the given layout.
  static Parameters placed(std::string_view where, const Parameters& x, std::shared_ptr<const Layout> layout);
  /// Says which entry is not finite, or nothing.
  static std::string find_not_finite(const Parameters& x);
  /// Throws, naming the entry, unless all are finite.
  static void require_finite(std::string_view where, const Parameters& x);

  // The operands of these have equal layouts.
  static void zero(Parameters& x);
  /// y = a x + b y
  static void combine(double a, const Parameters& x, double b, Parameters& y);
  static double dot(const Parameters& x, const Parameters& y);
  /// Infinite if any entry is not finite.
  static double largest(const Parameters& x);
};

}  // namespace costate::detail
