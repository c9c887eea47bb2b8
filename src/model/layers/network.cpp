// Declaring and calling networks. A network on a GPU is its layers between two transfers.
#include <fmt/format.h>

#include <climits>
#include <costate/model.hpp>

#include "src/base/fail.hpp"
#include "src/base/random.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"
#include "src/model/layers/blueprint.hpp"

namespace costate {

using detail::Blueprint;
using detail::fail;
using Slot = Blueprint::Slot;

namespace {

std::vector<double> first_values(const Blueprint& blueprint, std::uint64_t seed) {
  detail::Random random(seed, blueprint.name);
  std::vector<double> values;
  for (const Slot& slot : blueprint.slots) {
    for (int i = 0; slot.kind != Slot::mask && i < slot.shape.size(); ++i) {
      values.push_back(slot.limit * (slot.kind == Slot::weight ? 2 * random.uniform() - 1 : 1));
    }
  }
  return values;
}

}  // namespace

Sequence mlp(const std::vector<int>& widths, const Layer& activation, NetworkOptions options) {
  if (widths.size() < 2) fail("mlp: give at least two widths, of the input and of the output");
  Sequence sequence{{widths[0]}, {}, options};
  for (std::size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) sequence.layers.push_back(activation);
    sequence.layers.emplace_back(Dense{widths[i]});
  }
  return sequence;
}

Sequence recurrent(Recurrent::Kind kind, int inputs, int hidden, NetworkOptions options) {
  const std::int64_t all = inputs + std::int64_t{hidden} * (kind == Recurrent::Kind::lstm ? 2 : 1);
  if (inputs < 1 || hidden < 1 || all > INT_MAX)
    fail("recurrent: {} inputs and {} hidden units are not possible", inputs, hidden);
  return {{static_cast<int>(all)}, {Recurrent{kind, hidden}}, options};
}

Network Model::network(std::string name, const Sequence& layers, Device device, Memory memory) {
  Network network;
  network.blueprint_ = std::make_shared<Blueprint>(std::move(name), layers);
  network.memory_ = memory;
  const Blueprint& blueprint = *network.blueprint_;
  const auto name_of_mask = [&](const Slot& slot) { return blueprint.name + "." + slot.name; };

  detail::Declarations& model = edit();
  std::vector<detail::Declarations::Tensor> tensors;
  for (const Slot& slot : blueprint.slots) {
    if (slot.kind == Slot::mask) {
      model.check_new_name(name_of_mask(slot));
    } else {
      tensors.push_back({slot.name, {slot.extents.begin(), slot.extents.end()}, slot.kind == Slot::fixed});
    }
  }
  if (tensors.empty()) fail("network '{}' has no layer with weights", blueprint.name);
  const detail::Type type{{}, layers.options.precision, -1 - model.graph->new_symbol()};
  const int symbol = model.add_parameter(
      {.name = blueprint.name,
       .precision = type.precision,
       .place = type.place,
       .values = std::make_shared<std::vector<double>>(first_values(blueprint, layers.options.seed)),
       .tensors = std::move(tensors),
       .layers = blueprint.description});

  const std::size_t features = model.features.size();
  try {
    std::size_t offset = 0;
    for (const Slot& slot : blueprint.slots) {
      if (slot.kind == Slot::mask) {
        const Expr mask = dropout(name_of_mask(slot), slot.limit, slot.shape);
        network.slots_.push_back(detail::move_to(cast(mask, type.precision), type.place, memory));
      } else {
        network.slots_.push_back(model.graph->add({.op = detail::Op::parameter,
                                                   .type = type.with(slot.shape),
                                                   .symbol = symbol,
                                                   .offset = offset}));
        offset += slot.shape.size();
      }
    }
    model.placement[type.place] = device;
  } catch (...) {  // The names are free again.
    model.parameters.pop_back();
    model.features.resize(features);
    throw;
  }
  return network;
}

const Blueprint& Network::blueprint() const {
  if (!blueprint_) fail("this Network is empty; get one from Model::network");
  return *blueprint_;
}

Expr Network::operator()(const Expr& input) const {
  const Blueprint& plan = blueprint();
  detail::Graph* graph = detail::graph_of(slots_[0]);
  if (detail::graph_of(input) == nullptr) return (*this)(graph->constant(*detail::constant_value(input), {}));
  if (detail::graph_of(input) != graph) fail("network '{}': the input belongs to another model", plan.name);
  const Shape shape = input.shape();
  const bool is_vector = shape == Shape{plan.inputs, 1}, in_rows = !is_vector && shape.columns == plan.inputs;
  if (!is_vector && !in_rows && (shape.size() != plan.inputs || shape.columns != plan.input.back())) {
    fail("network '{}' takes {} inputs, but was given {}", plan.name, fmt::join(plan.input, " x "),
         detail::describe(shape));
  }

  const detail::Type outside = detail::type_of(input), inside = detail::type_of(slots_[0]);
  Expr x = detail::move_to(cast(input, inside.precision), inside.place, memory_);
  x = plan.apply(reshape(x, {input.size() / plan.inputs, plan.inputs}), slots_);
  graph->network_calls.insert({plan.name, detail::id_of(input), detail::id_of(x), plan.inputs});
  x = cast(detail::move_to(x, outside.place, memory_), outside.precision);
  return in_rows ? x : reshape(x, x.size() == input.size() ? shape : Shape{x.size(), 1});
}

Tensor Network::weights(std::string_view name) const {
  const std::vector<Slot>& slots = blueprint().slots;
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].kind == Slot::mask) continue;
    const Expr array = slots[i].kind == Slot::fixed ? detail::detach(slots_[i]) : slots_[i];
    if (names.emplace_back(slots[i].name) == name) return {detail::on_host(array), slots[i].extents};
  }
  fail("network '{}' has no array '{}'; it has {}", blueprint().name, name, fmt::join(names, ", "));
}

Expr Network::squared_weights() const {
  const std::vector<Slot>& slots = blueprint().slots;
  Expr total;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].kind != Slot::weight) continue;
    const Expr column = reshape(slots_[i], {slots_[i].size(), 1});
    total += matmul(column, column, {.a = true});
  }
  return detail::on_host(total);
}

}  // namespace costate
