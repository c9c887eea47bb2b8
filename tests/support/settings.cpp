#include "tests/support/settings.hpp"

#include <fmt/format.h>

#include "solvers/methods/methods.hpp"
#include "src/system/stepping.hpp"

namespace costate::test {

Settings Settings::adaptive() const {
  Settings result = *this;
  std::erase(result.methods, Method::rk4);
  return result;
}

Settings Settings::tableaus() const {
  Settings result = *this;
  std::erase_if(result.methods, [](Method method) { return detail::tableau_of(method) == nullptr; });
  return result;
}

Settings Settings::without(Target target) const {
  Settings result = *this;
  std::erase(result.targets, target);
  return result;
}

Settings kernels(std::vector<Method> methods) {
  return {.methods = std::move(methods),
          .sensitivities = {Sensitivity::forward, Sensitivity::discrete},
          .backend = Backend::kernel};
}

testing::internal::ParamGenerator<Setting> Settings::all() const {
  std::vector<Setting> result;
  for (const Method method : methods) {
    for (const Sensitivity sensitivity : sensitivities) {
      const bool needs_tableau = sensitivity == Sensitivity::discrete || backend == Backend::kernel;
      if (needs_tableau && detail::tableau_of(method) == nullptr) continue;
      const bool is_sample = method == Method::dop853 || method == Method::esdirk || method == Method::bdf ||
                             methods.size() == 1;
      for (const Target target : targets) {
        result.push_back({method, sensitivity, target, backend});
        if (is_sample && target == Target::cpu && backend == Backend::interpreter)
          result.push_back({method, sensitivity, target, backend, true});
        if ((method == Method::tsit5 || method == Method::esdirk ||
             (method == Method::dop853 && sensitivity != Sensitivity::forward)) &&
            target != Target::cpu && backend == Backend::interpreter)
          result.push_back({method, sensitivity, target, backend, false, true});
      }
    }
  }
  return testing::ValuesIn(result);
}

std::string EachSetting::label(const testing::TestParamInfo<Setting>& info) {
  return fmt::format("{}_{}_{}{}", name(info.param.method), name(info.param.sensitivity),
                     name(info.param.target),
                     info.param.compiles     ? "_compiled"
                     : info.param.has_states ? "_states"
                                             : "");
}

void EachSetting::SetUp() {
  options.method = GetParam().method;
  options.sensitivity = GetParam().sensitivity;
  if (options.method == Method::rk4) options.fixed_step = 0.01;
  use(GetParam().target);
  options.compile = GetParam().backend == Backend::kernel || GetParam().compiles;
  if (GetParam().has_states) options.states = device();
  if (GetParam().backend == Backend::kernel) options.ensemble.devices = {device()};
}

void EachSetting::rate(const Expr& state, const Expr& value) {
  model.derivative(state, 0.5 * transfer(2 * value, device()));
}

Expr EachSetting::decay() {
  Expr u = model.state("u", 2.0);
  k = model.parameter("k", 0.5);
  rate(u, -k * u);
  return u;
}

Evaluation EachSetting::evaluate(const Batch& batch, const Loss& loss) const {
  return checked(Objective(model, batch, loss, options).evaluate(model.parameters()));
}

Solution EachSetting::record(const Batch& batch) const {
  return checked(Solver(model, options).record(model.parameters(), batch));
}

void EachSetting::expect_setting(const Result& result) const {
  if (!GetParam().compiles) {
    EXPECT_EQ(result.choices().backend, GetParam().backend) << result.choices().note;
  }
  EXPECT_EQ(result.choices().devices.back(), device());
  if (GetParam().has_states && !mentions(result.choices().note, {"external"})) {
    EXPECT_EQ(result.choices().states, device()) << result.choices().note;
  }
}

}  // namespace costate::test
