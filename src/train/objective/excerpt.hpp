// Mini-batches, horizons, segments and copies of a batch are all excerpts: batches whose members are passages
// of another's, with all that was set for them.
#pragma once

#include <costate/model.hpp>

#include "src/model/batch_data.hpp"

namespace costate::detail {

struct Passage {
  std::size_t member;
  Span span;
  int begin, end;  ///< Its outputs, counted in the order in which a solve reaches them.
  /// It goes on from another passage, which has the events at its start.
  bool continues = false;
};

Passage whole(const BatchData& batch, std::size_t member);
/// The part within `horizon` of its member's start. That may be a single instant.
Passage clipped(const BatchData& batch, Passage passage, double horizon);

/// The batch's columns must lie in double on the host. With `closes` each passage goes on to the end of its
/// span, as by Batch::until; without it, to its last output.
Batch excerpt(const Model& model, const BatchData& batch, std::span<const Passage> passages, bool closes);

}  // namespace costate::detail
