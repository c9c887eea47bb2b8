#include <array>
#include <costate/function.hpp>

#include "src/backend/program.hpp"
#include "src/base/guest.hpp"
#include "src/device/stream.hpp"
#include "src/embed/arrays.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/graph/routine.hpp"
#include "src/model/declarations.hpp"

namespace costate {
namespace detail {
namespace {

using In = Function::In;
using Out = Function::Out;

/// A function, as expressions of its model.
struct Definition {
  Model model;
  std::vector<Expr> inputs, outputs;
};

/// The name of a model's symbol, or nothing if it is none.
std::string name_of(const Declarations& model, const Expr& symbol) {
  if (graph_of(symbol) != model.graph.get()) return {};
  std::string name;
  const auto search = [&](const auto& list) {
    for (const auto& declared : list) {
      if (same(declared.symbol, symbol)) name = declared.name;
    }
  };
  search(model.states), search(model.data), search(model.features), search(model.inputs);
  for (const Declarations::Input& input : model.inputs) {
    if (input.rate && same(*input.rate, symbol)) name = input.name + "'";
  }
  const Declarations::Parameter* parameter = model.parameter_of(node_of(symbol));
  return parameter != nullptr ? parameter->name : name;
}

std::shared_ptr<const Layout> layout_for(const Declarations& model, Device arrays) {
  if (arrays.is_cpu()) return model.layout();
  std::vector<Block> blocks = model.layout()->blocks;
  for (Block& block : blocks) block.device = arrays;
  return std::make_shared<Layout>(std::move(blocks));
}

/// A function for arrays on one device. For a GPU's, all of it lies on that GPU.
class Placed {
 public:
  enum Job { value, tangent, cotangent, gradient };

  Placed(const Definition& definition, Device arrays)
      : workspace(layout_for(Declarations::of(definition.model), arrays)), place_(place_of(arrays)) {
    const Declarations& model = Declarations::of(definition.model);
    model.graph->note_use();
    if (!arrays.is_cpu()) graph_->largest_staged_transform = std::numeric_limits<int>::max();
    x_ = input(rows_of(definition.inputs));
    const auto retype = [&](Type type) { return placed(model.resolved(type)); };
    std::map<Id, Expr> leaves{{id_of(model.time), move_to(time_, place_, Memory::mapped)}};
    int first = 0;
    for (const Expr& symbol : definition.inputs) {
      const Expr part = reshape(slice(x_, first, symbol.size()), symbol.shape());
      leaves[id_of(symbol)] = move_to(part, retype(type_of(symbol)).place, Memory::mapped);
      first += symbol.size();
    }
    const auto leaf = [&](Id id) { return leaves.contains(id) ? leaves[id] : other_leaf(model, id); };
    std::vector<Expr> parts = copy_into(*graph_, definition.outputs, leaf, retype);
    for (Expr& part : parts)
      part = cast(move_to(typed_like(part, x_), place_, Memory::mapped), Precision::f64);
    y_ = concat(parts);

    bool uses_gpu = false;
    for (Id id = 0; id < graph_->size(); ++id) uses_gpu = uses_gpu || (*graph_)[id].type.place != host;
    // On the CPU the lanes should stay in the cache; on a GPU, calls should be few.
    most_lanes_ =
        std::clamp((uses_gpu ? 1 << 22 : 1 << 16) / (x_.size() + y_.size()), 1, uses_gpu ? 16384 : 256);
  }

  /// `seed` is a tangent or a cotangent, if the job has one.
  void run(Job job, double t, const In& x, const In& seed, const Out& result) {
    Program& program = program_for(job);
    if (job == gradient) {
      workspace.wait();
      Vectors::zero(workspace.gradient());
      program.discard_gradient();
    }
    const std::size_t chunk = even_chunk(result.cells, most_lanes_);
    times_.assign(chunk, t);
    for (std::size_t first = 0; first < result.cells; first += chunk) {
      const std::size_t lanes = std::min(chunk, result.cells - first);
      const bool direct = is_direct(result, lanes);
      if (!direct) staged_[2].resize(result.size * lanes);
      program.run(
          static_cast<int>(lanes),
          {times_.data(), as_lanes(x, first, lanes, staged_[0]), as_lanes(seed, first, lanes, staged_[1])},
          {direct ? &result(0, first) : staged_[2].data()});
      for (std::size_t i = 0; !direct && i < result.size; ++i) {
        for (std::size_t lane = 0; lane < lanes; ++lane)
          result(i, first + lane) = staged_[2][i * lanes + lane];
      }
    }
    if (job != gradient) return;
    program.finish_gradient();
    workspace.wait();
  }

  Workspace workspace;
  std::size_t loaded = 0;  ///< Which of the function's parameters it has.

 private:
  Type placed(Type type) const { return {type.shape, type.precision, place_ == host ? type.place : place_}; }

  Expr input(int size) {
    return graph_->add({.op = Op::input, .type = placed({{size, 1}}), .symbol = graph_->new_symbol()});
  }

