// Small uses of each part of the library, in which each allocation and each call of a GPU fails in turn.
#include <costate/costate.h>
#include <unistd.h>

#include <filesystem>
#include <sstream>

#include "src/base/files.hpp"
#include "src/io/study/study.hpp"
#include "tests/failures/trial.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* model_text = R"(
param k = 0.5 in [0, inf], v[2] = [1, 2]
const c = 2
net f = mlp(1, 2, 1)
state x = 1, y[2] = v
x' = -k*x + f(x)
y' = -c*y
when x falls 0.9: x = x + 0.5
column dose, seen
at rows where dose > 0: x = x + dose
match seen ~ normal(x + y[0], 0.1)
)";
constexpr const char* table_text =
    "A title\nID;Time (h);dose;seen\na;0,1;1;2,5\na;0,2;0;NA\nb;0,3;0;1,5\nTotal;;1;4\n";

/// A decay with a dose, a crossing and an input; and with a device, a network there.
struct Problem {
  explicit Problem(std::optional<Device> device = {}, int width = 3, Memory memory = Memory::mapped) {
    const Expr rate = -k * x + 0.1 * y;
    model.derivative(y, -y);
    if (device) {
      const Network net = model.network("net", mlp({2, width, width, 1}), *device, memory);
      model.derivative(x, rate + 0.1 * net({x, y}));
      return;
    }
    model.derivative(x, rate + model.input("u", {{0, 1}, {0, 0.1}}, Interpolation::linear));
    model.at({0.15}, {{y, y + k}});
    model.when(falls(x, 0.98), {{x, 1.5 * x}});
  }

  Batch batch(std::size_t members) const { return {members, {0.1, 0.2}}; }
  Loss loss() const { return {.observed = square(x), .penalty = square(k)}; }

  Model model;
  Expr k = model.parameter("k", 0.5), x = model.state("x", 2 * k), y = model.state("y", 0.5);
};

Options loose(Options options = {}) {
  options.rtol = 1e-3;
  options.atol = 1e-3;
  options.compile = false;
  return options;
}

void keep(Trial& trial, const Evaluation& evaluation) {
  trial.keep(evaluation.report());
  trial.keep(evaluation.loss());
  trial.keep(trial([&] { return evaluation.by_parameters().values(); }));
}

/// Prepares and differentiates, and then again for more members, so that what was allocated has to grow.
auto gradients(const Problem& problem, const Options& options, std::size_t members = 2) {
  return [=, loss = problem.loss(), one = problem.batch(1), more = problem.batch(members)](Trial& trial) {
    Parameters parameters = trial([&] { return problem.model.parameters(); });
    Objective objective = trial([&] {
      Objective made(problem.model, one, loss, options);
      // A second try at writing a kernel numbers its names differently, which would cost a compilation.
      if (!options.ensemble.devices.empty()) made.evaluate(parameters);
      return made;
    });
    keep(trial, trial([&] { return objective.evaluate(parameters); }));
    trial([&] { objective.set_batch(more); });
    keep(trial, trial([&] { return objective.evaluate(parameters); }));
    trial.destroy(objective, parameters);
  };
}

auto training(const Problem& problem, const Batch& batch, const std::vector<Stage>& stages) {
  return [=, loss = square(problem.x - 1), options = loose()](Trial& trial) {
    Objective objective(problem.model, batch, loss, options);
    const Fit fit = trial([&] { return train(objective, stages, {.iterations = 2}); });
    trial.keep(fit.history);
    trial.keep(fit.parameters.values());
    trial.keep(objective.value(fit.parameters).loss());  // With its own batch.
  };
}

class FailingHeap : public testing::Test {
 protected:
  FailingHeap() { fs::create_directories(folder); }
  ~FailingHeap() override { fs::remove_all(folder); }

  static void sweep(const std::function<void(Trial&)>& program) { fail_each_call({Calls::heap}, program); }

  const fs::path folder = fs::temp_directory_path() / ("costate-failures-" + std::to_string(getpid()));
  const std::string path = folder / "file";
};

