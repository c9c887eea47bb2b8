// A pack is a vector register's worth of numbers. Products and convolutions keep their sums in packs.
#pragma once

#include <cstddef>
#include <cstring>

#include "src/base/portable.hpp"

namespace costate::detail {

/// Packs are passed by reference only, since a value's place depends on the instructions that are allowed.
template <class T, int Bytes>
struct Packs {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef T Pack __attribute__((vector_size(Bytes)));
  /// A pack at any address. Clang would not keep a lower alignment of the type itself.
  struct [[gnu::packed, gnu::may_alias]] Unaligned {
    Pack all;
  };
  static constexpr std::ptrdiff_t width = Bytes / sizeof(T);

  static COSTATE_PORTABLE const Unaligned& at(const T* from) {
    return *reinterpret_cast<const Unaligned*>(from);
  }

  /// Reads `count` numbers, and makes the rest zero.
  static COSTATE_PORTABLE void load(const T* from, Pack& pack, std::ptrdiff_t count) {
    pack = count == width ? at(from).all : Pack{};
    if (count < width) std::memcpy(&pack, from, count * sizeof(T));
  }

  /// Writes the first `count` numbers.
  static COSTATE_PORTABLE void store(T* to, const Pack& pack, std::ptrdiff_t count = width) {
    if (count == width) {
      reinterpret_cast<Unaligned*>(to)->all = pack;
    } else {
      std::memcpy(to, &pack, count * sizeof(T));
    }
  }

  static COSTATE_PORTABLE T total(const Pack& pack) {
    if constexpr (width == 2) {
      return pack[0] + pack[1];
    } else {
      using Half = Packs<T, Bytes / 2>;
      const Pack copy = pack;
      const T* numbers = reinterpret_cast<const T*>(&copy);
      return Half::total(Half::at(numbers).all + Half::at(numbers + Half::width).all);
    }
  }
};

}  // namespace costate::detail