  Expr other_leaf(const Declarations& model, Id id) {
    const Node& node = (*model.graph)[id];
    const Type type = placed(model.resolved(node.type));
    if (const Declarations::Feature* feature = model.feature_of(id); feature != nullptr && feature->dropout)
      return graph_->constant(1, type);
    const Declarations::Parameter* parameter = model.parameter_of(node);
    if (parameter == nullptr) {
      fail("Function: the result depends on '{}', which is not among the function's inputs",
           name_of(model, model.graph->expr(id)));
    }
    const Block& block = workspace.values().blocks()[parameter - model.parameters.data()];
    Expr leaf = graph_->add({.op = Op::parameter,
                             .type = type,
                             .symbol = parameter_values,
                             .offset = block.offset + node.offset});
    if (!parameter->frozen) trainable_.push_back(leaf);
    return leaf;
  }

  /// On a GPU, a program's output must be a node of its own that differs by lane.
  Expr as_output(const Expr& given, const Expr& like) {
    Expr result = broadcast(typed_like(given, like), like.shape());
    if (place_ == host) return result;
    const Id varying = id_of(broadcast(x_[0], like.shape()));
    return graph_->add(
        {.op = Op::select, .type = type_of(result), .operands = {varying, id_of(result), id_of(result)}});
  }

  Program& program_for(Job job) {
    std::optional<Program>& program = programs_.at(job);
    if (program) return *program;
    Signature signature{.inputs = {{time_}, {x_}, {}}};
    std::vector<Expr>& seed = signature.inputs[2];
    if (job != value) seed = {input(job == tangent ? x_.size() : y_.size())};
    if (job == value) signature.outputs = {{as_output(y_, y_)}};
    if (job == tangent) signature.outputs = {{as_output(jvp({&y_, 1}, {&x_, 1}, seed)[0], y_)}};
    if (job >= cotangent) {
      const std::vector<Expr> leaves = job == gradient ? joined({x_}, trainable_) : std::vector{x_};
      const std::vector<Expr> bars = vjp({&y_, 1}, leaves, seed);
      signature.outputs = {{as_output(bars[0], x_)}};
      for (std::size_t i = 1; i < leaves.size(); ++i) signature.gradients.push_back({leaves[i], bars[i]});
    }
    return program.emplace(*graph_, std::move(signature), workspace);
  }

  /// Whether the caller's memory already is the matrix that a program takes.
  template <class T>
  bool is_direct(const ArrayView<T>& view, std::size_t lanes) const {
    return place_ != host || ((lanes == 1 || view.cell_stride == 1) &&
                              (view.size == 1 || view.stride == static_cast<std::ptrdiff_t>(lanes)));
  }

  const double* as_lanes(const In& view, std::size_t first, std::size_t lanes,
                         std::vector<double>& staged) const {
    if (view.size == 0) return nullptr;
    if (is_direct(view, lanes)) return &view(0, first);
    staged.resize(view.size * lanes);
    for (std::size_t i = 0; i < view.size; ++i) {
      for (std::size_t lane = 0; lane < lanes; ++lane) staged[i * lanes + lane] = view(i, first + lane);
    }
    return staged.data();
  }

  Place place_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  Expr time_ = graph_->input(), x_, y_;
  std::vector<Expr> trainable_;
  std::size_t most_lanes_ = 1;
  std::array<std::optional<Program>, 4> programs_;
  std::vector<double> times_;
  std::array<std::vector<double>, 3> staged_;
};

Definition right_hand_side(const Model& model) {
  if (!Declarations::of(model).equations.empty())
    fail(
        "Function: a model with constraints or a mass matrix has no right-hand side; give it the expressions "
        "that you need");
  Definition definition{model, {}, {}};
  for (const Declarations::State& state : Declarations::of(model).states) {
    if (!state.derivative) fail("state '{}' has no derivative; give one with Model::derivative", state.name);
    definition.inputs.push_back(state.symbol);
    definition.outputs.push_back(*state.derivative);
  }
  if (definition.inputs.empty()) fail("Function: the model has no states, and so no right-hand side");
  return definition;
}

Definition expression(const Model& model, const std::vector<Expr>& inputs, const Expr& output) {
  const Declarations& declared = Declarations::of(model);
  declared.check_own("Function", output);
  if (inputs.empty()) fail("Function: there are no inputs");
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string name = name_of(declared, inputs[i]);
    if (name.empty())
      fail("Function: input {} is no state, parameter, constant, feature, data or input of the model", i);
    if (std::ranges::count(inputs, id_of(inputs[i]), id_of) > 1)
      fail("Function: '{}' is an input twice", name);
  }
  return {model, inputs, {output}};
}

}  // namespace
}  // namespace detail

using detail::alive;
using detail::as_cells;
using detail::fail;
using detail::Placed;
using detail::Vectors;

struct Function::State {
  explicit State(detail::Definition given)
      : definition(std::move(given)),
        inputs(detail::rows_of(definition.inputs)),
        outputs(detail::rows_of(definition.outputs)),
        on_host(definition, Device::cpu()) {
    on_host.workspace.load("Function", definition.model.parameters());
  }

