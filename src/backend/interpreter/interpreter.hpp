// Runs the host's segments of one pass, one instruction after the other.
//
// Per-lane values lie in one scratch area, at their offset times the number of lanes, and share slots once
// they are dead. An instruction is a loop over all entries of all lanes, so its dispatch is paid once for
// all. Where the program is compiled, each run of small steps is a single instruction, which calls its
// machine code.
#pragma once

#include <array>

#include "src/backend/interpreter/lane_convolution.hpp"
#include "src/backend/interpreter/loops.hpp"
#include "src/backend/storage.hpp"

namespace costate::detail {

class CompiledBlocks;

class Interpreter {
 public:
  /// It gives `blocks`, unless that is null, the steps that can be compiled.
  Interpreter(const Schedule& schedule, const std::vector<Segment>& pass,
              const std::vector<std::vector<Expr>>& inputs, Storage& storage, WeightGradientBuffer& deferred,
              CompiledBlocks* blocks);

  /// Whether block 0 does all, and needs neither `begin` nor scratch.
  bool is_one_block() const { return code_.size() == 1 && code_[0].action == Action::block; }

  /// Makes room for `lanes` lanes.
  void reserve(int lanes);
  /// Says that the shared values have changed.
  void invalidate() { bound_lanes_ = 0; }
  /// Takes in the call's inputs.
  void begin(const Call& call);
  void run(std::size_t segment, const Call& call);

 private:
  /// An address is fixed + scratch + offset * lanes.
  struct Location {
    std::byte* fixed = nullptr;
    std::size_t offset = 0;
  };

  enum class Action : unsigned char {
    scalar,
    elementwise,
    map,
    product,
    convolve,
    add_kernel,
    lookup,
    call,
    solve,
    root,
    receive,
    restore,
    send,
    output,
    keep,
    defer,
    block  ///< Its number is the instruction's `size`.
  };

  struct Instruction {
    Action action = Action::elementwise;
    Op op = Op::copy;
    Precision precision = Precision::f64;
    int size = 0;
    std::array<std::byte*, 4> at{};  ///< The result, then the operands.
    ElementwiseLoop loop = nullptr;
  };

  /// What an instruction needs only seldom.
  struct Details {
    Step step;
    std::array<Location, 4> locations{};
    Gemm gemm{};
    std::unique_ptr<LaneConvolution> convolution{};
    Channel* channel = nullptr;
    std::size_t kept_offset = 0;
    bool gathers = false;  ///< Each row of the map copies one entry.
  };

  struct Spread {
    Id node;
    const std::byte* from;
    std::size_t offset;
  };

  class Compiler;

  void bind(int lanes);
  void run_other(const Instruction& instruction, const Details& details, const Call& call);

  const Graph& graph_;
  Storage& storage_;
  WeightGradientBuffer& deferred_;
  CompiledBlocks* blocks_;
  std::vector<Instruction> code_;
  std::vector<Details> details_;
  std::vector<std::size_t> segment_starts_;
  struct InputGroup {
    std::size_t bytes;  ///< For each lane.
    bool is_read = true;
  };
  std::vector<InputGroup> inputs_;
  std::vector<Spread> spreads_;
  std::size_t lane_bytes_ = 0;
  Buffer scratch_;
  LaneConvolution::Room room_;
  int bound_lanes_ = 0;
};

}  // namespace costate::detail
