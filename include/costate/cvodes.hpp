// Makes a model the right-hand side of your own CVODES integrator. Link SUNDIALS 6 or 7 yourself.
#pragma once

#include <cvodes/cvodes.h>
#include <sunmatrix/sunmatrix_dense.h>

#include <costate/error.hpp>
#include <costate/function.hpp>
#include <cstdint>
#include <cstring>
#include <exception>
#include <utility>

namespace costate {

/// The entries of a vector in the host's memory that belong to this process.
inline ArrayView<double> array_view(N_Vector vector) {
  const auto local_length = vector->ops->nvgetlocallength;
  const sunindextype size = local_length != nullptr ? local_length(vector) : N_VGetLength(vector);
  return {N_VGetArrayPointer(vector), static_cast<std::size_t>(size)};
}

/// Callbacks for CVODES, whose user data must be this object:
///
///   CVodeInit(memory, CvodesSystem::rhs, t0, y);
///   CVodeSetUserData(memory, &system);
///   CVodeSetJacFn(memory, CvodesSystem::jacobian);
///
/// A result that is not finite makes CVODES try a shorter step. An exception makes it return with an error,
/// and is kept for `rethrow`.
class CvodesSystem {
 public:
  /// The function must outlive this.
  explicit CvodesSystem(Function& function) : function_(&function) {}

  /// A CVRhsFn.
  static int rhs(double t, N_Vector y, N_Vector dydt, void* system) noexcept {
    return call(system, [&](Function& f) {
      f(t, array_view(y), array_view(dydt));
      return array_view(dydt);
    });
  }

  /// A CVLsJacFn, for a dense matrix.
  static int jacobian(double t, N_Vector y, N_Vector /*dydt*/, SUNMatrix matrix, void* system,
                      N_Vector /*scratch*/, N_Vector /*scratch*/, N_Vector /*scratch*/) noexcept {
    return call(system, [&](Function& f) {
      if (SUNMatGetID(matrix) != SUNMATRIX_DENSE)
        throw Error("CvodesSystem::jacobian needs a dense matrix; for a large system use jacobian_times");
      const ArrayView<double> entries(SM_DATA_D(matrix), static_cast<std::size_t>(SM_LDATA_D(matrix)));
      f.jacobian(t, array_view(y), entries);
      return entries;
    });
  }

  /// A CVLsJacTimesVecFn, for an iterative solver.
  static int jacobian_times(N_Vector v, N_Vector product, double t, N_Vector y, N_Vector /*dydt*/,
                            void* system, N_Vector /*scratch*/) noexcept {
    return call(system, [&](Function& f) {
      f.jvp(t, array_view(y), array_view(v), array_view(product));
      return array_view(product);
    });
  }

  /// Throws what a callback has caught, if anything. Call it when CVode has returned.
  void rethrow() {
    if (caught_) std::rethrow_exception(std::exchange(caught_, nullptr));
  }

 private:
  /// By its bits, since under -ffast-math the compiler takes std::isfinite to be true.
  static bool is_finite(const double* value) {
    constexpr std::uint64_t exponent = 0x7FF0000000000000;
    std::uint64_t bits = 0;
    std::memcpy(&bits, value, sizeof bits);
    return (bits & exponent) != exponent;
  }

  template <class Body>
  static int call(void* system, Body body) noexcept {
    constexpr int recoverable = 1, fatal = -1;
    auto* self = static_cast<CvodesSystem*>(system);
    if (self == nullptr) return fatal;
    try {
      const ArrayView<double> result = body(*self->function_);
      for (std::size_t i = 0; i < result.size; ++i) {
        if (!is_finite(&result(i))) return recoverable;
      }
      return 0;
    } catch (...) {
      self->caught_ = std::current_exception();
      return fatal;
    }
  }

  Function* function_;
  std::exception_ptr caught_;
};

}  // namespace costate
