// Adds the parts of a gradient to the parameter's, and clears them for the next pass. Freestanding.
#pragma once

#include "src/backend/cuda/warp.hpp"

namespace costate::detail::fused {

struct PartsToAdd {
  void *parts, *sum;
  unsigned long long size;
  int count;
  bool parts_are_float, sum_is_float;

  /// A warp takes an entry that has many parts.
  COSTATE_PORTABLE int threads_for_each(int warp_size) const { return count >= 64 ? warp_size : 1; }
};

template <class T>
COSTATE_PORTABLE double take_parts(const PartsToAdd& task, unsigned long long entry, int first, int step) {
  T* parts = static_cast<T*>(task.parts) + entry;
  double sum = 0;
  for (int part = first; part < task.count; part += step) sum += parts[part * task.size];
  for (int part = first; part < task.count; part += step) parts[part * task.size] = 0;
  return sum;
}

COSTATE_PORTABLE void add_parts(const PartsToAdd& task, unsigned long long thread) {
  const int team = task.threads_for_each(Warp::size), first = static_cast<int>(thread % team);
  const unsigned long long entry = thread / team;
  if (entry >= task.size) return;
  double sum = task.parts_are_float ? take_parts<float>(task, entry, first, team)
                                    : take_parts<double>(task, entry, first, team);
  if (team > 1) sum = Warp::total(sum);
  if (first != 0) return;
  if (task.sum_is_float) {
    static_cast<float*>(task.sum)[entry] += static_cast<float>(sum);
  } else {
    static_cast<double*>(task.sum)[entry] += sum;
  }
}

}  // namespace costate::detail::fused
