#include "src/backend/workspace.hpp"

#include "src/device/transfer.hpp"

namespace costate::detail {

Workspace::Workspace(std::shared_ptr<const Layout> layout, bool allows_resident)
    : values_(Vectors::zeros(std::move(layout))), allows_resident_(allows_resident) {}

void Workspace::load(std::string_view where, const Parameters& parameters) {
  wait();  // An exception may have left work behind.
  ++version_;
  followed_ = 0;
  Vectors::assign(where, parameters, values_);
  Vectors::require_finite(where, values_);
}

void Workspace::load_direction(std::string_view where, const Parameters& direction, double factor) {
  wait();
  ++version_;
  Vectors::assign(where, direction, made(direction_));
  Vectors::combine(factor, direction_, 0, direction_);
}

void Workspace::follow(const Workspace& other) {
  if (followed_ == other.version_) return;
  load("follow", other.values_);
  if (other.direction_.size() > 0) load_direction("follow", other.direction_, 1);
  followed_ = other.version_;
}

Numbers Workspace::gradient_of(const Node& leaf, Device device) {
  if (leaf.op == Op::parameter) return Vectors::entries(gradient(), leaf.offset, leaf.size());
  const auto size = static_cast<std::size_t>(leaf.size());
  return numbers(computed_gradients_.try_emplace(&leaf, size, leaf.type.precision, device).first->second);
}

void Workspace::zero_gradient() {
  Vectors::zero(gradient());
  for (const auto& [node, sum] : computed_gradients_) zero(numbers(sum));
}

Numbers Workspace::entries_of(const Node& leaf) {
  return Vectors::entries(leaf.symbol == parameter_values ? values_ : made(direction_), leaf.offset,
                          leaf.size());
}

std::size_t Workspace::bytes_before(const Node& leaf) const {
  return Vectors::layout(values_)->position_of(leaf.offset).offset * bytes_of(leaf.type.precision);
}

Parameters& Workspace::made(Parameters& vector) {
  if (Vectors::layout(vector) != Vectors::layout(values_)) vector = Vectors::zeros_like(values_);
  return vector;
}

GpuStream& Workspace::stream(Place place) {
  return streams_.try_emplace(place, device_of(place), allows_resident_).first->second;
}

void Workspace::dismiss() {
  for (auto& [place, stream] : streams_) stream.dismiss();
}

void Workspace::wait() {
  for (auto& [place, stream] : streams_) {
    const OnDevice current(device_of(place));
    stream.queue().wait();
  }
}

void Workspace::settle() noexcept {
  try {
    wait();
  } catch (const std::exception&) {  // Then nothing is running.
  }
}

}  // namespace costate::detail
