// Functions, solvers, steppers and cells in the C interface.
#include <algorithm>
#include <costate/embed.hpp>
#include <costate/objective.hpp>
#include <costate/solver.hpp>
#include <sstream>

#include "src/c/boundary.hpp"
#include "src/graph/build.hpp"
#include "src/model/vectors.hpp"

namespace cs = costate;
using cs::detail::created;
using cs::detail::fail;
using cs::detail::given;
using cs::detail::given_array;
using cs::detail::given_struct;
using cs::detail::guarded;
using cs::detail::Vectors;

namespace {

/// Where the caller's arrays lie.
struct ArrayPlace {
  explicit ArrayPlace(const costate_options& options)
      : device(options.arrays_on != nullptr ? cs::Device::parse(options.arrays_on) : cs::Device::cpu()),
        stream(options.stream) {
    if (device.is_automatic()) fail("'arrays_on' must name the device that holds the arrays");
  }

  template <class T>
  cs::ArrayView<T> view(T* data, std::size_t size, std::string_view name) const {
    return view(given_array(data, size, name));
  }

  template <class T>
  cs::ArrayView<T> view(std::span<T> array) const {
    return cs::ArrayView<T>(array).on(device, stream);
  }

  template <class T>
  cs::ArrayView<T> view(const costate_array& array) const {
    T* data = static_cast<T*>(array.data);
    if (array.stride == 0 && array.cell_stride == 0)
      return cs::ArrayView<T>(data, array.size * std::max<std::size_t>(array.cells, 1)).on(device, stream);
    return cs::ArrayView<T>(data, array.size, array.cells, array.stride, array.cell_stride)
        .on(device, stream);
  }