TEST_F(FailingHeap, BuildingAModel) {
  const Sequence layers{{2}, {Dense{3}, Dropout{0.5}, Activation::tanh, Dense{1}}};
  sweep([&](Trial& trial) {
    Model model = trial([] { return Model(); });
    const Expr k = trial([&] { return model.parameter("k", {0.5, 1}, {2, 1}); });
    const Model copy = model;
    const Expr c = trial([&] { return model.constant("c", 2); });
    const Expr x = trial([&] { return model.state("x", c * k); });
    const Expr u = trial([&] { return model.input("u", {0, 1}, k, Interpolation::linear); });
    const Network net = trial([&] { return model.network("net", layers); });
    trial([&] { return model.data("seen"); });
    trial([&] { model.derivative(x, net(x) - k * x + u); });
    trial([&] { return model.at({0.1}, {{x, x + 1}}); });
    trial([&] { return model.stop_when(falls(sum(x))); });
    Batch batch = trial([] { return Batch::ragged({{0.2}, {0.2, 0.1}}); });
    trial([&] { batch.set(c, {1, 2}); });
    trial([&] { batch.series(u, {{{0, 1}, {1, 0}}}); });
    trial([&] { batch.until(0.3); });
    std::ostringstream text;
    text << model << copy;
    trial.keep(text.str());
    trial.keep(solve(model, batch, loose()).states());
  });
}

TEST_F(FailingHeap, SolvesAndTheirDerivatives) {
  const Problem problem;
  const Batch batch = problem.batch(2);
  const Parameters parameters = problem.model.parameters();
  const Options options = loose({.dense_output = true, .by_initial = true});
  const std::vector<double> cotangents(8, 1);
  sweep([&](Trial& trial) {
    Solver solver = trial([&] { return Solver(problem.model, options); });
    const Solution solution = trial([&] { return solver.solve(parameters, batch); });
    trial.keep(solution.states());
    trial.keep(trial([&] { return solution.at(0.05); }));
    trial.keep(trial([&] { return solver.jacobian(parameters, batch); }).values);
    const Solution recorded = trial([&] { return solver.record(parameters, batch); });
    trial.keep(trial([&] { return solver.pullback(recorded, cotangents); }).by_parameters().values());
    trial.destroy(solver);
  });
}

TEST_F(FailingHeap, EachSensitivity) {
  for (const Sensitivity mode : {Sensitivity::forward, Sensitivity::interpolating, Sensitivity::discrete}) {
    SCOPED_TRACE(name(mode));
    sweep(gradients(Problem(), loose({.sensitivity = mode})));
    sweep(gradients(Problem(Device::cpu()), loose({.sensitivity = mode, .tape_bytes = 2000})));
  }
}

TEST_F(FailingHeap, ImplicitMethodsWithEachLinearSolver) {
  for (const LinearSolver solver : {LinearSolver::dense, LinearSolver::sparse, LinearSolver::gmres}) {
    SCOPED_TRACE(name(solver));
    sweep(gradients(
        Problem(),
        loose({.method = Method::esdirk, .sensitivity = Sensitivity::discrete, .linear_solver = solver})));
  }
}

TEST_F(FailingHeap, CvodesAndOdeint) {
  for (const Method method : {Method::bdf, Method::adams, Method::idas, Method::odeint_dopri5,
                              Method::odeint_cash_karp, Method::odeint_bulirsch_stoer}) {
    SCOPED_TRACE(name(method));
    sweep(gradients(Problem(), loose({.method = method, .sensitivity = Sensitivity::interpolating})));
  }
}

TEST_F(FailingHeap, AnExternalCall) {
  Problem problem;
  const External twice{.name = "twice",
                       .value = [](External::In x, External::Out y) { return y[0] = 2 * x[0], true; }};
  problem.model.derivative(problem.model.state("z", 0), twice(problem.x));
  sweep(gradients(problem, loose({.sensitivity = Sensitivity::discrete})));
}

TEST_F(FailingHeap, ANetworkOnAGpu) {
  const SimulatedGpus gpus;
  fail_each_call({Calls::heap, Device::cuda(1)},
                 gradients(Problem(Device::cuda(1)), loose({.sensitivity = Sensitivity::discrete})));
}

TEST_F(FailingHeap, AnEnsembleOnTwoThreads) {
  const Problem problem(Device::cpu());
  const Options options = loose({.method = Method::tsit5,
                                 .sensitivity = Sensitivity::discrete,
                                 .ensemble = {.devices = {Device::cpu()}, .threads = 2}});
  // These keep the code in memory, since LLVM does not survive a failed allocation.
  Objective one(problem.model, problem.batch(1), problem.loss(), options),
      many(problem.model, problem.batch(70), problem.loss(), options);
  for (Objective* objective : {&one, &many}) objective->evaluate(problem.model.parameters());
  sweep(gradients(problem, options, 70));
}

