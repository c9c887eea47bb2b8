// Models, parameters and Adam in the C interface.
#include <algorithm>
#include <cmath>
#include <costate/embed.hpp>
#include <costate/optimisers.hpp>
#include <costate/weights.hpp>

#include "src/backend/program.hpp"
#include "src/c/boundary.hpp"
#include "src/io/weights/weight_names.hpp"
#include "src/model/declarations.hpp"
#include "src/model/layers/description.hpp"

namespace cs = costate;
using cs::detail::created;
using cs::detail::Declarations;
using cs::detail::fail;
using cs::detail::given;
using cs::detail::given_array;
using cs::detail::given_struct;
using cs::detail::given_text;
using cs::detail::guarded;

struct costate_adam {  // NOLINT(readability-identifier-naming)
  cs::AdamStepper stepper;
};

// All that adds to the model's graph is done here, so that threads can share the model afterwards.
costate_model::costate_model(cs::ModelFile read, std::map<std::string, cs::Series> given)
    : file(std::move(read)), inputs(std::move(given)), model(file.model()) {
  for (const cs::ModelFile::Net& net : file.networks()) {
    const cs::Expr input = model.feature("the input of " + net.name, {net.inputs, 1});
    if (std::ranges::find(Declarations::of(model).parameters, net.name, &Declarations::Parameter::name)
            ->layers.find(cs::detail::over_rows) == std::string::npos)
      networks.emplace(net.name, Call{input, net.network(input)});
  }
  Declarations& declared = Declarations::edit(model);
  for (const Declarations::State& state : declared.states) states.push_back(state.symbol);
  for (const auto& [name, series] : inputs) {
    const auto input = std::ranges::find(declared.inputs, name, &Declarations::Input::name);
    if (input == declared.inputs.end()) fail("the model has no input '{}'", name);
    cs::detail::check_series(fmt::format("input '{}'", name), series);
    input->series = series;
  }
}

cs::Model costate_model::placed(const char* device) const {
  return device != nullptr ? transfer(model, cs::Device::parse(device)) : model;
}

cs::Model costate_model::complete(const char* device) const {
  for (const Declarations::Input& input : Declarations::of(model).inputs) {
    if (!inputs.contains(input.name))
      fail("input '{}' has no values; give them with costate_model_set_input", input.name);
  }
  return placed(device);
}

int costate_model_load(const char* path, costate_model** model) {
  return created(__func__, model,
                 [&] { return costate_model(cs::ModelFile::load(given_text(path, "path")), {}); });
}

int costate_model_parse(const char* text, costate_model** model) {
  return created(__func__, model,
                 [&] { return costate_model(cs::ModelFile::parse(given_text(text, "text")), {}); });
}

int costate_model_bind(costate_model* model, const costate_external* external) {
  return guarded(__func__, [&] {
    using In = cs::External::In;
    using Out = cs::External::Out;
    const costate_external c =
        given_struct(external, "external", offsetof(costate_external, user) + sizeof(void*));
    cs::External routine{.name = given_text(c.name, "name"), .inputs = c.inputs, .outputs = c.outputs};
    if (c.value == nullptr) fail("external call '{}' has no value function", routine.name);
    const auto ok = [name = routine.name](int result) {
      if (result < 0) fail("external call '{}' returned {}, but negative results are reserved", name, result);
      return result == 0;
    };
    routine.value = [c, ok](In x, Out y) { return ok(c.value(x.data(), y.data(), c.user)); };
    if (c.jacobian != nullptr)
      routine.jacobian = [c, ok](In x, Out dydx) { return ok(c.jacobian(x.data(), dydx.data(), c.user)); };
    if (c.vjp != nullptr)
      routine.vjp = [c, ok](In x, In y_cotangent, Out x_cotangent) {
        return ok(c.vjp(x.data(), y_cotangent.data(), x_cotangent.data(), c.user));
      };
    cs::ModelFile file = given(model, "model").file;
    *model = costate_model(file.bind(routine), model->inputs);
  });
}

int costate_model_set_input(costate_model* model, const char* name, const double* times, const double* values,
                            size_t knots) {
  return guarded(__func__, [&] {
    const std::span<const double> at = given_array(times, knots, "times"),
                                  is = given_array(values, knots, "values");
    std::map<std::string, cs::Series> inputs = given(model, "model").inputs;
    inputs[given_text(name, "name")] = {{at.begin(), at.end()}, {is.begin(), is.end()}};
    // A graph of its own, since objects on other threads may be reading the old one.
    cs::ModelFile file = cs::ModelFile::parse(model->file.text(), model->file.name());
    for (const cs::External& routine : model->file.externals()) {
      if (routine.value) file.bind(routine);
    }
    *model = costate_model(file, std::move(inputs));
  });
}

