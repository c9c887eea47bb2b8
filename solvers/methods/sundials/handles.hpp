// Owners of SUNDIALS objects, and what differs between its versions 6 and 7.
#pragma once

#include <nvector/nvector_serial.h>
#include <sundials/sundials_context.h>
#include <sundials/sundials_linearsolver.h>
#include <sundials/sundials_nonlinearsolver.h>

#include <exception>
#include <memory>
#include <new>
#include <span>
#include <type_traits>
#include <utility>

#include "src/base/fail.hpp"

namespace costate::detail::sundials {

static_assert(std::is_same_v<sunrealtype, double>, "costate needs a SUNDIALS that was built for double");

struct Release {
  void operator()(SUNContext context) const { SUNContext_Free(&context); }
  void operator()(N_Vector vector) const { N_VDestroy(vector); }
  void operator()(SUNLinearSolver solver) const { SUNLinSolFree(solver); }
  void operator()(SUNMatrix matrix) const { SUNMatDestroy(matrix); }
  void operator()(SUNNonlinearSolver solver) const { SUNNonlinSolFree(solver); }
};

template <class Pointer>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Release>;

/// Throws std::bad_alloc if a vector could not be cloned in this thread since the last call.
void require_clones();

/// Takes what a constructor of SUNDIALS returned.
template <class Pointer>
Handle<Pointer> own(Pointer made) {
  Handle<Pointer> handle(made);
  require_clones();
  if (made == nullptr) throw std::bad_alloc();
  return handle;
}

inline void check(int flag, const char* call) {
  require_clones();
  if (flag < 0) fail("SUNDIALS: {} failed with code {}", call, flag);
}

/// Throws if the program has put a SUNDIALS of another major version in the place of ours.
void require_own_version();

/// Must outlive all that is made with it.
inline Handle<SUNContext> make_context() {
  require_own_version();
  SUNContext context = nullptr;
#if SUNDIALS_VERSION_MAJOR >= 7
  check(SUNContext_Create(SUN_COMM_NULL, &context), "SUNContext_Create");
  SUNContext_ClearErrHandlers(context);  // They print.
#else
  check(SUNContext_Create(nullptr, &context), "SUNContext_Create");
#endif
  return own(context);
}

/// A serial vector. Whatever may clone it must be followed by `own` or `check`.
Handle<N_Vector> make_vector(int size, SUNContext context);

inline std::span<double> entries(N_Vector vector) {
  return {NV_DATA_S(vector), static_cast<std::size_t>(NV_LENGTH_S(vector))};
}

/// Carries an exception from a callback round the C code that called it.
class Relay {
 public:
  /// What `body` returns; or if it throws -1, which SUNDIALS takes for a failure with no remedy.
  int guard(const auto& body) noexcept {
    if (thrown_) return -1;
    try {
      return body();
    } catch (...) {
      thrown_ = std::current_exception();
      return -1;
    }
  }

  /// For when SUNDIALS has returned.
  void rethrow() {
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
  }

 private:
  std::exception_ptr thrown_;
};

}  // namespace costate::detail::sundials
