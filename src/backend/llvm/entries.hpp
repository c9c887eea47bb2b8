// Where each entry of an array is, while a function is being written.
//
// An array is only a list of references: to places in registers, to memory, to shared values or to numbers.
// So slicing, joining and gathering write no instruction. Entries are brought into a vector only when an
// operation needs them there, in the cheapest way that their origins allow.
#pragma once

#include <functional>
#include <map>

#include "src/backend/llvm/constant_pool.hpp"
#include "src/backend/llvm/ir_text.hpp"
#include "src/backend/llvm/lane_layout.hpp"

namespace costate::detail {

/// A matrix in memory with a row for each entry, as seen from the lanes that a call works on.
struct Matrix {
  Precision precision = Precision::f64;
  /// Writes the instructions for the address of a row's first lane.
  std::function<std::string(int row)> address;
  std::string mask{};         ///< The lanes that exist, unless all do.
  bool has_one_lane = false;  ///< All lanes share each row's one number.
};

struct Entry {
  enum Kind : unsigned char { in_register, in_memory, shared, number };

  Kind kind;
  int source;  ///< Which register, matrix, node or number.
  int index;   ///< The place in that register, the row of that matrix, or the entry of that node.

  auto operator<=>(const Entry&) const = default;
};

using Array = std::vector<Entry>;

class Entries {
 public:
  /// `pool_address` is the register that holds ConstantPool::data.
  Entries(IrText& ir, const LaneLayout& layout, ConstantPool& pool, std::string pool_address)
      : ir_(ir), layout_(layout), pool_(pool), pool_address_(std::move(pool_address)) {}

  Entry of_number(double number);
  Array of_matrix(Matrix matrix, int first_row, int rows);
  /// Appends the entries that a register holds.
  void append(const Register& value, Array& array);

  /// A register with these entries, which are at most LaneLayout::entries_in_vector.
  Register fetch(std::span<const Entry> entries, Precision precision);

  /// How many of the first entries lie in one vector already. Those that lie apart are best stored apart.
  int together(std::span<const Entry> entries, Precision precision) const;

  void store(std::span<const Entry> entries, const Matrix& matrix, int first_row);

  /// Room on the stack for that many entries of all lanes of a vector.
  Matrix on_stack(int rows, Precision precision);
  /// The same layout at a given address.
  Matrix packed_at(const std::string& pointer, Precision precision);

  /// The address of one of the library's functions.
  std::string fetch_function(const void* function);

 private:
  Register gather(std::span<const Entry> entries, Precision precision);
  Register load(const Matrix& matrix, int row, int rows);
  std::optional<Register> shuffled(std::span<const Entry> entries);

  IrText& ir_;
  const LaneLayout& layout_;
  ConstantPool& pool_;
  std::string pool_address_;
  std::vector<Register> registers_;
  std::vector<Matrix> matrices_;
  std::vector<double> numbers_;
  std::map<Array, Register> fetched_;
};

}  // namespace costate::detail
