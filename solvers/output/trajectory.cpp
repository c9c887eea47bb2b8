#include "solvers/output/trajectory.hpp"

#include <algorithm>

#include "solvers/methods/runge_kutta.hpp"

namespace costate::detail {

void Trajectory::clear(std::size_t jobs, int rows, bool shrink) {
  rows_ = rows;
  count_ = 0;
  if (shrink) pieces_.clear();
  pieces_.resize(jobs);
  for (std::vector<Piece>& pieces : pieces_) pieces.clear();
  occurrences.clear();
  numbers_.clear();
}

double* Trajectory::append_step(int job, double t, double t_end, double t_next, int terms) {
  auto* numbers = numbers_.take<double>(static_cast<std::size_t>(terms + 1) * rows_);
  pieces_[job].push_back({t, t_end, 1 / (t_next - t), numbers, terms});
  ++count_;
  return numbers;
}

void Trajectory::append(const Round& round) {
  for (int lane = 0; lane < round.lanes; ++lane) {
    if (round.accepted[lane] == 0) continue;
    double* to =
        append_step(round.jobs[lane], round.t[lane], round.t_end[lane], round.t_next[lane], round.term_count);
    for (int m = -1; m < round.term_count; ++m) {
      const double* from = m < 0 ? round.y : round.terms[m];
      for (int row = 0; row < rows_; ++row) *to++ = from[row * round.lanes + lane];
    }
  }
}

void Trajectory::append_point(int job, double t, const double* y, std::size_t stride) {
  auto* to = numbers_.take<double>(rows_);
  for (int row = 0; row < rows_; ++row) to[row] = y[row * stride];
  pieces_[job].push_back({t, t, 0, to, 0});
  ++count_;
}

void Trajectory::state_at(std::span<const Piece> pieces, int direction, double t, double* y,
                          std::size_t stride, std::size_t& hint) const {
  const auto has_begun = [&](const Piece& piece) { return direction * piece.start <= direction * t; };
  if (hint >= pieces.size() || !has_begun(pieces[hint]) ||
      (hint + 1 < pieces.size() && has_begun(pieces[hint + 1])))
    hint = std::partition_point(pieces.begin() + 1, pieces.end(), has_begun) - pieces.begin() - 1;
  const Piece& piece = pieces[hint];
  const Rows<const double> terms{piece.numbers + rows_, static_cast<std::size_t>(rows_)};
  with_basis(piece.terms, (t - piece.start) * piece.per_time, [&](const auto& basis) {
    for (int row = 0; row < rows_; ++row) y[row * stride] = basis.value(piece.numbers[row], terms, row);
  });
}

}  // namespace costate::detail