int costate_model_describe(const costate_model* model, size_t* states, double* start) {
  return guarded(__func__, [&] {
    const costate_model& own = given(model, "model");
    if (states != nullptr) *states = cs::detail::rows_of(own.states);
    if (start != nullptr) *start = own.file.start();
  });
}

void costate_model_destroy(costate_model* model) { delete model; }

int costate_parameters_create(const costate_model* model, costate_parameters** parameters) {
  return created(__func__, parameters, [&] {
    return costate_parameters{given(model, "model").model, model->model.parameters()};
  });
}

int costate_gradient_create(const costate_model* model, costate_parameters** gradient) {
  return created(__func__, gradient, [&] {
    return costate_parameters{given(model, "model").model, zeros_like(model->model.parameters())};
  });
}

int costate_parameters_zero(costate_parameters* parameters) {
  return guarded(__func__, [&] { cs::detail::Vectors::zero(given(parameters, "parameters").values); });
}

namespace {

std::vector<double> values_of(const costate_parameters* parameters, const char* name) {
  const cs::Parameters& all = given(parameters, "parameters").values;
  return name == nullptr ? all.values() : all.values(name);
}

cs::WeightOptions only(const char* name) { return {.only = name == nullptr ? "" : name}; }

}  // namespace

int costate_parameters_size(const costate_parameters* parameters, const char* name, size_t* size) {
  return guarded(__func__, [&] { given(size, "size") = values_of(parameters, name).size(); });
}

int costate_parameters_get(const costate_parameters* parameters, const char* name, double* values,
                           size_t size) {
  return guarded(__func__, [&] {
    const std::vector<double> own = values_of(parameters, name);
    std::ranges::copy(own, given_array(values, size, "values", own.size()).begin());
  });
}

int costate_parameters_set(costate_parameters* parameters, const char* name, const double* values,
                           size_t size) {
  return guarded(__func__, [&] {
    cs::Parameters& all = given(parameters, "parameters").values;
    const std::span<const double> numbers = given_array(values, size, "values");
    name == nullptr ? all.set(numbers) : all.set(name, numbers);
  });
}

int costate_parameters_load(costate_parameters* parameters, const char* name, const char* path) {
  return guarded(__func__, [&] {
    costate_parameters& own = given(parameters, "parameters");
    load_weights(own.model, own.values, given_text(path, "path"), only(name));
  });
}

int costate_parameters_load_named(costate_parameters* parameters, const char* name, const char* path,
                                  const char* names) {
  return guarded(__func__, [&] {
    costate_parameters& own = given(parameters, "parameters");
    cs::WeightOptions options = only(name);
    if (names != nullptr) options.names = cs::detail::parse_weight_names(names);
    load_weights(own.model, own.values, given_text(path, "path"), options);
  });
}

int costate_parameters_trained_range(const costate_parameters* parameters, const char* name, double* low,
                                     double* high, size_t size) {
  return guarded(__func__, [&] {
    const cs::InputRange range =
        given(parameters, "parameters")
            .values.trained_range(given_text(name, "name"))
            .value_or(cs::InputRange{std::vector(size, -HUGE_VAL), std::vector(size, HUGE_VAL)});
    std::ranges::copy(range.low, given_array(low, size, "low", range.low.size()).begin());
    std::ranges::copy(range.high, given_array(high, size, "high", range.high.size()).begin());
  });
}

int costate_parameters_save(const costate_parameters* parameters, const char* name, const char* path) {
  return guarded(__func__, [&] {
    const costate_parameters& own = given(parameters, "parameters");
    save_weights(own.model, own.values, given_text(path, "path"), only(name));
  });
}

int costate_initial_state(const costate_parameters* parameters, double* state, size_t size) {
  return guarded(__func__, [&] {
    const costate_parameters& own = given(parameters, "parameters");
    const std::vector<double> declared = initial_state(own.model, own.values);
    std::ranges::copy(declared, given_array(state, size, "state", declared.size()).begin());
  });
}

void costate_parameters_destroy(costate_parameters* parameters) { delete parameters; }

int costate_adam_create(double rate, double clip, double weight_decay, costate_adam** adam) {
  return created(__func__, adam, [&] {
    return costate_adam{cs::AdamStepper({.rate = rate, .clip = clip, .weight_decay = weight_decay})};
  });
}

int costate_adam_set_rate(costate_adam* adam, double rate) {
  return guarded(__func__, [&] { given(adam, "adam").stepper.set_rate(rate); });
}

int costate_adam_step(costate_adam* adam, costate_parameters* parameters,
                      const costate_parameters* gradient) {
  return guarded(__func__, [&] {
    given(adam, "adam")
        .stepper.step(given(parameters, "parameters").values, given(gradient, "gradient").values);
  });
}

void costate_adam_destroy(costate_adam* adam) { delete adam; }
