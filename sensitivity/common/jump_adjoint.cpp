#include "sensitivity/common/jump_adjoint.hpp"

#include <algorithm>

#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/graph/lookup.hpp"

namespace costate::detail {

/// The pullback of a jump would give a cotangent for the whole of each array that the jump looks into.
/// Instead it gives the index and the cotangent of each entry. Those are summed, and the arrays are pulled
/// back once.
struct JumpAdjoint::Pullbacks {
  explicit Pullbacks(const System& system) {
    std::vector<Expr> lookups = lookups_in(system.events.jump), nudges, indices, arrays, array_bars;
    std::erase_if(lookups, [&](const Expr& lookup) {
      return system.trainable_in(std::array{operand(lookup, 0)}).empty();
    });
    for (const Expr& lookup : lookups) {
      const Expr array = operand(lookup, 0);
      const auto place = std::ranges::find(arrays, id_of(array), id_of) - arrays.begin();
      if (place == std::ssize(arrays)) {
        arrays.push_back(array);
        array_bars.push_back(system.graph->input(array.shape()));
      }
      entries.push_back({static_cast<std::size_t>(rows_of({arrays.begin(), arrays.begin() + place})),
                         static_cast<std::size_t>(array.size())});
      nudges.push_back(system.graph->input());
      indices.push_back(operand(lookup, 1));
    }
    // Each entry gets a leaf added to it, whose value is zero and whose cotangent is the entry's.
    const std::vector<Expr> after = rewrite(system.events.jump, [&](const Expr& y, const std::vector<Expr>&) {
      const auto found = std::ranges::find(lookups, id_of(y), id_of);
      return found == lookups.end() ? std::nullopt
                                    : std::optional(detach(y) + nudges[found - lookups.begin()]);
    });
    const std::vector<Expr> bar = system.like_state();
    jump = {.inputs = {{system.time}, system.state, system.context, system.events.jump_inputs(), bar, nudges},
            .outputs = {vjp(after, system.state, bar), joined(indices, vjp(after, nudges, bar))},
            .gradients = system.parameter_cotangents(after, bar)};
    of_arrays = {.inputs = {array_bars}, .gradients = system.parameter_cotangents(arrays, array_bars)};
    size = rows_of(arrays);
  }

  Signature jump, of_arrays;
  std::vector<Array> entries;
  std::size_t size;
};

JumpAdjoint::JumpAdjoint(PreparedModel& prepared) : JumpAdjoint(prepared, Pullbacks(prepared.system)) {}

JumpAdjoint::JumpAdjoint(PreparedModel& prepared, const Pullbacks& pullbacks)
    : run_(prepared.run),
      jump_(*prepared.system.graph, pullbacks.jump, prepared.workspace),
      of_arrays_(*prepared.system.graph, pullbacks.of_arrays, prepared.workspace),
      arrays_(pullbacks.entries),
      context_(prepared.system.context_rows),
      bar_(prepared.system.rows),
      zeros_(arrays_.size()),
      entries_(2 * arrays_.size()),
      array_bars_(pullbacks.size) {}

void JumpAdjoint::begin(const double* cotangents) {
  cotangents_ = cotangents;
  jump_.discard_gradient();
  std::ranges::fill(array_bars_, 0);
}

void JumpAdjoint::undo(const JumpLog::Item& item, double* costate, std::size_t stride, double scale) {
  const std::size_t rows = bar_.size();
  if (item.output >= 0) {
    const Timeline& line = run_.timelines[item.job];
    const double* cotangent = cotangents_ + (line.first + line.slot(item.output)) * rows;
    for (std::size_t row = 0; row < rows; ++row) costate[row * stride] += cotangent[row] / scale;
    return;
  }
  for (std::size_t row = 0; row < context_.size(); ++row)
    context_[row] = run_.context[row * run_.members() + item.job];
  for (std::size_t row = 0; row < rows; ++row) bar_[row] = scale * costate[row * stride];
  jump_.run(1, {&item.t, item.y, context_.data(), item.inputs, bar_.data(), zeros_.data()},
            {bar_.data(), entries_.data()});
  for (std::size_t row = 0; row < rows; ++row) costate[row * stride] = bar_[row] / scale;
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    if (const std::optional<std::size_t> entry = looked_up(entries_[i], arrays_[i].size))
      array_bars_[arrays_[i].first + *entry] += entries_[arrays_.size() + i];
  }
}

void JumpAdjoint::finish() {
  jump_.finish_gradient();
  if (arrays_.empty()) return;
  of_arrays_.discard_gradient();
  of_arrays_.run(1, {array_bars_.data()}, {});
  of_arrays_.finish_gradient();
}

}  // namespace costate::detail
