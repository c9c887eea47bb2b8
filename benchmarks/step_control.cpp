// What it costs to follow forcings and kinks, and to choose the absolute tolerance.
#include "step_control.hpp"

#include <costate/costate.hpp>

#include "measure.hpp"

namespace bench {
namespace {

namespace cs = costate;

void line(const std::string& workload, const std::string& name, const std::string& text,
          cs::Options options) {
  const cs::ModelFile file = cs::ModelFile::parse("state x = 1, y = 1\n" + text, name);
  const cs::Parameters parameters = file.model().parameters();
  const cs::Batch batch(cs::linspace(1, 10, 10));
  const cs::Expr loss = square(file["x"] - 1);
  cs::Objective objective(file.model(), batch, loss, options);
  const Timing timing = measure([&] { objective.evaluate(parameters); });
  options.check = true;
  const cs::Evaluation checked = cs::Objective(file.model(), batch, loss, options).evaluate(parameters);
  report(workload, "costate, " + name, timing,
         {{"trial_steps", checked.stats().steps + checked.stats().rejected_steps},
          {"gradient_error", checked.error_estimate().value_or(cs::ErrorEstimate{}).derivatives}});
}

}  // namespace

void step_control(const std::string& workload) {
  const std::string predators = "param a = 1.5, b = 1, c = 3, d = 1\ny' = d*x*y - c*y\nx' = a*x - b*x*y";
  line(workload, "no forcing, atol given", predators, {.atol = 1e-8});
  line(workload, "no forcing", predators, {});
  line(workload, "a sine", predators + " + 0.5*sin(t)", {});
  line(workload, "half a sine", predators + " + 0.5*max(0, sin(t))", {});
  line(workload, "a narrow pulse", predators + " + 5000*exp(-((t - 4.3)/1e-4)^2)", {});
  for (const std::string activation : {"tanh", "relu"}) {
    line(workload, "a " + activation + " network",
         "net f = mlp(2, 32, 32, 1; " + activation +
             ", last_layer_scale = 1)\nx' = y\ny' = 0.5*f(x, y) - x - 0.1*y",
         {});
  }
}

}  // namespace bench
