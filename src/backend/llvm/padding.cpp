#include "src/backend/llvm/padding.hpp"

namespace costate::detail {

Padding::Matrices::Matrices(const std::set<Row>& used, int width)
    : rows(used.begin(), used.end()), groups(rows.empty() ? 0 : rows.back().first + 1) {
  for (const auto& [group, row] : rows) groups[group].resize(static_cast<std::size_t>(row + 1) * width);
  starts.reserve(groups.size());
  for (AlignedDoubles& matrix : groups) starts.push_back(matrix.data());
}

Padding::Padding(const std::set<Row>& read, const std::set<Row>& written, int width)
    : width_(width), inputs_(read, width), outputs_(written, width) {}

Call Padding::widen(const Call& call) {
  const std::ptrdiff_t lanes = call.lanes, width = width_;
  for (std::ptrdiff_t place = 0; place < width; ++place) {
    const std::ptrdiff_t lane = std::max<std::ptrdiff_t>(place - (width - lanes), 0);
    for (const auto& [group, row] : inputs_.rows)
      inputs_.starts[group][row * width + place] = call.inputs[group][row * lanes + lane];
  }
  return {width_, inputs_.starts.data(), outputs_.starts.data()};
}

void Padding::narrow(const Call& call) const {
  const std::ptrdiff_t lanes = call.lanes, width = width_;
  for (std::ptrdiff_t lane = 0; lane < lanes; ++lane) {
    for (const auto& [group, row] : outputs_.rows)
      call.outputs[group][row * lanes + lane] = outputs_.starts[group][(row + 1) * width - lanes + lane];
  }
}

}  // namespace costate::detail
