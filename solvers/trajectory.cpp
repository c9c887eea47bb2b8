#include "solvers/trajectory.hpp"

#include <algorithm>

#include "solvers/runge_kutta.hpp"

namespace costate::detail {

void Trajectory::reset(int jobs, int rows, const double* initial) {
  rows_ = rows;
  initial_.assign(initial, initial + static_cast<std::size_t>(jobs) * rows);
  pieces_.resize(jobs);
  for (std::vector<Piece>& pieces : pieces_) pieces.clear();
  numbers_.clear();
}

void Trajectory::append(const Round& round) {
  for (int lane = 0; lane < round.lanes; ++lane) {
    if (round.accepted[lane] == 0) continue;
    terms_ = round.term_count;
    auto* to = numbers_.take<double>(static_cast<std::size_t>(terms_ + 1) * rows_);
    pieces_[round.jobs[lane]].push_back({round.t[lane], round.t_next[lane], to});
    for (int m = -1; m < terms_; ++m) {
      const double* from = m < 0 ? round.y : round.terms[m];
      for (int row = 0; row < rows_; ++row) *to++ = from[row * round.lanes + lane];
    }
  }
}

double Trajectory::step_before(int job, double t) const {
  const std::vector<Piece>& pieces = pieces_[job];
  const double direction = pieces[0].end > pieces[0].start ? 1 : -1;
  const auto ends_before = [&](const Piece& piece) { return direction * piece.end < direction * t; };
  return std::partition_point(pieces.begin(), pieces.end() - 1, ends_before)->start;
}

void Trajectory::state_at(int job, double t, double* y, std::size_t stride, std::size_t& hint) const {
  const std::vector<Piece>& pieces = pieces_[job];
  if (pieces.empty()) {
    for (int row = 0; row < rows_; ++row) y[row * stride] = initial_[row * pieces_.size() + job];
    return;
  }
  const double direction = pieces[0].end > pieces[0].start ? 1 : -1;
  const auto ends_before = [&](const Piece& piece) { return direction * piece.end < direction * t; };
  if (hint >= pieces.size() || ends_before(pieces[hint]) || direction * t < direction * pieces[hint].start) {
    hint = std::partition_point(pieces.begin(), pieces.end() - 1, ends_before) - pieces.begin();
  }
  const Piece& piece = pieces[hint];
  const Rows<const double> terms{piece.numbers + rows_, static_cast<std::size_t>(rows_)};
  with_basis(terms_, (t - piece.start) / (piece.end - piece.start), [&](const auto& basis) {
    for (int row = 0; row < rows_; ++row) y[row * stride] = basis.value(piece.numbers[row], terms, row);
  });
}

}  // namespace costate::detail
