#include "src/compile/saved_activations.hpp"

#include <bit>
#include <costate/error.hpp>

namespace costate::detail {

int padded_lanes(int lanes) {
  const auto count = static_cast<std::size_t>(lanes);
  return lanes <= 4 ? lanes
                    : static_cast<int>(round_up(count, std::max<std::size_t>(8, std::bit_floor(count) / 4)));
}

ActivationLayout::ActivationLayout(const Graph& graph, std::span<const Id> forward,
                                   std::span<const Id> reverse) {
  std::vector<bool> costly(graph.size());
  std::vector<Id> candidates;
  for (const Id id : graph.reachable(forward)) {
    const Node& node = graph[id];
    costly[id] =
        node.per_lane && (is_product(node.op) || node.op == Op::external || is_implicit(node.op) ||
                          std::ranges::any_of(node.operands, [&](Id from) -> bool { return costly[from]; }));
    if (costly[id]) candidates.push_back(id);
  }
  for (const Id id : graph.reachable(reverse, candidates)) {
    if (!costly[id]) continue;
    const Type type = graph[id].type;
    record_.resize(std::max<std::size_t>(record_.size(), type.place + 1));
    nodes_.push_back(id);
    offsets_[id] = record_[type.place];
    record_[type.place] += round_up(type.shape.size() * bytes_of(type.precision), 8);
  }
}

ActivationStore::ActivationStore(const ActivationLayout& layout, std::size_t budget)
    : record_(layout.record()), budget_(budget / 16 * 16) {
  for (Place place = 0; place < std::ssize(record_); ++place) arenas_.emplace_back(device_of(place));
}

// A call's entry in `addresses_` is the address at each place, then the marks to rewind to.
SavedActivations ActivationStore::take(int lanes) {
  const std::size_t places = record_.size();
  if (places == 0) return nullptr;
  auto* addresses = addresses_.take<std::byte*>(places * (1 + sizeof(Arena::Mark) / sizeof(std::byte*)));
  auto* marks = reinterpret_cast<Arena::Mark*>(addresses + places);
  for (std::size_t place = 0; place < places; ++place) marks[place] = arenas_[place].mark();
  for (std::size_t place = 0; place < places; ++place) {
    addresses[place] = nullptr;
    if (record_[place] == 0) continue;
    try {
      addresses[place] = arenas_[place].take<std::byte>(
          record_[place] * (place == host ? lanes : padded_lanes(lanes)), budget_);
    } catch (const OutOfMemory&) {  // Recomputing needs no memory. Leave the rest to those who must have it.
      budget_ = 0;
    }
    if (addresses[place] == nullptr) {
      give_back(addresses);
      return nullptr;
    }
  }
  return addresses;
}

void ActivationStore::give_back(SavedActivations first) {
  if (first == nullptr) return;
  const auto* marks = reinterpret_cast<const Arena::Mark*>(first + record_.size());
  for (std::size_t place = 0; place < record_.size(); ++place) arenas_[place].rewind(marks[place]);
}

void ActivationStore::clear() {
  addresses_.clear();
  for (Arena& arena : arenas_) arena.clear();
}

}  // namespace costate::detail
