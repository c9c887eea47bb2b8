// A program that is built with -ffast-math, and hands a model to its own CVODES.
#include <nvector/nvector_serial.h>

#include <costate/costate.hpp>
#include <costate/cvodes.hpp>

namespace cs = costate;

int main() {
  cs::Model model;
  const cs::Expr y = model.state("y", 1);
  model.derivative(y, log(y));
  cs::Function function(model);
  cs::CvodesSystem system(function);

  SUNContext context = nullptr;
  SUNContext_Create({}, &context);
  N_Vector state = N_VNew_Serial(1, context), rate = N_VNew_Serial(1, context);
  const auto result_at = [&](double value) {
    N_VConst(value, state);
    return cs::CvodesSystem::rhs(0, state, rate, &system);
  };
  // A positive result makes CVODES try a shorter step.
  const bool is_right = result_at(2) == 0 && result_at(-1) > 0 && result_at(0) > 0;
  N_VDestroy(state);
  N_VDestroy(rate);
  SUNContext_Free(&context);
  return is_right ? 0 : 1;
}
