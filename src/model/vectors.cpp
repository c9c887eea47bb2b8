#include "src/model/vectors.hpp"

#include <algorithm>
#include <cmath>

#include "src/base/fail.hpp"
#include "src/device/driver.hpp"
#include "src/device/transfer.hpp"

namespace costate::detail {

Layout::Layout(std::vector<Block> declared) : blocks(std::move(declared)) {
  for (Block& block : blocks) {
    block.offset = size;
    size += block.size;
    auto part = std::ranges::find_if(
        parts, [&](const Part& p) { return p.device == block.device && p.precision == block.precision; });
    if (part == parts.end()) part = parts.insert(part, {block.device, block.precision, 0});
    positions.push_back({static_cast<std::size_t>(part - parts.begin()), part->size});
    part->size += block.size;
  }
}

Layout::Position Layout::position_of(std::size_t entry) const {
  const auto block = std::ranges::upper_bound(blocks, entry, {}, &Block::offset) - 1;
  const Position first = positions[block - blocks.begin()];
  return {first.part, first.offset + entry - block->offset};
}

Parameters Vectors::zeros(std::shared_ptr<const Layout> layout) {
  Parameters result;
  for (const Layout::Part& part : layout->parts)
    result.parts_.emplace_back(part.size, part.precision, part.device);
  result.layout_ = std::move(layout);
  return result;
}

Numbers Vectors::entries(const Parameters& x, std::size_t offset, std::size_t count) {
  const Layout::Position position = x.layout_->position_of(offset);
  return part(x, position.part).part(position.offset, count);
}

std::vector<double> Vectors::read(const Parameters& x, std::size_t index) {
  std::vector<double> values(x.blocks()[index].size);
  copy(block(x, index), numbers(values));
  return values;
}

void Vectors::write(Parameters& x, std::size_t index, std::span<const double> values) {
  copy(numbers(values), block(x, index));
}

void Vectors::assign(std::string_view where, const Parameters& from, Parameters& to) {
  const std::vector<Block>&given = from.blocks(), &wanted = to.blocks();
  if (&given == &wanted || given == wanted) {
    for (std::size_t i = 0; i < parts(to); ++i) copy(part(from, i), part(to, i));
    return;
  }
  if (given.size() != wanted.size()) {
    fail("{}: the parameters have {} blocks, but the model has {}", where, given.size(), wanted.size());
  }
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i].name != wanted[i].name || given[i].size != wanted[i].size) {
      fail("{}: block {} of the parameters is '{}' with {} entries, but the model's is '{}' with {}", where,
           i, given[i].name, given[i].size, wanted[i].name, wanted[i].size);
    }
  }
  for (const Block& block : wanted)
    copy(entries(from, block.offset, block.size), entries(to, block.offset, block.size));
}

Parameters Vectors::placed(std::string_view where, const Parameters& x,
                           std::shared_ptr<const Layout> layout) {
  if (layout == x.layout_) return x;
  Parameters result;
  for (const Layout::Part& part : layout->parts) {
    result.parts_.push_back(detail::uninitialised(part.size, part.precision, part.device));
  }
  result.layout_ = std::move(layout);
  result.ranges_ = x.ranges_;
  assign(where, x, result);
  return result;
}

void Vectors::require_finite(std::string_view where, const Parameters& x) {
  if (const std::string bad = find_not_finite(x); !bad.empty()) fail("{}: {}", where, bad);
}

std::string Vectors::find_not_finite(const Parameters& x) {
  if (std::isfinite(largest(x))) return {};
  for (const Block& block : x.blocks()) {
    const std::vector<double> values = x.values(block.name);
    const auto bad = std::ranges::find_if(values, [](double value) { return !std::isfinite(value); });
    if (bad == values.end()) continue;
    if (block.size == 1) return fmt::format("parameter '{}' is {}", block.name, *bad);
    return fmt::format("entry {} of '{}' is {}", bad - values.begin(), block.name, *bad);
  }
  return {};
}

void Vectors::zero(Parameters& x) {
  for (const Buffer& part : x.parts_) detail::zero(numbers(part));
}

void Vectors::combine(double a, const Parameters& x, double b, Parameters& y) {
  for (std::size_t i = 0; i < parts(y); ++i)
    OnDevice(part(y, i).device)->combine(a, part(x, i), b, part(y, i));
}

double Vectors::dot(const Parameters& x, const Parameters& y) {
  double sum = 0;
  for (std::size_t i = 0; i < parts(x); ++i) sum += OnDevice(part(x, i).device)->dot(part(x, i), part(y, i));
  return sum;
}

double Vectors::largest(const Parameters& x) {
  double most = 0;
  for (const Buffer& part : x.parts_) most = std::max(most, OnDevice(part.device())->largest(numbers(part)));
  return most;
}

}  // namespace costate::detail
