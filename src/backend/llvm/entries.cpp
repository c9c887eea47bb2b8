#include "src/backend/llvm/entries.hpp"

#include <algorithm>

#include "src/device/numbers.hpp"

namespace costate::detail {

namespace {

bool are_all(std::span<const Entry> entries, Entry::Kind kind) {
  return std::ranges::all_of(entries, [&](const Entry& entry) { return entry.kind == kind; });
}

/// Whether they come from one source, each `step` places after the one before.
bool advance_by(std::span<const Entry> entries, int step) {
  return std::ranges::adjacent_find(entries, [&](const Entry& a, const Entry& b) {
           return b != Entry{a.kind, a.source, a.index + step};
         }) == entries.end();
}

}  // namespace

Entry Entries::of_number(double number) {
  numbers_.push_back(number);
  return {Entry::number, static_cast<int>(numbers_.size()) - 1, 0};
}

Array Entries::of_matrix(Matrix matrix, int first_row, int rows) {
  Array array(rows);
  for (int i = 0; i < rows; ++i)
    array[i] = {Entry::in_memory, static_cast<int>(matrices_.size()), first_row + i};
  matrices_.push_back(std::move(matrix));
  return array;
}

void Entries::append(const Register& value, Array& array) {
  for (int i = 0; i < value.width / layout_.width; ++i)
    array.push_back({Entry::in_register, static_cast<int>(registers_.size()), i});
  registers_.push_back(value);
}

Register Entries::fetch(std::span<const Entry> entries, Precision precision) {
  const int width = static_cast<int>(entries.size()) * layout_.width;
  if (are_all(entries, Entry::number)) {
    std::vector<double> numbers(width);
    for (int i = 0; i < width; ++i) numbers[i] = numbers_[entries[i / layout_.width].source];
    return literal(numbers, precision);
  }
  if (are_all(entries, Entry::shared)) {
    std::vector<ConstantPool::Source> sources;
    sources.reserve(entries.size());
    for (const Entry& entry : entries) sources.push_back({entry.source, entry.index});
    if (advance_by(entries, 0)) sources.resize(1);
    const Register value = ir_.load_invariant(ir_.offset(pool_address_, pool_.place(sources, precision)),
                                              precision, static_cast<int>(sources.size()));
    return value.width == width ? value : ir_.splat(value, width);
  }
  if (entries[0].kind == Entry::in_register && registers_[entries[0].source].width == width &&
      advance_by(entries, 1))
    return registers_[entries[0].source];

  Array key(entries.begin(), entries.end());
  if (const auto found = fetched_.find(key); found != fetched_.end()) return found->second;
  return fetched_[std::move(key)] = gather(entries, precision);
}

Register Entries::gather(std::span<const Entry> entries, Precision precision) {
  const int count = static_cast<int>(entries.size());
  if (entries[0].kind == Entry::in_memory && advance_by(entries, 1))
    return load(matrices_[entries[0].source], entries[0].index, count);
  if (count == 1) return ir_.extract(registers_[entries[0].source], entries[0].index);
  if (std::optional<Register> value = shuffled(entries)) return *value;
  if (advance_by(entries, 0)) return ir_.splat(fetch(entries.first(1), precision), count);
  Register value{"poison", precision, count};
  for (int i = 0; i < count; ++i) value = ir_.insert(value, fetch(entries.subspan(i, 1), precision), i);
  return value;
}

/// One instruction serves entries that lie in two vectors of the same width.
std::optional<Register> Entries::shuffled(std::span<const Entry> entries) {
  if (!are_all(entries, Entry::in_register)) return std::nullopt;
  const int first = entries.front().source, second = entries.back().source, width = registers_[first].width;
  if (width == 1 || registers_[second].width != width) return std::nullopt;
  std::vector<int> indices;
  indices.reserve(entries.size());
  for (const Entry& entry : entries) {
    if (entry.source != first && entry.source != second) return std::nullopt;
    indices.push_back(entry.index + (entry.source == first ? 0 : width));
  }
  return ir_.shuffle(registers_[first], registers_[second], indices);
}

Register Entries::load(const Matrix& matrix, int row, int rows) {
  if (matrix.has_one_lane)
    return ir_.splat(ir_.load(matrix.address(row), matrix.precision, 1), layout_.width);
  return ir_.load(matrix.address(row), matrix.precision, rows * layout_.width, matrix.mask);
}

int Entries::together(std::span<const Entry> entries, Precision precision) const {
  const auto most = std::min<std::ptrdiff_t>(std::ssize(entries), layout_.entries_in_vector(precision));
  const auto lies_apart = [&, first = entries[0]](const Entry& entry) {
    return entry.kind != first.kind || (entry.source != first.source && entry.kind != Entry::number);
  };
  return static_cast<int>(std::find_if(entries.begin(), entries.begin() + most, lies_apart) -
                          entries.begin());
}

void Entries::store(std::span<const Entry> entries, const Matrix& matrix, int first_row) {
  for (int first = 0, count = 0; first < std::ssize(entries); first += count) {
    count = together(entries.subspan(first), matrix.precision);
    const Register value = fetch(entries.subspan(first, count), matrix.precision);
    const std::string address = matrix.address(first_row + first);
    if (matrix.has_one_lane) {
      ir_.store(ir_.extract(value, 0), address);
    } else {
      ir_.store(value, address, matrix.mask);
    }
  }
}

Matrix Entries::on_stack(int rows, Precision precision) {
  return packed_at(ir_.allocate(bytes_of(precision) * rows * layout_.width), precision);
}

Matrix Entries::packed_at(const std::string& pointer, Precision precision) {
  const std::size_t row_bytes = bytes_of(precision) * layout_.width;
  return {precision,
          [&ir = ir_, pointer, row_bytes](int row) { return ir.offset(pointer, row * row_bytes); }};
}

std::string Entries::fetch_function(const void* function) {
  return ir_.assign("load ptr, ptr {}, !invariant.load !{{}}",
                    ir_.offset(pool_address_, pool_.place(function)));
}

}  // namespace costate::detail
