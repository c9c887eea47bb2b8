#include "solvers/drivers/host/instants.hpp"

#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {
namespace {

bool is_adaptive_and_explicit(const Stepping& stepping) {
  return stepping.step == 0 && !stepping.is_implicit();
}

}  // namespace

Instants::Instants(PreparedModel& prepared, Signature jump, int width, int context_rows)
    : events(prepared),
      state(width),
      context(context_rows),
      is_explicit_(is_adaptive_and_explicit(prepared.system.stepping)),
      jump_(*prepared.system.graph, std::move(jump), prepared.workspace) {
  events.on_jump = [this](std::span<const double> y, std::span<const double> inputs) {
    record_jump(y, inputs);
  };
}

void Instants::record_jump(std::span<const double> y, std::span<const double> inputs) {
  if (log != nullptr) log->add_jump(job_, t_, y, inputs);
  if (trajectory != nullptr)
    trajectory->occurrences.push_back({job_, static_cast<int>(inputs[cue_event]), t_});
  if (state.size() == y.size()) return;
  before_jump_ = state;
  after_jump_.resize(state.size());
  std::ranges::copy(y, before_jump_.begin());
  jump_.run(1, {&t_, before_jump_.data(), context.data(), inputs.data()}, {after_jump_.data()});
  std::copy(after_jump_.begin() + std::ssize(y), after_jump_.end(), state.begin() + std::ssize(y));
}

}  // namespace costate::detail