TEST_F(FailingHeap, StagesOnTwoThreads) {
  sweep(gradients(Problem(Device::cpu()),
                  loose({.sensitivity = Sensitivity::discrete, .compile = false, .threads = 2}), 2));
}

TEST_F(FailingHeap, Training) {
  const Problem problem(Device::cpu(), 1);
  sweep(training(problem, problem.batch(2).set(problem.k, {0.4, 0.6}),
                 {{Adam{}}, {Lbfgs{}}, {Newton{}}, {LevenbergMarquardt{}}}));
  sweep(training(problem, Batch{0.1, 0.2, 0.3}, {{.optimiser = Adam{}, .shooting = {.points = 2}}}));
}

TEST_F(FailingHeap, TrainingGoesOnFromItsCheckpoint) {
  const Problem problem(Device::cpu(), 1);
  Objective objective(problem.model, problem.batch(1), square(problem.x), loose());
  const TrainOptions options{.iterations = 1, .checkpoint = {.path = path}};
  sweep([&](Trial& trial) {
    fs::remove(path);
    for (int run = 0; run < 2; ++run)
      trial.keep(trial([&] { return train(objective, Adam{}, options); }).parameters.values());
    trial.keep(std::distance(fs::directory_iterator(folder), {}));
  });
}

TEST_F(FailingHeap, ModelFilesAndTables) {
  const std::string table_path = folder / "table";
  detail::write_atomically(path, model_text);
  detail::write_atomically(table_path, std::string("\u00B5 ") + table_text);
  sweep([&](Trial& trial) {
    const ModelFile file = trial([&] { return ModelFile::load(path); });
    const Table table = trial([&] { return Table::load(table_path); });
    const detail::Study study =
        trial([&] { return detail::Study(file, {table}, {.group = "ID", .each = {"k"}}); });
    trial.keep(study.summary());
    trial.keep(Objective(study.model(), study.batch(), study.loss(), loose())
                   .value(study.model().parameters())
                   .loss());
  });
}

TEST_F(FailingHeap, Weights) {
  const Model model = Problem(Device::cpu()).model;
  const Parameters saved = model.parameters();
  sweep([&](Trial& trial) {
    fs::remove(path);
    trial([&] { save_weights(model, saved, path); });
    Parameters loaded = zeros_like(saved);
    trial([&] { load_weights(model, loaded, path); });
    trial.keep(loaded.values());
    trial.keep(std::distance(fs::directory_iterator(folder), {}));
  });
}

