// What a forward pass on a GPU records for an adjoint. Stages or pieces stay there, in frames. The
// host keeps the moves that go with them.
#pragma once

#include "solvers/drivers/device/space.hpp"
#include "solvers/events/jump_log.hpp"

namespace costate::detail {

class GpuTape {
 public:
  struct Entry {
    enum Kind : unsigned char { step, restart, outputs, jumps };

    Kind kind;
    int stages = 0;  ///< The slots of its frame.
    char* frame = nullptr;
    const on_gpu::Move* moves = nullptr;
    std::size_t first_jump = 0, end_jump = 0;  ///< In the log.
  };

  /// A frame has up to so many slots.
  GpuTape(GpuSpace& space, std::size_t slot_bytes, int slots)
      : space_(space), slot_bytes_(slot_bytes), frame_bytes_(slots * slot_bytes) {}

  /// The frame of the next entry.
  char* room();
  /// An entry with the space's moves.
  void add(Entry::Kind kind, int stages = 0);
  /// An entry with what has been logged since the last such.
  void add_jumps();
  void clear();
  /// Gives the frames back too.
  void release();

  const std::vector<Entry>& entries() const { return entries_; }
  std::size_t frame_bytes() const { return frame_bytes_; }
  /// On the GPU and on the host.
  std::size_t bytes() const;

  JumpLog log;

 private:
  GpuSpace& space_;
  std::size_t slot_bytes_, frame_bytes_;
  std::vector<Buffer> slabs_;       // Each has one frame or more.
  std::size_t slab_ = 0, top_ = 0;  // Where the next one begins.
  std::size_t passed_ = 0;          // The bytes of the slabs before that.
  std::size_t logged_ = 0;
  Arena moves_;
  std::vector<Entry> entries_;
};

}  // namespace costate::detail
