#include <algorithm>
#include <cmath>
#include <costate/model.hpp>
#include <numeric>
#include <ostream>

#include "src/base/fail.hpp"
#include "src/device/driver.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"

namespace costate {
namespace detail {

const Declarations& Declarations::of(const Model& model) {
  if (!model.declarations_) fail("the model has been moved from");
  return *model.declarations_;
}

Type Declarations::resolved(Type type) const {
  if (const auto found = placement.find(type.place); found != placement.end())
    type.place = found->second.is_automatic() ? host : place_of(found->second);
  if (all_double) type.precision = Precision::f64;
  return type;
}

std::shared_ptr<const Layout> Declarations::layout() const {
  std::vector<Block> blocks;
  for (const Parameter& parameter : parameters) {
    const Type type = resolved({{}, parameter.precision, parameter.place});
    blocks.push_back({parameter.name, 0, parameter.values->size(), type.precision, device_of(type.place),
                      parameter.place < 0});
    for (std::size_t first = 0; const Tensor& tensor : parameter.tensors) {
      const std::size_t size =
          std::reduce(tensor.shape.begin(), tensor.shape.end(), std::size_t{1}, std::multiplies());
      if (tensor.is_fixed) blocks.back().fixed.emplace_back(first, size);
      first += size;
    }
  }
  return std::make_shared<Layout>(std::move(blocks));
}

std::vector<Expr> Declarations::dynamics() const {
  std::vector<Expr> all;
  for (const State& state : states) {
    if (state.derivative) all.push_back(*state.derivative);
  }
  for (const Equation& equation : equations) all.push_back(equation.residual);
  return all;
}

Declarations::State& Declarations::state_of(std::string_view where, const Expr& symbol) {
  check_own(where, symbol);
  const auto found =
      std::ranges::find(states, id_of(symbol), [](const State& state) { return id_of(state.symbol); });
  if (found == states.end())
    fail("{}: the first argument is not a state; pass what Model::state returned", where);
  if (found->is_algebraic)
    fail("{}: '{}' is algebraic, so it has no derivative; declare it by Model::state", where, found->name);
  return *found;
}

void Declarations::check_new_name(const std::string& name) const {
  if (name.empty()) fail("a name must not be empty");
  const auto has_name = [&](const auto& declared) { return declared.name == name; };
  if (std::ranges::any_of(states, has_name) || std::ranges::any_of(data, has_name) ||
      std::ranges::any_of(parameters, has_name) || std::ranges::any_of(inputs, has_name) ||
      std::ranges::any_of(features, has_name)) {
    fail("the model already has something named '{}'", name);
  }
}

void Declarations::check_own(std::string_view where, const Expr& expr) const {
  if (graph_of(expr) != nullptr && graph_of(expr) != graph.get()) {
    fail("{}: the expression belongs to another model", where);
  }
}

int Declarations::add_parameter(Parameter parameter) {
  check_new_name(parameter.name);
  require_finite(fmt::format("parameter '{}'", parameter.name), *parameter.values);
  if (!(parameter.scale >= 0 && std::isfinite(parameter.scale))) {
    fail("the scale of '{}' is {}; it must be finite and not negative", parameter.name, parameter.scale);
  }
  parameter.symbol = graph->new_symbol();
  return parameters.emplace_back(std::move(parameter)).symbol;
}

const Declarations::Parameter* Declarations::parameter_of(const Node& leaf) const {
  const auto found = std::ranges::lower_bound(parameters, leaf.symbol, {}, &Parameter::symbol);
  return leaf.op == Op::parameter && found != parameters.end() && found->symbol == leaf.symbol ? &*found
                                                                                               : nullptr;
}

const Declarations::Feature* Declarations::feature_of(Id id) const {
  const auto found =
      std::ranges::find(features, id, [](const Feature& feature) { return id_of(feature.symbol); });
  return found == features.end() ? nullptr : &*found;
}

const Declarations::Datum* Declarations::datum_of(Id id) const {
  const auto found = std::ranges::find(data, id, [](const Datum& datum) { return id_of(datum.symbol); });
  return found == data.end() ? nullptr : &*found;
}

std::vector<Declarations::Datum> Declarations::data_of(const Event& event) const {
  std::vector<Id> values;
  values.reserve(event.assignments.size());
  for (const Assignment& assignment : event.assignments) values.push_back(id_of(assignment.value));
  std::vector<Datum> used;
  for (const Id id : graph->reachable(values)) {
    if (const Datum* datum = datum_of(id)) used.push_back(*datum);
  }
  return used;
}

bool Declarations::is_static(const Expr& expr) const {
  return std::ranges::all_of(graph->reachable(ids_of({&expr, 1})), [&](Id id) {
    return (*graph)[id].op != Op::input || feature_of(id) != nullptr;
  });
}

}  // namespace detail

using detail::Declarations;
using detail::fail;

namespace {

void check_count(std::string_view what, std::size_t count, Shape shape) {
  detail::check_shape(what, shape);
  if (count != static_cast<std::size_t>(shape.size())) {
    fail("{}: {} values were given for an array of {}", what, count, detail::describe(shape));
  }
}

}  // namespace

Model::Model() : declarations_(std::make_shared<Declarations>()) {}

Declarations& Model::edit() {
  if (declarations_.use_count() != 1) declarations_ = std::make_shared<Declarations>(Declarations::of(*this));
  return *declarations_;
}

Expr Model::time() const { return Declarations::of(*this).time; }

Expr Model::state(std::string name, const Expr& initial) {
  Declarations& model = edit();
  const std::string what = fmt::format("the initial value of '{}'", name);
  model.check_new_name(name);
  model.check_own(what, initial);
  if (const auto number = detail::constant_value(initial))
    detail::require_finite(what, std::span(&*number, 1));
  if (!model.is_static(initial)) {
    fail("{} may depend on parameters and features, but not on time, states or data", what);
  }
  Expr symbol = model.graph->input(initial.shape());
  model.states.push_back({std::move(name), symbol, detail::typed_like(detail::on_host(initial), symbol), {}});
  return symbol;
}

Expr Model::state(std::string name, const std::vector<double>& initial) {
  detail::require_finite(fmt::format("the initial value of '{}'", name), initial);
  return state(std::move(name), array(initial, {static_cast<int>(initial.size()), 1}));
}

Expr Model::algebraic(std::string name, const Expr& guess) {
  Expr symbol = state(std::move(name), guess);
  edit().states.back().is_algebraic = true;
  return symbol;
}

Expr Model::algebraic(std::string name, const std::vector<double>& guess) {
  return algebraic(std::move(name), array(guess, {static_cast<int>(guess.size()), 1}));
}

Expr Model::parameter(std::string name, double value, ParameterOptions options) {
  return parameter(std::move(name), {value}, {}, options);
}

Expr Model::parameter(std::string name, std::vector<double> values, Shape shape, ParameterOptions options) {
  check_count(fmt::format("parameter '{}'", name), values.size(), shape);
  detail::require_definite(options.device);
  Declarations& model = edit();
  const detail::Type type{shape, Precision::f64, detail::place_of(options.device)};
  std::vector<std::size_t> extents;
  if (shape.size() > 1) extents.push_back(shape.rows);
  if (shape.columns > 1) extents.push_back(shape.columns);
  const int symbol = model.add_parameter({.name = std::move(name),
                                          .place = type.place,
                                          .values = std::make_shared<std::vector<double>>(std::move(values)),
                                          .scale = options.scale,
                                          .tensors = {{"", std::move(extents)}}});
  try {
    return model.graph->add({.op = detail::Op::parameter, .type = type, .symbol = symbol});
  } catch (...) {
    model.parameters.pop_back();
    throw;
  }
}

Expr Model::constant(std::string name, double value) { return constant(std::move(name), {value}, {}); }

Expr Model::constant(std::string name, std::vector<double> values, Shape shape) {
  Expr symbol = parameter(std::move(name), std::move(values), shape);
  edit().parameters.back().frozen = true;
  return symbol;
}

Expr Model::array(std::vector<double> values, Shape shape) {
  check_count("array", values.size(), shape);
  detail::require_finite("array", values);
  return edit().graph->table(std::move(values), {shape});
}

Expr Model::data(std::string name, Shape shape) {
  Declarations& model = edit();
  model.check_new_name(name);
  detail::check_shape(fmt::format("data '{}'", name), shape);
  detail::Graph& graph = *model.graph;
  model.data.push_back(
      {std::move(name),
       graph.add({.op = detail::Op::input, .type = {shape}, .symbol = graph.new_symbol(), .is_data = true})});
  return model.data.back().symbol;
}

Expr Model::feature(std::string name, Shape shape) {
  Declarations& model = edit();
  model.check_new_name(name);
  detail::check_shape(fmt::format("feature '{}'", name), shape);
  model.features.push_back({std::move(name), model.graph->input(shape)});
  return model.features.back().symbol;
}

Expr Model::dropout(std::string name, double rate, Shape shape) {
  if (!(rate >= 0 && rate < 1)) fail("dropout '{}': the rate is {}; it must lie in [0, 1)", name, rate);
  Expr mask = feature(std::move(name), shape);
  edit().features.back().dropout = rate;
  return mask;
}

Expr Model::noise(std::string name, Shape shape) {
  Expr symbol = feature(std::move(name), shape);
  edit().features.back().is_noise = true;
  return symbol;
}

void Model::derivative(const Expr& state, const Expr& value) {
  Declarations& model = edit();
  Declarations::State& found = model.state_of("derivative", state);
  const std::string what = fmt::format("the derivative of '{}'", found.name);
  model.check_own(what, value);
  if (found.derivative) fail("{} has already been given", what);
  if (value.size() != 1 && value.shape() != state.shape()) {
    fail("{} is {}, but the state is {}", what, detail::describe(value.shape()),
         detail::describe(state.shape()));
  }
  found.derivative = broadcast(detail::typed_like(detail::on_host(value), state), state.shape());
}

Expr Model::rate(const Expr& symbol) {
  Declarations& model = edit();
  const auto input =
      std::ranges::find_if(model.inputs, [&](const auto& own) { return detail::same(own.symbol, symbol); });
  if (input != model.inputs.end() && input->interpolation == Interpolation::held)
    fail("rate: input '{}' is held between its knots, so it only jumps; make it linear or cubic",
         input->name);
  std::optional<Expr>& rate = input != model.inputs.end() ? input->rate : model.state_of("rate", symbol).rate;
  if (!rate) rate = model.graph->input(symbol.shape());
  return *rate;
}

void Model::equation(const Expr& left, const Expr& right, std::string name) {
  Declarations& model = edit();
  if (name.empty()) name = fmt::format("equation {}", model.equations.size() + 1);
  model.check_own(name, left);
  model.check_own(name, right);
  if (left.size() != 1 && right.size() != 1 && left.shape() != right.shape())
    fail("the sides of {} are {} and {}", name, detail::describe(left.shape()),
         detail::describe(right.shape()));
  const Expr residual = detail::on_host(right) - detail::on_host(left);
  model.equations.push_back({std::move(name), detail::typed_like(residual, model.time)});
}

void Model::freeze(std::string_view name, bool frozen) {
  std::vector<Declarations::Parameter>& parameters = edit().parameters;
  const auto found = std::ranges::find(parameters, name, &Declarations::Parameter::name);
  if (found == parameters.end()) fail("freeze: the model has no parameter or network '{}'", name);
  found->frozen = frozen;
}

Parameters Model::parameters() const {
  const Declarations& model = Declarations::of(*this);
  Parameters result = detail::Vectors::zeros(model.layout());
  for (const Declarations::Parameter& parameter : model.parameters) {
    result.set(parameter.name, *parameter.values);
    if (parameter.trained_in) detail::Vectors::ranges(result)[parameter.name] = *parameter.trained_in;
  }
  return result;
}

Model transfer(const Model& model, Device device) {
  Model moved = model;
  Declarations& declarations = Declarations::edit(moved);
  const detail::Graph& graph = *declarations.graph;
  for (detail::Id id = 0; id < graph.size(); ++id) {
    if (graph[id].type.place != detail::host) declarations.placement[graph[id].type.place] = device;
  }
  return moved;
}

std::ostream& operator<<(std::ostream& out, const Model& model) {
  const Declarations& declarations = Declarations::of(model);
  for (const Declarations::State& state : declarations.states) {
    out << fmt::format("{} {}: {}\n", state.is_algebraic ? "algebraic" : "state", state.name,
                       detail::describe(state.symbol.shape()));
  }
  for (const Declarations::Input& input : declarations.inputs)
    out << fmt::format("input {}: {} knots\n", input.name, input.series.times.size());
  const auto layout = declarations.layout();
  for (std::size_t i = 0; i < layout->blocks.size(); ++i) {
    const Block& block = layout->blocks[i];
    const Declarations::Parameter& parameter = declarations.parameters[i];
    const auto placed = declarations.placement.find(parameter.place);
    const Device device = placed != declarations.placement.end() ? placed->second : block.device;
    out << fmt::format("{} {}: {} {} on {}{}\n", parameter.place < 0 ? "network" : "parameter", block.name,
                       block.size, block.precision == Precision::f32 ? "float" : "double", device.name(),
                       parameter.frozen ? ", frozen" : "");
  }
  return out;
}

}  // namespace costate
