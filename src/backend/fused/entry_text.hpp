// The text by which a kernel gets one entry of a node. Each node has a function of the entry's index, which
// counts through all lanes if the node differs between them.
#pragma once

#include "src/backend/fused/places.hpp"

namespace costate::detail::fused {

inline const char* type_name(Precision precision) { return precision == Precision::f32 ? "float" : "double"; }

/// A pointer to the start of an array.
std::string pointer_text(const Location& at, std::string_view type);

class EntryText {
 public:
  EntryText(const Plan& plan, const Places& places) : plan_(plan), graph_(plan.graph), places_(places) {}

  /// The functions of all nodes.
  std::string functions() const;

  /// An entry of any node, given that of its core.
  std::string wrapped(Id id, const std::string& core) const;
  std::string entry(Id id, const std::string& index) const;
  /// The same where the index counts through all lanes, whether the node has lanes or not.
  std::string entry_in_lanes(Id id, const std::string& index) const;
  /// An entry of a member that reads no other member's registers.
  static std::string computed(Id id, const std::string& index);
  /// An operation that goes entry by entry, on such entries.
  std::string applied(const Node& node, const std::vector<std::string>& operands) const;

  /// An entry of an array with the node's shape, which can be assigned to.
  std::string element(const Location& at, const Node& node, bool per_lane, const std::string& index) const;
  /// The same of a transformed node.
  std::string transformed(Id id, const std::string& index) const;
  /// Statements that give the `first` and the `end` of row `row` of a map.
  std::string row_bounds(Id map, std::string_view row) const;
  /// The term number `at` of a map, whose operand's lane begins at `base`.
  std::string term(Id map, std::string_view base, std::string_view at) const;

 private:
  std::string formula(Id id) const;
  std::string stored(const Location& at, const Node& node) const;
  std::string map_formula(Id id) const;
  /// The entry of a lane that `i` stands for, and where that lane of an operand begins.
  std::string own_entry(const Node& node) const;
  std::string base(const Node& node, Id operand) const;

  const Plan& plan_;
  const Graph& graph_;
  const Places& places_;
};

}  // namespace costate::detail::fused
