#include "src/train/distributed/share.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "src/train/distributed/rank_sync.hpp"
#include "src/train/objective/excerpt.hpp"

namespace costate::detail {
namespace {

constexpr std::size_t loss_at = 0, faults_at = 1, counts_at = 2;

auto counts_of(Spread& spread) {
  auto& [failed, dropped, stiff, stopped, solve, derivative] = spread.totals;
  return std::to_array({&spread.outputs_beyond_stop, &failed, &dropped, &stiff, &stopped, &solve.steps,
                        &solve.rejected_steps, &solve.rhs_evals, &solve.factorisations, &solve.events,
                        &derivative.steps, &derivative.rejected_steps, &derivative.rhs_evals,
                        &derivative.factorisations, &derivative.events});
}

struct Failure {
  std::size_t member;
  Outcome outcome;
};

}  // namespace

Share::Share(const Ranks& ranks, std::size_t members) {
  const std::size_t rank = ranks.rank, least = members / ranks.size, larger = members % ranks.size;
  first = rank * least + std::min(rank, larger);
  count = least + (rank < larger ? 1 : 0);
}

Batch Share::of(const Model& model, const Batch& whole) const {
  const std::shared_ptr<const BatchData> members = BatchData::on_host(BatchData::of(whole));
  std::vector<Passage> passages;
  for (std::size_t member = first; member < first + count; ++member)
    passages.push_back(detail::whole(*members, member));
  return excerpt(model, *members, passages, members->closes);
}

Contribution::Contribution(const Ranks& ranks, ResultData& whole, const Parameters& parameters)
    : ranks_(ranks), whole_(whole), parameters_(parameters), share_(ranks, whole.batch->count) {
  whole.spread.emplace().first_own = share_.first;
  std::size_t rows = whole.has_gradient && whole.by_initial ? 2 : 0;  // For the ends of the span.
  for (const Symbols::Entry& entry : whole.symbols->entries) {
    const bool has_derivative = entry.kind == Symbols::Kind::own_parameter ||
                                (entry.kind == Symbols::Kind::state && whole.by_initial);
    if (!whole.has_gradient || !has_derivative) continue;
    by_member_.push_back(&entry);
    rows += entry.symbol.size();
  }
  gradient_at_ = counts_at + counts_of(*whole.spread).size();
  rows_at_ = gradient_at_ + (whole.has_gradient ? parameters.size() : 0);
  sums_.resize(rows_at_ + rows * whole.batch->count);
}

void Contribution::add_members(const Evaluation& own) {
  Spread& spread = *whole_.spread;
  spread.own = Results::record(own);
  spread.totals = spread.own->totals();
  spread.outputs_beyond_stop = own.outputs_beyond_stop();
  whole_.choices = own.choices();
  std::size_t at = counts_at;
  for (const std::size_t* count : counts_of(spread)) sums_[at++] = static_cast<double>(*count);

  for (std::size_t member = 0; spread.totals.failed > 0 && first_failure_.empty(); ++member) {
    const Failure failure{share_.first + member, own.outcome(member)};
    if (failure.outcome.ok()) continue;
    first_failure_.resize(sizeof failure);
    std::memcpy(first_failure_.data(), &failure, sizeof failure);
  }
  // A share that has failed as a whole adds nothing. With Options::skip_failed the others' terms still count.
  if (spread.totals.failed < share_.count) add_terms(*spread.own);
  if (sums_.size() > rows_at_) add_own_derivatives(own);
}

void Contribution::add_penalty(const ResultData& penalty) { add_terms(penalty); }

void Contribution::add_terms(const ResultData& record) {
  if (!record.fault.empty()) {
    fault_ = record.fault;
    sums_[faults_at] = 1;
    return;
  }
  sums_[loss_at] += record.loss;
  std::size_t at = gradient_at_;
  if (record.gradient.size() == 0) return;
  for (const double entry : record.gradient.values()) sums_[at++] += entry;
}

void Contribution::add_own_derivatives(const Evaluation& own) {
  const std::size_t members = whole_.batch->count;
  std::size_t at = rows_at_ + share_.first;
  const auto add_row = [&](const auto& entry_of) {
    for (std::size_t member = 0; member < share_.count; ++member) sums_[at + member] = entry_of(member);
    at += members;
  };
  for (const Symbols::Entry* entry : by_member_) {
    const std::size_t size = entry->symbol.size();
    const std::vector<double> values =
        own.ok() ? own.buffer(entry->symbol).values() : std::vector<double>(size * share_.count, NAN);
    for (std::size_t i = 0; i < size; ++i)
      add_row([&](std::size_t member) { return values[i * share_.count + member]; });
  }
  if (!whole_.by_initial) return;
  const bool is_ok = own.ok();
  add_row([&](std::size_t member) { return is_ok && own.outcome(member).ok() ? own.by_start(member) : NAN; });
  add_row([&](std::size_t member) { return is_ok && own.outcome(member).ok() ? own.by_end(member) : NAN; });
}

void Contribution::take_own_derivatives() {
  const std::size_t members = whole_.batch->count;
  const double* row = sums_.data() + rows_at_;
  for (const Symbols::Entry* entry : by_member_) {
    const std::size_t first = entry->row * members, size = entry->symbol.size() * members;
    whole_.by_given.resize(std::max(whole_.by_given.size(), first + size));
    std::copy_n(row, size, whole_.by_given.data() + first);
    row += size;
  }
  for (std::size_t member = 0; whole_.by_initial && member < members; ++member)
    whole_.by_span.push_back({row[member], row[members + member]});
}

void Contribution::join() {
  constexpr std::string_view call = "the sum over the ranks";
  add_up(ranks_, call, sums_);
  Spread& spread = *whole_.spread;
  std::size_t at = counts_at;
  for (std::size_t* count : counts_of(spread)) *count = static_cast<std::size_t>(sums_[at++]);
  if (sums_[faults_at] > 0) whole_.fault = first_text(ranks_, call, fault_);
  if (spread.totals.failed > 0) {
    Failure failure{};
    std::memcpy(static_cast<void*>(&failure), first_text(ranks_, call, first_failure_).data(),
                sizeof failure);
    spread.first_failed = failure.member;
    spread.first_failure = failure.outcome;
  }
  whole_.loss = sums_[loss_at];
  if (!whole_.has_gradient) return;
  take_own_derivatives();
  Parameters gradient = Vectors::zeros_like(parameters_);
  gradient.set(std::span<const double>(sums_).subspan(gradient_at_, gradient.size()));
  whole_.set_gradient(std::move(gradient));
}

}  // namespace costate::detail
