#include "src/linear/supernodes.hpp"

#include <algorithm>
#include <array>

namespace costate::detail {
namespace {

/// A subtree of up to this many pivots is one supernode, since tiny blocks cost more than their zeros.
constexpr int small_subtree = 6;

/// For each row, the others that it shares an entry with. All are numbered by their place in `order`.
std::vector<std::vector<int>> neighbours_of(const Pattern& pattern, std::span<const int> order) {
  std::vector<int> place(order.size());
  for (int i = 0; i < pattern.rows; ++i) place[order[i]] = i;
  std::vector<std::vector<int>> neighbours(order.size());
  for (int column = 0; column < pattern.rows; ++column) {
    for (const int row : pattern.column(column)) {
      if (row == column) continue;
      neighbours[place[row]].push_back(place[column]);
      neighbours[place[column]].push_back(place[row]);
    }
  }
  return neighbours;
}

/// The parent of a pivot is the first later one that its elimination changes.
struct EliminationTree {
  explicit EliminationTree(const std::vector<std::vector<int>>& neighbours)
      : parent(neighbours.size(), -1), below(neighbours.size()), descendants(neighbours.size()) {
    std::vector<int> visitor(neighbours.size(), -1);
    for (int row = 0; row < std::ssize(neighbours); ++row) {
      for (int column : neighbours[row]) {
        for (; column < row && visitor[column] != row; column = parent[column]) {
          visitor[column] = row;
          ++below[column];
          if (parent[column] < 0) parent[column] = row;
        }
      }
    }
    for (std::size_t i = 0; i < parent.size(); ++i) {
      if (parent[i] >= 0) descendants[parent[i]] += descendants[i] + 1;
    }
  }

  /// The same elimination, with each subtree in one piece.
  std::vector<int> in_postorder(std::span<const int> order) const {
    const int count = static_cast<int>(order.size());
    std::vector<int> result(count), end_of_room(count);
    for (int i = count - 1, end_of_roots = count; i >= 0; --i) {
      int& end = parent[i] < 0 ? end_of_roots : end_of_room[parent[i]];
      end_of_room[i] = end - 1;
      result[end - 1] = order[i];
      end -= descendants[i] + 1;
    }
    return result;
  }

  std::vector<int> parent;
  std::vector<int> below;  ///< The entries of each column of L.
  std::vector<int> descendants;
};

/// Where each supernode ends. All pivots of one descend from its last, so they reach only rows that it
/// reaches.
std::vector<int> supernode_ends(const EliminationTree& tree) {
  const int count = static_cast<int>(tree.parent.size());
  std::vector<int> ends;
  double needed = 0;  // The entries of L in the open supernode.
  for (int first = 0, last = 0; last < count; ++last) {
    needed += tree.below[last];
    const int parent = tree.parent[last], width = last + 2 - first;
    if (parent >= 0 && tree.descendants[parent] < small_subtree) continue;
    if (parent == last + 1 && width <= Supernodes::widest) {
      const double stored = width * (tree.below[parent] + (width - 1) / 2.0);
      if (stored <= 1.15 * (needed + tree.below[parent]) + 16) continue;
    }
    ends.push_back(first = last + 1);
    needed = 0;
  }
  return ends;
}

/// An update is read when its parent is factorised, and until then only deeper ones come and go. So updates
/// lie in two stacks, for even and for odd depths, and a node reads the one and writes the other.
std::size_t place_updates(std::vector<Supernodes::Node>& nodes) {
  std::vector<int> stack(nodes.size());
  for (std::size_t i = nodes.size(); i-- > 0;) {
    for (const int child : nodes[i].children) stack[child] = 1 - stack[i];
  }
  std::array<std::size_t, 2> top{}, peak{};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    Supernodes::Node& node = nodes[i];
    const int own = stack[i];
    node.update = top[own];
    top[own] += static_cast<std::size_t>(node.rest) * node.padded_rest();
    peak[own] = std::max(peak[own], top[own]);
    if (!node.children.empty()) top[1 - own] = nodes[node.children[0]].update;
  }
  for (std::size_t i = 0; i < nodes.size(); ++i) nodes[i].update += stack[i] * peak[0];
  return peak[0] + peak[1];
}

/// The members of each front, by their place in the order of elimination.
void find_fronts(const std::vector<std::vector<int>>& neighbours, const std::vector<int>& ends,
                 const std::vector<int>& owner, Supernodes& out) {
  std::vector<int>& rows = out.rows;
  std::vector<int> front;
  out.nodes.resize(ends.size());
  for (int index = 0, first = 0; index < std::ssize(ends); first = ends[index++]) {
    Supernodes::Node& node = out.nodes[index];
    front.clear();
    for (int pivot = first; pivot < ends[index]; ++pivot) {
      front.push_back(pivot);
      std::ranges::copy_if(neighbours[pivot], std::back_inserter(front),
                           [&](int row) { return row > pivot; });
    }
    for (const int child : node.children) {
      const Supernodes::Node& earlier = out.nodes[child];
      std::copy_n(rows.data() + earlier.first_row + earlier.pivots, earlier.rest, std::back_inserter(front));
    }
    std::ranges::sort(front);
    front.erase(std::unique(front.begin(), front.end()), front.end());

    node.pivots = ends[index] - first;
    node.rest = static_cast<int>(front.size()) - node.pivots;
    node.first_row = rows.size();
    rows.insert(rows.end(), front.begin(), front.end());
    if (node.rest > 0) out.nodes[owner[front[node.pivots]]].children.push_back(index);
  }
}

}  // namespace

Supernodes::Supernodes(const Pattern& pattern, std::span<const int> order) {
  const std::vector<int> postorder = EliminationTree(neighbours_of(pattern, order)).in_postorder(order);
  const std::vector<std::vector<int>> neighbours = neighbours_of(pattern, postorder);
  const std::vector<int> ends = supernode_ends(EliminationTree(neighbours));
  std::vector<int> owner, position(postorder.size());
  for (std::size_t i = 0; i < ends.size(); ++i) owner.resize(ends[i], static_cast<int>(i));
  for (int i = 0; i < pattern.rows; ++i) position[postorder[i]] = i;
  find_fronts(neighbours, ends, owner, *this);
  update_values = place_updates(nodes);

  const auto place_in = [&](const Node& node, int row) {
    const int* front = rows.data() + node.first_row;
    return static_cast<int>(std::lower_bound(front, front + node.size(), row) - front);
  };
  in_parent.resize(rows.size());
  for (Node& node : nodes) {
    node.first_value = values;
    values += static_cast<std::size_t>(node.pivots) * (node.line() + node.padded_rest());
    flops += 2.0 * node.pivots * node.size() * node.size();
    for (const int child : node.children) {
      const std::size_t first = nodes[child].first_row;
      for (int i = nodes[child].pivots; i < nodes[child].size(); ++i)
        in_parent[first + i] = place_in(node, rows[first + i]);
    }
  }
  for (int column = 0; column < pattern.rows; ++column) {
    for (const int row : pattern.column(column)) {
      const Node& node = nodes[owner[std::min(position[row], position[column])]];
      const int i = place_in(node, position[row]), j = place_in(node, position[column]), k = node.pivots;
      places.push_back(node.first_value + (i >= k  ? k * node.line() + j * node.padded_rest() + i - k
                                           : j < k ? i * node.line() + j
                                                   : i * node.line() + node.padded_pivots() + j - k));
    }
  }
  for (int& row : rows) row = postorder[row];
}

}  // namespace costate::detail
