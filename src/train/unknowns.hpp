// An optimiser works on one vector, but training fits shared parameters, members' own parameters and the
// initial states of shooting segments. This header maps between that vector and the parameters and batch that
// an objective takes.
#pragma once

#include <costate/objective.hpp>
#include <map>

namespace costate::detail {

/// Says which unknowns are the members' own values of a parameter.
struct Tie {
  static constexpr int none = -1;

  Expr symbol;
  std::size_t block;
  /// For each member of a batch, its item of the block, or `none` for zeros. If empty, each has the item of
  /// its own number, and nothing passes through the host.
  std::vector<int> items{};
};

/// The batch with each tie's parameter set from `values`.
Batch with_own(Batch batch, const std::vector<Tie>& ties, const Parameters& values);

/// What `body` returns while the objective has this batch. It then gets its own back. Both have the same
/// members and set the same symbols, so on one rank that allocates nothing and cannot fail.
auto with_batch(Objective& objective, const Batch& batch, const auto& body) {
  const Batch own = objective.batch();
  objective.set_batch(batch);
  auto result = [&] {
    try {
      return body();
    } catch (...) {
      objective.set_batch(own);
      throw;
    }
  }();
  objective.set_batch(own);
  return result;
}

/// What training changes, as one vector: the model's blocks, then a block for each parameter that the batch
/// sets and that is not frozen, then the initial states of segments. The members' blocks hold member after
/// member, on the ensemble's GPU if it has one.
class Unknowns {
 public:
  /// `starts` counts the entries of the segments' initial states.
  explicit Unknowns(const Objective& objective, std::size_t starts = 0);

  const std::vector<Tie>& own() const { return own_; }
  /// The block of each parameter that is not frozen.
  const std::map<std::string, std::size_t>& fitted() const { return fitted_; }
  bool is_shared(std::size_t block) const;
  std::size_t starts_block() const { return starts_block_; }

  Parameters zeros() const;
  /// The vector of these shared parameters, in the model's layout, and of the values in the batch.
  Parameters start(const Parameters& shared) const;
  /// Zero for blocks that no tie names.
  Parameters gradient(const Gradient& evaluation, const std::vector<Tie>& ties) const;

  /// The model's blocks.
  Parameters shared(const Parameters& values) const;
  /// The same for a model that has declared more parameters since. Those are zero.
  Parameters shared(const Parameters& values, const std::shared_ptr<const Layout>& longer) const;
  /// The objective's batch with the members' own values.
  Batch batch(const Parameters& values) const;

 private:
  const Objective& objective_;
  std::size_t members_, starts_block_;
  std::vector<Tie> own_;
  std::map<std::string, std::size_t> fitted_;
  std::shared_ptr<const Layout> declared_, layout_;
};

}  // namespace costate::detail
