// SUNDIALS uses a clone before it asks whether there is one, and an exception must not cross its code. So a
// vector that cannot be cloned stands in for its clone, and the failure is thrown once SUNDIALS has returned.
#include "solvers/methods/sundials/handles.hpp"

#include <sundials/sundials_version.h>

#include <array>
#include <vector>

namespace costate::detail::sundials {
namespace {

thread_local bool clone_failed = false;

class Vector : public std::remove_pointer_t<N_Vector> {
 public:
  explicit Vector(N_Vector like) : operations_(*like->ops), entries_(NV_LENGTH_S(like)) {
    content = &serial_;
    ops = &operations_;
    sunctx = like->sunctx;
    ops->nvclone = clone;
    ops->nvdestroy = destroy;
    serial_.length = NV_LENGTH_S(like);
    serial_.data = entries_.data();
  }
  Vector(const Vector&) = delete;

 private:
  static N_Vector clone(N_Vector vector) noexcept {
    try {
      return new Vector(vector);
    } catch (const std::bad_alloc&) {
      clone_failed = true;
      ++static_cast<Vector*>(vector)->owners_;
      return vector;
    }
  }

  static void destroy(N_Vector vector) noexcept {
    if (auto* self = static_cast<Vector*>(vector); --self->owners_ == 0) delete self;
  }

  std::remove_pointer_t<N_Vector_Ops> operations_;
  std::remove_pointer_t<N_VectorContent_Serial> serial_{};
  std::vector<double> entries_;
  int owners_ = 1;
};

}  // namespace

void require_clones() {
  if (std::exchange(clone_failed, false)) throw std::bad_alloc();
}

void require_own_version() {
  int major = 0, minor = 0, patch = 0;
  std::array<char, 64> label{};
  SUNDIALSGetVersionNumber(&major, &minor, &patch, label.data(), static_cast<int>(label.size()));
  if (major != SUNDIALS_VERSION_MAJOR)
    fail(
        "this program has SUNDIALS {}.{}, but costate was built with {}, so bdf and adams cannot run; build "
        "costate with the program's SUNDIALS, or use esdirk",
        major, minor, SUNDIALS_VERSION);
}

Handle<N_Vector> make_vector(int size, SUNContext context) {
  return Handle<N_Vector>(new Vector(own(N_VNewEmpty_Serial(size, context)).get()));
}

}  // namespace costate::detail::sundials
