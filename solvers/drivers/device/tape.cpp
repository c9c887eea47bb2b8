#include "solvers/drivers/device/tape.hpp"

#include <algorithm>

namespace costate::detail {

char* GpuTape::room() {
  if (slab_ < slabs_.size() && top_ + frame_bytes_ > slabs_[slab_].bytes()) {
    passed_ += slabs_[slab_++].bytes();
    top_ = 0;
  }
  if (slab_ == slabs_.size()) {
    const std::size_t frames = std::max<std::size_t>(passed_ / 4 / frame_bytes_, 1);
    slabs_.push_back(uninitialised(frames * frame_bytes_ / sizeof(double), Precision::f64, space_.device));
  }
  return static_cast<char*>(slabs_[slab_].data()) + top_;
}

void GpuTape::add(Entry::Kind kind, int stages) {
  entries_.push_back(
      {kind, stages, stages > 0 ? room() : nullptr, moves_.copy(space_.moves.data(), space_.moves.size())});
  top_ += stages * slot_bytes_;
}

void GpuTape::add_jumps() {
  entries_.push_back({.kind = Entry::jumps, .first_jump = logged_, .end_jump = log.items.size()});
  logged_ = log.items.size();
}

void GpuTape::clear() {
  slab_ = top_ = passed_ = logged_ = 0;
  moves_.clear();
  entries_.clear();
  log.clear(space_.moves.size());
}

void GpuTape::release() {
  space_.wait();
  clear();
  slabs_.clear();
}

std::size_t GpuTape::bytes() const { return passed_ + top_ + moves_.used() + log.bytes(); }

}  // namespace costate::detail
