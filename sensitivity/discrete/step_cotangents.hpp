// The discrete adjoint reverses a step from the cotangents of its start y0, its end y1 and its stages. These
// begin with the cotangents of the outputs in the step. Those depend on no later step, so they can be taken
// in a part at a time while a GPU works on a later one.
#pragma once

#include "sensitivity/discrete/tape.hpp"

namespace costate::detail {

class StepCotangents {
 public:
  /// What stays the same through a backward pass.
  struct Source {
    int rows;
    const Timeline* timelines;
    const double* cotangents;
    const Outcome* outcomes;
    int* next;  ///< Each member's last output that is not yet taken in.
  };

  void begin(const Source& source, const Tape::Entry& entry);
  /// Does a little of the work. False if none is left.
  bool take_in_some();

  /// Adds the cotangent of the state with which a lane ends the step. Its entries are `stride` apart.
  void add_at_end(int lane, const double* bar, std::size_t stride);

  /// For a compiled step it has one row, for what is carried.
  Rows<double> k() { return {k_.data(), stride_}; }
  Rows<double> terms() { return {terms_.data(), stride_}; }
  /// Whether the terms have a cotangent. That of a compiled step's terms is left for it to pass on.
  bool is_interpolated() const { return interpolated_; }

  /// The lanes that count. The others keep a zero cotangent, which wins over whatever they hold.
  std::vector<int> lanes;
  AlignedDoubles h, y0, y1;

 private:
  void clear();
  void take_in(int lane);
  void add_inside(int lane, double t, const double* bar, std::size_t stride);

  Source source_{};
  const Tape::Entry* entry_ = nullptr;
  int entries_ = 0;
  std::size_t stride_ = 0, done_ = 0;
  bool cleared_ = false, interpolated_ = false;
  AlignedDoubles k_, terms_;
};

}  // namespace costate::detail
