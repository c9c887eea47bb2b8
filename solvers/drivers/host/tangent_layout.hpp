#pragma once

#include "src/backend/program.hpp"

namespace costate::detail {

/// Runs functions of a state and one tangent for jobs that have several tangents each.
///
/// A job's state is the system's rows, then for each of those its entry in every tangent. Its context is the
/// system's, then likewise each seed of every tangent. Read as lanes, those parts already are the matrices
/// that the function takes, so only the rest is repeated.
class TangentLayout {
 public:
  TangentLayout(int tangents, int rows, int context_rows, int seed_rows)
      : tangents_(tangents), rows_(rows), context_rows_(context_rows), seed_rows_(seed_rows) {}

  int tangents() const { return tangents_; }
  int job_context_rows() const { return context_rows_ + seed_rows_ * tangents_; }

  /// The program's inputs are time, state, context and `extra`, which is the same for all tangents.
  void run(Program& program, int jobs, const double* t, const double* y, const double* context, double* out,
           std::span<const double> extra = {});

 private:
  const double* widen(std::vector<double>& to, const double* from, std::size_t shared, std::size_t own,
                      std::size_t jobs) const;

  int tangents_, rows_, context_rows_, seed_rows_;
  std::vector<double> t_, y_, context_, extra_, out_;
};

}  // namespace costate::detail