  cs::Device device;
  void* stream;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
struct costate_function : ArrayPlace {
  cs::Function function;
};

struct costate_solver : ArrayPlace {
  cs::Model model;
  cs::Options options;
  std::vector<cs::Expr> states;
  cs::Loss loss;
  cs::Solver plain;
  std::optional<cs::Objective> objective{};
  std::optional<cs::Solver> by_initial{};
  std::optional<cs::ErrorEstimate> estimate{};
};

struct costate_stepper {
  cs::TimeStepper stepper;
};

struct costate_cells : ArrayPlace {
  cs::CellSolver solver;
};
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr bool same(int number, cs::Status status) { return number == static_cast<int>(status); }
static_assert(same(COSTATE_CELL_OK, cs::Status::ok) && same(COSTATE_CELL_MAX_STEPS, cs::Status::max_steps) &&
              same(COSTATE_CELL_STEP_TOO_SMALL, cs::Status::step_too_small) &&
              same(COSTATE_CELL_NOT_FINITE, cs::Status::not_finite) &&
              same(COSTATE_CELL_NO_CONVERGENCE, cs::Status::no_convergence) &&
              same(COSTATE_CELL_EVENTS_ACCUMULATE, cs::Status::events_accumulate) &&
              same(COSTATE_CELL_SLIDING, cs::Status::sliding) &&
              same(COSTATE_CELL_BEYOND_STOP, cs::Status::beyond_stop) &&
              same(COSTATE_CELL_GRAZING, cs::Status::grazing) &&
              same(COSTATE_CELL_NO_STEADY_STATE, cs::Status::no_steady_state));

enum class Object { function, solver, stepper, cells };

/// The caller's options, none of which may be lost on the object.
costate_options given_options(const costate_options* pointer, Object object) {
  if (pointer == nullptr) return {};
  const costate_options c =
      given_struct(pointer, "options", offsetof(costate_options, stream) + sizeof(void*));
  const auto check = [](std::string_view field, bool set, bool used) {
    if (set && !used) fail("the option '{}' is set, but this object has no use for it", field);
  };
  const bool solves = object != Object::function, cells = object == Object::cells;
  check("method", c.method != nullptr, solves);
  check("sensitivity", c.sensitivity != nullptr, solves && object != Object::stepper);
  check("rtol", c.rtol != 0, solves);
  check("atol", c.atol != 0, solves);
  check("fixed_step", c.fixed_step != 0, solves);
  check("max_steps", c.max_steps != 0, solves);
  check("max_step", c.max_step != 0, solves);
  check("check", c.check != 0, object == Object::solver);
  check("no_compile", c.no_compile != 0, solves);
  check("cell_threads", c.cell_threads != 0, cells);
  check("skip_failed", c.skip_failed != 0, cells);
  check("arrays_on", c.arrays_on != nullptr, object != Object::stepper);
  check("stream", c.stream != nullptr, c.arrays_on != nullptr);
  if (c.cell_threads > 1 && c.no_compile != 0)
    fail("'cell_threads' above 1 needs a compiled kernel, which 'no_compile' forbids");
  return c;
}

cs::Device device_of(const char* name) {
  return name != nullptr ? cs::Device::parse(name) : cs::Device::cpu();
}

cs::Options options_of(const costate_options& c) {
  cs::Options options{.fixed_step = c.fixed_step,
                      .max_step = c.max_step,
                      .check = c.check != 0,
                      .skip_failed = c.skip_failed != 0,
                      .compile = c.no_compile == 0};
  if (c.method != nullptr) options.method = cs::parse_method(c.method);
  if (c.sensitivity != nullptr) options.sensitivity = cs::parse_sensitivity(c.sensitivity);
  if (c.rtol != 0) options.rtol = c.rtol;
  if (c.atol != 0) options.atol = c.atol;
  if (c.max_steps != 0) options.max_steps = c.max_steps;
  options.ensemble.threads = c.cell_threads;
  return options;
}

cs::Function function_of(const costate_model& model, const char* name, const char* device) {
  if (name == nullptr) return cs::Function(model.placed(device));
  const auto network = model.networks.find(name);
  if (network == model.networks.end()) return {model.placed(device), model.states, model.file[name]};
  return {model.placed(device), {network->second.input}, network->second.output};
}

costate_span given_span(const costate_span* span) {
  return given_struct(span, "span", offsetof(costate_span, times_size) + sizeof(size_t));
}

cs::Batch batch_of(const costate_solver& solver, const costate_span& span) {
  const std::span<const double> times = given_array(span.times, span.times_size, "times");
  cs::Batch batch(std::vector(times.begin(), times.end()));
  batch.start(span.start);
  if (span.initial == nullptr && span.initial_size == 0) return batch;
  std::size_t size = 0;
  for (const cs::Expr& state : solver.states) size += state.size();
  std::span<const double> rest = given_array(span.initial, span.initial_size, "initial", size);
  for (const cs::Expr& state : solver.states) {
    batch.set(state, cs::read_array(solver.view(rest.first(state.size()))));
    rest = rest.subspan(state.size());
  }
  return batch;
}

cs::CellArrays arrays_of(const ArrayPlace& place, const costate_cell_arrays* pointer, std::string_view name) {
  const costate_cell_arrays arrays =
      given_struct(pointer, name, offsetof(costate_cell_arrays, status) + sizeof(costate_array));
  return {place.view<double>(arrays.states), place.view<const double>(arrays.constants),
          place.view<double>(arrays.steps), place.view<int>(arrays.status)};
}

}  // namespace

int costate_function_create(const costate_model* model, const char* name, const costate_options* options,
                            costate_function** function) {
  return created(__func__, function, [&]() -> costate_function {
    const costate_options c = given_options(options, Object::function);
    return {ArrayPlace(c), function_of(given(model, "model"), name, c.device)};
  });
}

int costate_function_describe(const costate_function* function, size_t* inputs, size_t* outputs) {
  return guarded(__func__, [&] {
    const cs::Function& own = given(function, "function").function;
    if (inputs != nullptr) *inputs = own.inputs();
    if (outputs != nullptr) *outputs = own.outputs();
  });
}

int costate_function_set_parameters(costate_function* function, const costate_parameters* parameters) {
  return guarded(__func__, [&] {
    given(function, "function").function.set_parameters(given(parameters, "parameters").values);
  });
}

int costate_function_evaluate(costate_function* function, double t, const double* x, size_t x_size, double* y,
                              size_t y_size) {
  return guarded(__func__, [&] {
    costate_function& own = given(function, "function");
    own.function(t, own.view(x, x_size, "x"), own.view(y, y_size, "y"));
  });
}

int costate_function_vjp(costate_function* function, double t, const double* x, size_t x_size,
                         const double* y_cotangent, size_t y_size, double* x_cotangent,
                         costate_parameters* gradient) {
  return guarded(__func__, [&] {
    costate_function& own = given(function, "function");
    own.function.vjp(t, own.view(x, x_size, "x"), own.view(y_cotangent, y_size, "y_cotangent"),
                     own.view(x_cotangent, x_size, "x_cotangent"),
                     gradient != nullptr ? &gradient->values : nullptr);
  });
}

int costate_function_jacobian_columns(costate_function* function, double t, const double* x, size_t x_size,
                                      double* dydx, size_t dydx_size) {
  return guarded(__func__, [&] {
    costate_function& own = given(function, "function");
    own.function.jacobian(t, own.view(x, x_size, "x"), own.view(dydx, dydx_size, "dydx"));
  });
}

void costate_function_destroy(costate_function* function) { delete function; }

int costate_solver_create(const costate_model* model, const costate_options* options,
                          costate_solver** solver) {
  return created(__func__, solver, [&] {
    const costate_options c = given_options(options, Object::solver);
    const cs::Model placed = given(model, "model").complete(c.device);
    const ArrayPlace place(c);
    cs::Options own = options_of(c);
    if (!place.device.is_cpu()) own.states = place.device;
    return costate_solver{place, placed, own, model->states, model->file.loss(), cs::Solver(placed, own)};
  });
}

int costate_solver_solve(costate_solver* solver, const costate_parameters* parameters,
                         const costate_span* span, double* states, size_t size) {
  return guarded(__func__, [&] {
    costate_solver& own = given(solver, "solver");
    const cs::Solution solution =
        own.plain.solve(given(parameters, "parameters").values, batch_of(own, given_span(span)));
    own.estimate = solution.error_estimate();
    cs::write_array(solution.buffer(),
                    own.view(given_array(states, size, "states", solution.buffer().size())));
    return solution.failure();
  });
}

int costate_solver_pullback(costate_solver* solver, const costate_parameters* parameters,
                            const costate_span* span, const double* cotangents, size_t size,
                            costate_parameters* gradient, double* by_initial) {
  return guarded(__func__, [&]() -> std::string {
    costate_solver& own = given(solver, "solver");
    cs::Parameters& sum = given(gradient, "gradient").values;
    if (by_initial != nullptr && given_span(span).initial == nullptr)
      fail("'by_initial' needs a span with an initial state");
    if (by_initial != nullptr && !own.by_initial) {
      cs::Options options = own.options;
      options.by_initial = true;
      own.by_initial.emplace(own.model, options);
    }
    cs::Solver& chosen = by_initial != nullptr ? *own.by_initial : own.plain;
    const cs::Solution solution =
        chosen.record(given(parameters, "parameters").values, batch_of(own, given_span(span)));
    own.estimate = solution.error_estimate();
    if (!solution.ok()) return solution.failure();
    const cs::Gradient found =
        chosen.pullback(solution, cs::read_array(own.view(cotangents, size, "cotangents")));
    own.estimate = found.error_estimate();
    if (!found.ok()) return found.failure();
    std::vector<double> by_states;
    for (std::size_t i = 0; by_initial != nullptr && i < own.states.size(); ++i)
      std::ranges::copy(found.of(own.states[i]), std::back_inserter(by_states));
    const cs::Parameters placed = Vectors::placed("gradient", found.by_parameters(), Vectors::layout(sum));
    cs::write_array(cs::Buffer(by_states), own.view(std::span(by_initial, by_states.size())));
    Vectors::combine(1, placed, 1, sum);
    return {};
  });
}

int costate_solver_loss(costate_solver* solver, const costate_parameters* parameters,
                        const costate_span* span, double* loss, costate_parameters* gradient) {
  return guarded(__func__, [&]() -> std::string {
    costate_solver& own = given(solver, "solver");
    double& value = given(loss, "loss");
    if (cs::detail::is_zero(own.loss.integral) && cs::detail::is_zero(own.loss.penalty))
      fail("the model has no line 'integral' or 'penalty', and so no loss");
    const cs::Batch batch = batch_of(own, given_span(span));
    own.objective ? own.objective->set_batch(batch)
                  : void(own.objective.emplace(own.model, batch, own.loss, own.options));
    const cs::Parameters& at = given(parameters, "parameters").values;
    const cs::Evaluation found = gradient != nullptr ? own.objective->evaluate(at) : own.objective->value(at);
    own.estimate = found.error_estimate();
    if (!found.ok()) return found.failure();
    if (gradient != nullptr)
      Vectors::combine(1,
                       Vectors::placed("gradient", found.by_parameters(), Vectors::layout(gradient->values)),
                       1, gradient->values);
    value = found.loss();
    return {};
  });
}

int costate_solver_error_estimate(const costate_solver* solver, double* states, double* gradient) {
  return guarded(__func__, [&] {
    const std::optional<cs::ErrorEstimate>& estimate = given(solver, "solver").estimate;
    if (!estimate) fail("there is no estimate; it comes from a solve or a pullback with the option 'check'");
    if (states != nullptr) *states = estimate->values;
    if (gradient != nullptr) *gradient = estimate->derivatives;
  });
}

void costate_solver_destroy(costate_solver* solver) { delete solver; }

int costate_stepper_create(const costate_model* model, const costate_options* options, double start,
                           costate_stepper** stepper) {
  return created(__func__, stepper, [&] {
    const costate_options c = given_options(options, Object::stepper);
    return costate_stepper{cs::TimeStepper(given(model, "model").complete(c.device), start, options_of(c))};
  });
}

int costate_stepper_advance(costate_stepper* stepper, const costate_parameters* parameters, double to,
                            double* state, size_t size, double* reached) {
  return guarded(__func__, [&] {
    cs::TimeStepper& own = given(stepper, "stepper").stepper;
    const cs::Outcome outcome =
        own.advance(given(parameters, "parameters").values, to, given_array(state, size, "state"));
    if (reached != nullptr) *reached = own.time();
    return outcome.ok() ? std::string() : outcome.message();
  });
}

void costate_stepper_destroy(costate_stepper* stepper) { delete stepper; }

int costate_cells_create(const costate_model* model, const char* constants, const costate_options* options,
                         costate_cells** cells) {
  return created(__func__, cells, [&] {
    const costate_model& own = given(model, "model");
    std::string names = constants != nullptr ? constants : "";
    std::ranges::replace(names, ',', ' ');
    std::istringstream words(names);
    words.exceptions(std::ios::badbit);  // Or a lack of memory would look like the end.
    std::vector<cs::Expr> symbols;
    for (std::string name; words >> name;) symbols.push_back(own.file[name]);

    const costate_options c = given_options(options, Object::cells);
    cs::Options settings = options_of(c);
    const cs::Device device = device_of(c.device);
    if (!device.is_cpu() || settings.ensemble.threads > 1) settings.ensemble.devices = {device};
    if (settings.ensemble.threads == 0) settings.ensemble.threads = 1;
    return costate_cells{ArrayPlace(c), cs::CellSolver(own.complete(c.device), symbols, settings)};
  });
}

int costate_cells_advance(costate_cells* cells, const costate_parameters* parameters, double from, double to,
                          const costate_cell_arrays* arrays) {
  return guarded(__func__, [&] {
    cs::CellSolver& own = given(cells, "cells").solver;
    return own.advance(given(parameters, "parameters").values, from, to, arrays_of(*cells, arrays, "arrays"))
        .failure;
  });
}

int costate_cells_pullback(costate_cells* cells, const costate_parameters* parameters, double from, double to,
                           const costate_cell_arrays* before, const costate_array* cotangents,
                           costate_parameters* gradient, const costate_array* by_constants) {
  return guarded(__func__, [&] {
    cs::CellSolver& own = given(cells, "cells").solver;
    cs::CellReport report =
        own.pullback(given(parameters, "parameters").values, from, to, arrays_of(*cells, before, "before"),
                     cells->view<double>(given(cotangents, "cotangents")), given(gradient, "gradient").values,
                     cells->view<double>(by_constants != nullptr ? *by_constants : costate_array{}));
    return std::move(report.failure);
  });
}

void costate_cells_destroy(costate_cells* cells) { delete cells; }
