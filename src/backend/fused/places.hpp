// Gives each array of a plan its place in memory.
#pragma once

#include "src/backend/fused/plan.hpp"

namespace costate::detail::fused {

struct Places {
  /// Of a sparse map with no pattern. If all rows have one `length`, it needs no starts.
  struct Table {
    Location starts{}, indices{}, weights{};
    int length = 0;
  };

  Places(const Plan& plan, const Function& function);

  std::map<Id, Location> homes;         ///< Of what is given or stored.
  std::map<Id, Location> contractions;  ///< Of their results.
  std::map<Id, Location> packed;        ///< Of a layer's weights, by its product.
  std::map<Id, Table> tables;
  std::vector<Location> partials;

  std::vector<Binding> kept;  ///< For Function::later.
  /// The start of the shared array, which is otherwise zeros.
  std::vector<std::byte> constants;
  std::size_t shared_bytes = 0, partial_bytes = 0;
  std::size_t scratch_bytes = 0, kept_bytes = 0;  ///< For each lane.

 private:
  template <class T>
  Location constant(const std::vector<T>& numbers);
  Location constant(const std::vector<double>& numbers, Precision precision);
  Location share(std::size_t bytes);
  void place_constants(const Plan& plan);
  void keep(const Plan& plan, const std::vector<Id>& later);
  void place_the_rest(const Plan& plan);
};

}  // namespace costate::detail::fused
