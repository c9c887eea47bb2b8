#include "src/runtime/workspace.hpp"

namespace costate::detail {

Workspace::Workspace(std::shared_ptr<const Layout> layout) : values_(Vectors::zeros(std::move(layout))) {}

void Workspace::load(std::string_view where, const Parameters& parameters) {
  wait();  // An exception may have left work behind.
  ++version_;
  Vectors::assign(where, parameters, values_);
  Vectors::require_finite(where, values_);
}

void Workspace::load_direction(std::string_view where, const Parameters& direction, double factor) {
  ++version_;
  Vectors::assign(where, direction, made(direction_));
  Vectors::combine(factor, direction_, 0, direction_);
}

Numbers Workspace::entries_of(const Node& leaf) {
  return Vectors::entries(leaf.symbol == parameter_values ? values_ : made(direction_), leaf.offset,
                          leaf.size());
}

Parameters& Workspace::made(Parameters& vector) {
  if (Vectors::layout(vector) != Vectors::layout(values_)) vector = Vectors::zeros_like(values_);
  return vector;
}

Queue& Workspace::queue(Place place) {
  if (!queues_.contains(place)) queues_.emplace(place, OnDevice(device_of(place))->open_queue());
  return *queues_.at(place);
}

void Workspace::wait() {
  for (const auto& [place, queue] : queues_) {
    const OnDevice current(device_of(place));
    queue->wait();
  }
}

}  // namespace costate::detail
