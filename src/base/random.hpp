// Seeded random numbers from Steele, Lea and Flood's SplitMix64. Unlike the distributions of <random>, they
// are the same on every platform.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

namespace costate::detail {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// A stream of its own for each name.
  Random(std::uint64_t seed, std::string_view name) : state_(seed) {
    for (const char letter : name) state_ = next() + static_cast<unsigned char>(letter);
  }

  /// In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

  /// Of either sign and of size near 1. Equal sizes would let two entries cancel exactly.
  double near_one() {
    const double u = uniform() - 0.5;
    return u < 0 ? u - 0.75 : u + 0.75;
  }

  /// Fisher and Yates's.
  template <class Items>
  void shuffle(Items& items) {
    for (std::size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[next() % left]);
  }

  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
  }

 private:
  std::uint64_t state_;
};

}  // namespace costate::detail
