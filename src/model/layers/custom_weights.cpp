#include "src/model/layers/custom_weights.hpp"

#include <fmt/format.h>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/model/layers/windows.hpp"

namespace costate::detail {
namespace {

using Slot = Blueprint::Slot;

/// Hands out the arrays that are known. While the layer is being declared, it also makes new ones.
class Weights : public LayerWeights {
 public:
  Weights(const CustomUse& use, Expr x, bool declares) : use_(use), x_(std::move(x)), declares_(declares) {}

  Tensor weight(const std::string& name, const std::vector<int>& extents, double limit) override {
    const double size = entries_of(name, extents);
    const double fans = extents.size() < 2 ? 2 * size : size / extents[0] + size / extents[1];
    return find({Slot::weight, name, extents, {}, limit != 0 ? limit : std::sqrt(6 / fans)});
  }
  Tensor bias(const std::string& name, const std::vector<int>& extents, double start) override {
    return find({Slot::bias, name, extents, {}, start});
  }
  Tensor fixed(const std::string& name, const std::vector<int>& extents, double start) override {
    return find({Slot::fixed, name, extents, {}, start}).map(detach);
  }
  Tensor array(std::vector<double> numbers, const std::vector<int>& extents) override {
    require_finite("an array", numbers);
    const Shape shape{static_cast<int>(numbers.size()), 1};
    check_shape("an array", shape);
    return {graph_of(x_)->table(std::move(numbers), type_of(x_).with(shape)), extents};
  }

  /// Gives the result with the extents of one row.
  std::pair<Expr, std::vector<int>> run() {
    const int rows = x_.shape().rows;
    std::vector<int> extents = use_.input;
    extents.insert(extents.begin(), rows);
    try {
      const Tensor y = use_.layer.apply({x_, extents}, *this);
      if (y.extents().size() < 2 || y.extents()[0] != rows)
        fail("its result must keep the first axis, which counts the rows, and have another; but {} became {}",
             fmt::join(extents, " x "), fmt::join(y.extents(), " x "));
      if (graph_of(y.entries()) != graph_of(x_) || type_of(y.entries()).with({}) != type_of(x_).with({}))
        fail(
            "its result must be computed from its input and its weights, in their precision and on their "
            "device");
      return {reshape(y.entries(), {rows, y.entries().size() / rows}),
              {y.extents().begin() + 1, y.extents().end()}};
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      fail("{} ({}): {}", use_.where, use_.layer.name, error.what());
    }
  }

  std::vector<Slot> slots;
  std::vector<Expr> values;

 private:
  Tensor find(Slot wanted) {
    if (wanted.name.empty() || wanted.extents.empty()) fail("each of its arrays needs a name and an extent");
    require_finite(fmt::format("the first value of '{}'", wanted.name), {&wanted.limit, 1});
    wanted.name = use_.prefix + wanted.name;
    const int size = entries_of(wanted.name, wanted.extents);
    const std::size_t index = std::ranges::find(slots, wanted.name, &Slot::name) - slots.begin();
    if (index == slots.size() && declares_) {
      wanted.shape = {wanted.extents[0], size / wanted.extents[0]};
      slots.push_back(wanted);
      values.push_back(graph_of(x_)->add(
          {.op = Op::parameter, .type = type_of(x_).with(wanted.shape), .offset = values.size()}));
    }
    if (index == slots.size() || slots[index].kind != wanted.kind || slots[index].extents != wanted.extents)
      fail("it asks for '{}' in another way than before; its arrays must not depend on the number of rows",
           wanted.name);
    return {values[index], wanted.extents};
  }

  const CustomUse& use_;
  Expr x_;
  bool declares_;
};

}  // namespace

std::vector<int> CustomUse::declare(std::vector<Slot>& slots) const {
  const auto graph = std::make_shared<Graph>();
  Weights weights(*this, graph->input({2, entries_of(where, input)}), true);
  std::vector<int> output = weights.run().second;
  slots.insert(slots.end(), weights.slots.begin(), weights.slots.end());
  return output;
}

Expr CustomUse::apply(const Expr& x, const std::vector<Slot>& own, std::span<const Expr> values,
                      const std::vector<int>& output) const {
  Weights weights(*this, x, false);
  weights.slots = own;
  weights.values.assign(values.begin(), values.begin() + std::ssize(own));
  auto [y, extents] = weights.run();
  if (extents != output)
    fail("{} ({}): a row of its result is {}, but was {} when it was declared", where, layer.name,
         fmt::join(extents, " x "), fmt::join(output, " x "));
  return y;
}

}  // namespace costate::detail
