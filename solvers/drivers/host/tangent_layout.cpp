#include "solvers/drivers/host/tangent_layout.hpp"

#include <algorithm>

namespace costate::detail {

const double* TangentLayout::widen(std::vector<double>& to, const double* from, std::size_t shared,
                                   std::size_t own, std::size_t jobs) const {
  to.resize((shared + own) * tangents_ * jobs);
  double* at = to.data();
  for (std::size_t row = 0; row < shared; ++row, from += jobs) {
    if (jobs == 1) at = std::fill_n(at, tangents_, *from);
    for (int copy = 0; jobs > 1 && copy < tangents_; ++copy) at = std::copy_n(from, jobs, at);
  }
  std::copy_n(from, own * tangents_ * jobs, at);
  return to.data();
}

void TangentLayout::run(Program& program, int jobs, const double* t, const double* y, const double* context,
                        double* out, std::span<const double> extra) {
  if (tangents_ <= 1) return program.run(jobs, {t, y, context, extra.data()}, {out});
  const std::size_t lanes = static_cast<std::size_t>(tangents_) * jobs;
  out_.resize(2 * lanes * rows_);
  program.run(static_cast<int>(lanes),
              {widen(t_, t, 1, 0, jobs), widen(y_, y, rows_, rows_, jobs),
               widen(context_, context, context_rows_, seed_rows_, jobs),
               widen(extra_, extra.data(), extra.size() / jobs, 0, jobs)},
              {out_.data()});
  for (int row = 0; row < rows_; ++row) out = std::copy_n(&out_[row * lanes], jobs, out);
  std::copy_n(&out_[rows_ * lanes], rows_ * lanes, out);
}

}  // namespace costate::detail
