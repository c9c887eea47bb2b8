#include <fmt/format.h>

#include <algorithm>
#include <costate/parameters.hpp>
#include <ostream>

#include "src/base/fail.hpp"
#include "src/device/transfer.hpp"
#include "src/model/vectors.hpp"

namespace costate {

using detail::fail;
using detail::numbers;
using detail::Vectors;

namespace {

detail::Numbers block_named(const Parameters& parameters, std::string_view name) {
  const std::vector<Block>& blocks = parameters.blocks();
  const auto block = std::ranges::find(blocks, name, &Block::name);
  if (block != blocks.end()) return Vectors::entries(parameters, block->offset, block->size);
  std::vector<std::string_view> names;
  names.reserve(blocks.size());
  for (const Block& other : blocks) names.emplace_back(other.name);
  fail("there is no parameter '{}'; the names are: {}", name, fmt::join(names, ", "));
}

std::vector<double> fetch(detail::Numbers from) {
  std::vector<double> values(from.size);
  detail::copy(from, numbers(values));
  return values;
}

}  // namespace

Parameters::Parameters() {
  static const auto empty = std::make_shared<const detail::Layout>(std::vector<Block>{});
  layout_ = empty;
}

std::size_t Parameters::size() const { return layout_ ? layout_->size : 0; }

const std::vector<Block>& Parameters::blocks() const& {
  static const std::vector<Block> none;
  return layout_ ? layout_->blocks : none;
}

double Parameters::operator[](std::string_view name) const {
  const detail::Numbers block = block_named(*this, name);
  if (block.size != 1) fail("'{}' has {} entries; read it with values(\"{}\")", name, block.size, name);
  return fetch(block)[0];
}

std::vector<double> Parameters::values(std::string_view name) const {
  return fetch(block_named(*this, name));
}

std::vector<double> Parameters::values() const {
  std::vector<double> all(size());
  for (const Block& block : blocks()) {
    detail::copy(Vectors::entries(*this, block.offset, block.size),
                 numbers(all).part(block.offset, block.size));
  }
  return all;
}

Parameters& Parameters::set(std::string_view name, double value) & { return set(name, std::span(&value, 1)); }

Parameters& Parameters::set(std::string_view name, std::span<const double> values) & {
  const detail::Numbers block = block_named(*this, name);
  if (block.size != values.size())
    fail("set: '{}' has {} entries, but {} were given", name, block.size, values.size());
  detail::copy(numbers(values), block);
  if (const auto range = ranges_.find(name); range != ranges_.end()) ranges_.erase(range);
  return *this;
}

Parameters& Parameters::set(std::span<const double> values) & {
  if (values.size() != size())
    fail("set: there are {} parameters, but {} values were given", size(), values.size());
  for (const Block& block : blocks()) {
    detail::copy(numbers(values).part(block.offset, block.size),
                 Vectors::entries(*this, block.offset, block.size));
  }
  ranges_.clear();
  return *this;
}

std::optional<InputRange> Parameters::trained_range(std::string_view network) const {
  block_named(*this, network);
  const auto range = ranges_.find(network);
  return range == ranges_.end() ? std::nullopt : std::optional(range->second);
}

Parameters transfer(const Parameters& parameters, Device device) {
  std::vector<Block> blocks = parameters.blocks();
  for (Block& block : blocks) block.device = device;
  return Vectors::placed("transfer", parameters, std::make_shared<detail::Layout>(std::move(blocks)));
}

Parameters zeros_like(const Parameters& parameters) {
  if (!detail::Vectors::layout(parameters)) detail::fail("zeros_like: the parameters have been moved from");
  return detail::Vectors::zeros_like(parameters);
}

std::ostream& operator<<(std::ostream& out, const Parameters& parameters) {
  constexpr std::size_t shown = 4;
  for (const Block& block : parameters.blocks()) {
    const std::vector<double> first =
        fetch(Vectors::entries(parameters, block.offset, std::min(block.size, shown)));
    out << fmt::format("{} = {:.6g}{}", block.name, fmt::join(first, ", "),
                       block.size > shown ? ", ..." : "");
    if (block.size > 1 || !block.device.is_cpu()) {
      out << fmt::format("  ({} {} on {})", block.size,
                         block.precision == Precision::f32 ? "float" : "double", block.device.name());
    }
    out << '\n';
  }
  return out;
}

}  // namespace costate
