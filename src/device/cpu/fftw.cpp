#include "src/device/cpu/fftw.hpp"

#include <dlfcn.h>

#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "src/base/fail.hpp"

namespace costate::detail {
namespace {

/// An axis, with its strides in the input and in the output.
struct Dimension {
  int length, input, output;
};

/// The two functions of FFTW's guru interface that are needed.
struct Library {
  using Plan = void* (*)(int rank, const Dimension*, int loops, const Dimension*, double* in, double* out,
                         int sign, unsigned flags);
  using Execute = void (*)(void* plan, double* in, double* out);

  void* handle = dlopen("libfftw3.so.3", RTLD_NOW | RTLD_LOCAL);
  Plan plan = handle != nullptr ? reinterpret_cast<Plan>(dlsym(handle, "fftw_plan_guru_dft")) : nullptr;
  Execute execute =
      handle != nullptr ? reinterpret_cast<Execute>(dlsym(handle, "fftw_execute_dft")) : nullptr;
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

/// FFTW's planner takes one thread at a time. It estimates, and times nothing, so results repeat.
void* plan_for(const Fourier& fourier, double* in, double* out) {
  constexpr unsigned estimate = 1U << 6;
  static std::mutex mutex;
  static auto& plans = *new std::map<Fourier, void*>;  // Threads may outlive the program's statics.
  const std::lock_guard lock(mutex);
  void*& plan = plans[fourier];
  const int block = fourier.length * fourier.after;
  const Dimension axis{fourier.length, fourier.after, fourier.after};
  const std::array<Dimension, 2> loops{{{fourier.before, block, block}, {fourier.after, 1, 1}}};
  if (plan == nullptr) plan = library().plan(1, &axis, 2, loops.data(), in, out, fourier.sign, estimate);
  if (plan == nullptr) fail("FFTW has no plan for a length of {}", fourier.length);
  return plan;
}

}  // namespace

bool has_fftw() { return library().plan != nullptr && library().execute != nullptr; }

// FFTW is fastest where the two parts of a number are adjacent.
void fftw_transform(const Fourier& fourier, std::span<const double> x, std::span<double> y) {
  thread_local std::vector<double> room;
  thread_local std::map<Fourier, void*> plans;
  const std::size_t size = fourier.size();
  if (room.size() < 4 * size) room.resize(4 * size);
  double *in = room.data(), *out = in + 2 * size;
  void*& plan = plans[fourier];
  if (plan == nullptr) plan = plan_for(fourier, in, out);
  for (std::size_t i = 0; i < size; ++i) in[2 * i] = x[i], in[2 * i + 1] = x[size + i];
  library().execute(plan, in, out);
  for (std::size_t i = 0; i < size; ++i) y[i] = out[2 * i], y[size + i] = out[2 * i + 1];
}

}  // namespace costate::detail
