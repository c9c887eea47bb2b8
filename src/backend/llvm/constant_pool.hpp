// What compiled code reads that is the same in all lanes: parameters and the values that follow from them
// alone, and the addresses of the library's functions.
//
// They are copied into one area, in the order in which the code's vectors want them. So a matrix of weights
// can be read by rows or by columns. And the code holds no address, so it can be cached on disk.
#pragma once

#include <functional>
#include <map>

#include "src/graph/graph.hpp"

namespace costate::detail {

class ConstantPool {
 public:
  /// An entry of a node that no lane changes.
  struct Source {
    Id node;
    int entry;

    auto operator<=>(const Source&) const = default;
  };

  /// The offset at which these entries will follow one another.
  std::size_t place(const std::vector<Source>& sources, Precision precision);
  std::size_t place(const void* function);

  /// Once all are placed. `address_of` gives where the entries of a node lie, which must never change.
  void allocate(const std::function<const std::byte*(Id)>& address_of);

  /// Copies the entries again.
  void refresh();

  const void* data() const { return area_.data(); }

 private:
  struct Placed {
    std::size_t offset, entry_bytes;
  };
  struct Copy {
    const std::byte* from;
    std::byte* to;
  };
  struct alignas(64) CacheLine {
    std::byte bytes[64];
  };

  std::size_t take(std::size_t bytes);

  std::map<std::vector<Source>, Placed> entries_;
  std::map<const void*, std::size_t> functions_;
  std::size_t size_ = 0;
  std::vector<CacheLine> area_;
  std::vector<Copy> doubles_, floats_;
};

}  // namespace costate::detail
