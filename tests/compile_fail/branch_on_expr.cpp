// Must not compile: the comparison has no value while the model is being written.
#include <costate/expr.hpp>

costate::Expr ramp(const costate::Expr& x) {
  if (x > 0) return x;
  return 0;
}