// Steps that work in place or add to a sum are right the second time only if the first changed nothing.
TEST_F(FailingHeap, TheCInterface) {
  sweep([](Trial& trial) {
    const auto call = [&](auto function, auto... arguments) {
      trial([&] {
        const int status = function(arguments...);
        if (status == COSTATE_OUT_OF_MEMORY) throw std::bad_alloc();
        armed = Calls::none;
        if (status != COSTATE_OK) throw std::logic_error(costate_last_error());
      });
    };
    costate_options options = COSTATE_OPTIONS_INIT;
    options.rtol = options.atol = 1e-3;
    options.no_compile = 1;
    costate_model* model = nullptr;
    costate_parameters *parameters = nullptr, *gradient = nullptr;
    call(costate_model_parse,
         "param k = 1\nconst c = 1\nnet f = mlp(1, 2, 1)\nstate x = 1\nx' = f(x) - c*k*x", &model);
    call(costate_parameters_create, model, &parameters);
    call(costate_gradient_create, model, &gradient);

    std::array<double, 2> x{1, 2}, y{}, bar{1, 1}, c{1, 2}, by_c{};
    costate_function* function = nullptr;
    call(costate_function_create, model, nullptr, nullptr, &function);
    call(costate_function_evaluate, function, 0, x.data(), 2, y.data(), 2);
    call(costate_function_vjp, function, 0, x.data(), 2, y.data(), 2, bar.data(), gradient);

    costate_solver* solver = nullptr;
    const double time = 0.1;
    costate_span span = COSTATE_SPAN_INIT;
    span.times = &time, span.initial = x.data();
    span.times_size = span.initial_size = 1;
    call(costate_solver_create, model, &options, &solver);
    call(costate_solver_pullback, solver, parameters, &span, bar.data(), 1, gradient, y.data());

    costate_stepper* stepper = nullptr;
    call(costate_stepper_create, model, &options, 0, &stepper);
    for (const double to : {0.1, 0.2})
      call(costate_stepper_advance, stepper, parameters, to, x.data(), 1, nullptr);

    const auto array = [](std::array<double, 2>& values) {
      costate_array result{};
      result.data = values.data(), result.size = values.size();
      return result;
    };
    costate_cells* cells = nullptr;
    costate_cell_arrays arrays = COSTATE_CELL_ARRAYS_INIT;
    arrays.states = array(x), arrays.constants = array(c);
    const costate_array cotangents = array(bar), by_constants = array(by_c);
    call(costate_cells_create, model, "c", &options, &cells);
    call(costate_cells_pullback, cells, parameters, 0, 0.1, &arrays, &cotangents, gradient, &by_constants);
    call(costate_cells_advance, cells, parameters, 0, 0.1, &arrays);

    costate_adam* adam = nullptr;
    call(costate_adam_create, 0.1, 0, 0.1, &adam);
    call(costate_adam_step, adam, parameters, gradient);
    std::array<double, 9> all{};
    for (const costate_parameters* vector : {parameters, gradient}) {
      call(costate_parameters_get, vector, nullptr, all.data(), all.size());
      trial.keep(all);
    }
    for (const auto& values : {x, y, bar, by_c}) trial.keep(values);
    trial([&] {
      costate_adam_destroy(adam);
      costate_cells_destroy(cells);
      costate_stepper_destroy(stepper);
      costate_solver_destroy(solver);
      costate_function_destroy(function);
      costate_parameters_destroy(gradient);
      costate_parameters_destroy(parameters);
      costate_model_destroy(model);
    });
  });
}

class FailingGpu : public EachTarget {
 protected:
  bool is_real() const { return GetParam() == Target::cuda; }
  void sweep(const std::function<void(Trial&)>& program) {
    fail_each_call({Calls::gpu, device(), is_real() ? 2.0 : 0.0}, [&](Trial& trial) {
      if (simulated) simulated->select(0);  // It may have been the restoring of the device that failed.
      program(trial);
    });
  }
};

TEST_P(FailingGpu, Buffers) {
  sweep([&](Trial& trial) {
    const std::array values{1.0, 2.0};
    for (const Memory memory : {Memory::plain, Memory::unified}) {
      Buffer there = trial([&] { return Buffer(values, Precision::f32, device(), memory); });
      Buffer back = trial([&] { return transfer(there, Device::cpu(), Memory::pinned); });
      trial.keep(back.values());
      trial.destroy(there, back);
    }
    trial(release_cached_memory);
  });
}

TEST_P(FailingGpu, ANetworkInEachSensitivity) {
  for (const Sensitivity mode : {Sensitivity::discrete, Sensitivity::interpolating, Sensitivity::forward}) {
    SCOPED_TRACE(name(mode));
    sweep(gradients(Problem(device(), 2), loose({.sensitivity = mode})));
  }
}

TEST_P(FailingGpu, AResidentKernel) {
  sweep(gradients(Problem(device(), 2), loose({.sensitivity = Sensitivity::discrete, .resident = true})));
}

// A stage is then several launches and products, which go as a graph, and its values are copied.
TEST_P(FailingGpu, AWideNetworkForManyMembers) {
  sweep(gradients(Problem(device(), is_real() ? 512 : 8, Memory::pinned),
                  loose({.sensitivity = Sensitivity::discrete, .fixed_step = 0.2, .probe = false}),
                  is_real() ? 512 : 8));
}

TEST_P(FailingGpu, AnEnsemble) {
  const Ensemble ensemble{.devices = {device()}};
  sweep(gradients(
      Problem(Device::cpu()),
      loose({.method = Method::tsit5, .sensitivity = Sensitivity::discrete, .ensemble = ensemble}), 33));
}

TEST_P(FailingGpu, Training) {
  const Problem problem(device(), 2);
  sweep(training(problem, problem.batch(2).set(problem.k, {0.4, 0.6}), {{Adam{}}, {Lbfgs{}}}));
}

INSTANTIATE_TEST_SUITE_P(On, FailingGpu, testing::Values(Target::simulated, Target::cuda), EachTarget::label);

}  // namespace
}  // namespace costate::test