  /// Checks the arrays of a call, and readies the function for their device.
  Placed& serve(std::initializer_list<In> arrays) {
    const Device device = arrays.begin()->device;
    for (const In& array : arrays) {
      if (array.device != device)
        fail("Function: one array is on {} and another on {}", device.name(), array.device.name());
    }
    if (device.is_cpu()) return on_host;
    detail::require_definite(device);
    for (const In& array : arrays) {
      if (!detail::is_packed(array))
        fail("Function: an array on a GPU must be cell after cell, with no gaps");
      detail::await_stream(device, array.stream);
    }
    if (!on_gpus.contains(device.index())) refuse_external_calls();
    Placed& placed = on_gpus.try_emplace(device.index(), definition, device).first->second;
    if (placed.loaded != on_host.workspace.version()) {
      placed.workspace.load("Function", on_host.workspace.values());
      placed.loaded = on_host.workspace.version();
    }
    return placed;
  }

  void refuse_external_calls() const {
    const detail::Graph& graph = *detail::Declarations::of(definition.model).graph;
    for (const detail::Id id : graph.reachable(detail::ids_of(definition.outputs))) {
      if (is_users_call(graph[id]))
        fail("Function: an external call runs on the CPU, so the arrays must be in the host's memory");
      if (is_implicit(graph[id].op))
        fail("Function: solve and root run on the CPU, so the arrays must be in the host's memory");
    }
  }

  detail::Definition definition;
  std::size_t inputs, outputs;
  Placed on_host;
  std::map<int, Placed> on_gpus;
  std::vector<double> units;
  std::uintptr_t user = 0;
};

Function::Function(const Model& model) {
  const detail::DefaultArithmetic arithmetic;
  state_ = std::make_unique<State>(detail::right_hand_side(model));
}

Function::Function(const Model& model, const std::vector<Expr>& inputs, const Expr& output) {
  const detail::DefaultArithmetic arithmetic;
  state_ = std::make_unique<State>(detail::expression(model, inputs, output));
}

Function::Function(Function&&) noexcept = default;
Function& Function::operator=(Function&&) noexcept = default;
Function::~Function() = default;

std::size_t Function::inputs() const { return alive(state_).inputs; }
std::size_t Function::outputs() const { return alive(state_).outputs; }

void Function::set_parameters(const Parameters& parameters) {
  const detail::ObjectCall call(alive(state_).user, "Function");
  Vectors::require_finite("set_parameters", parameters);  // Before the earlier ones are lost.
  alive(state_).on_host.workspace.load("set_parameters", parameters);
}

void Function::operator()(double t, const In& x, const Out& y) {
  State& state = alive(state_);
  const detail::ObjectCall call(state.user, "Function");
  const In at = as_cells("Function: x", x, state.inputs);
  const Out result = as_cells("Function: y", y, state.outputs, at.cells);
  state.serve({at, result}).run(Placed::value, t, at, {}, result);
}

void Function::vjp(double t, const In& x, const In& y_cotangent, const Out& x_cotangent,
                   Parameters* gradient) {
  State& state = alive(state_);
  const detail::ObjectCall call(state.user, "Function");
  const In at = as_cells("vjp: x", x, state.inputs);
  const In seed = as_cells("vjp: y_cotangent", y_cotangent, state.outputs, at.cells);
  const Out result = as_cells("vjp: x_cotangent", x_cotangent, state.inputs, at.cells);
  Placed& placed = state.serve({at, seed, result});
  if (gradient == nullptr) return placed.run(Placed::cotangent, t, at, seed, result);

  const Parameters& own = placed.workspace.gradient();
  std::optional<Parameters> moved;
  if (gradient->blocks() != own.blocks())  // This refuses another model's before anything is written.
    moved = Vectors::placed("vjp", own, Vectors::layout(*gradient));
  placed.run(Placed::gradient, t, at, seed, result);
  if (moved) Vectors::assign("vjp", own, *moved);
  Vectors::combine(1, moved ? *moved : own, 1, *gradient);
}

void Function::jvp(double t, const In& x, const In& dx, const Out& dy) {
  State& state = alive(state_);
  const detail::ObjectCall call(state.user, "Function");
  const In at = as_cells("jvp: x", x, state.inputs), seed = as_cells("jvp: dx", dx, state.inputs, at.cells);
  const Out result = as_cells("jvp: dy", dy, state.outputs, at.cells);
  state.serve({at, seed, result}).run(Placed::tangent, t, at, seed, result);
}

void Function::jacobian(double t, const In& x, const Out& dydx_by_columns) {
  State& state = alive(state_);
  const detail::ObjectCall call(state.user, "Function");
  const std::size_t n = state.inputs;
  In at = detail::as_host_cells("jacobian: x", x, n, 1);
  const Out result = detail::as_host_cells("jacobian: the matrix", dydx_by_columns, state.outputs, n);
  // Each column is a cell with the same x. Unit vector j is a window on zeros with a single one.
  at.cell_stride = 0;
  state.units.resize(2 * n - 1);
  state.units[n - 1] = 1;
  state.on_host.run(Placed::tangent, t, at, {&state.units[n - 1], n, n, 1, -1}, result);
}

}  // namespace costate
