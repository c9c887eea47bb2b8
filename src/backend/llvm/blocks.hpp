// Runs of a program's steps, compiled to machine code.
//
// A block is one function, which does its steps for one vector of lanes. It reads the program's inputs and
// writes its outputs where the caller has them. What it shares with other steps lies in the interpreter's
// scratch area, and all else stays in registers. So a small program is one block and touches no scratch.
//
// The lanes rarely fill their last vector. AVX-512 masks the loads and stores there at no cost, but on other
// processors a masked store is many times slower than a plain one. There a block with no scratch has no
// masks: its last vector overlaps the one before, and a call with less than a vector is padded.
#pragma once

#include "src/backend/llvm/machine_code.hpp"
#include "src/backend/llvm/node_writer.hpp"
#include "src/backend/llvm/padding.hpp"
#include "src/backend/storage.hpp"

namespace costate::detail {

/// About how many instructions a step takes; or nothing, if it is left to the interpreter.
std::optional<std::size_t> cost_of(const LaneLayout& layout, const Graph& graph, const Step& step);

/// Whether a program that sums no gradient and saves no activations would be a single block.
bool is_one_block(const LaneLayout& layout, const Signature& signature);

class CompiledBlocks {
 public:
  /// The arguments must outlive it.
  CompiledBlocks(const Schedule& schedule, const Signature& signature, LaneLayout layout, Storage& storage);
  CompiledBlocks(const CompiledBlocks&) = delete;
  CompiledBlocks& operator=(const CompiledBlocks&) = delete;

  const LaneLayout& layout() const { return layout_; }

  /// Writes a block, and gives its number. `offsets` has the nodes that lie in the scratch area, at their
  /// offset times the number of lanes. The block stores those of them that it computes.
  int add(std::span<const Step> steps, const std::map<Id, std::size_t>& offsets);

  /// After the last block has been added.
  void compile();

  /// Needed whenever the shared values have changed.
  void refresh() { pool_.refresh(); }

  void run(int block, const Call& call, std::byte* scratch) {
    if (layout_.kind == LaneLayout::Kind::members || layout_.width < layout_.directions)
      return run_vectors(block, call, scratch);
    const Frame frame{call.inputs, call.outputs, pool_.data(), scratch, sums_.data()};
    code_->function<void(const Frame*)>(block)(&frame);
  }

  /// Forgets what Step::accumulate has summed.
  void discard_gradient() { std::ranges::fill(sums_, 0); }
  /// Adds it to the gradient, and forgets it.
  void finish_gradient(Workspace& workspace);

 private:
  /// The argument of a block. Each field takes eight bytes.
  struct Frame {
    const double* const* inputs;
    double* const* outputs;
    const void* pool;
    std::byte* scratch;
    double* sums;
    std::int64_t lanes = 1;
    std::int64_t first = 0;      ///< Of the lanes, or with LaneLayout::Kind::directions of the directions.
    std::int64_t direction = 0;  ///< Otherwise.
    std::int64_t done = 0;       ///< The places at the start of the vector that must not be summed again.
  };

  /// The rows of `sums_` from `first_row` on belong to these entries of a parameter.
  struct Sum {
    const Node* leaf;
    int first_row;
    std::vector<int> entries;
  };

  class BlockWriter;

  void run_vectors(int block, const Call& call, std::byte* scratch);

  const Schedule& schedule_;
  const Signature& signature_;
  LaneLayout layout_;
  Storage& storage_;
  ConstantPool pool_;
  IrModule module_;
  std::map<Id, std::pair<int, int>> inputs_;  // The group of each, and its first row there.
  int blocks_ = 0, sum_rows_ = 0;
  std::size_t cost_ = 0;
  std::vector<std::optional<Padding>> paddings_;  // For each block that has no masks.
  std::vector<Sum> targets_;
  std::vector<double> sums_;  // A row has a number for each lane of a vector.
  std::optional<MachineCode> code_;
};

}  // namespace costate::detail
