// Lets code that reads and writes whole vectors of lanes serve a call with fewer lanes than a vector has. The
// rows that it uses are copied into matrices that are one vector wide, and its results are copied back.
#pragma once

#include <set>
#include "src/base/isa.hpp"
#include "src/compile/schedule.hpp"

namespace costate::detail {

class Padding {
 public:
  /// A group of a signature, and a row of the caller's matrix for it.
  using Row = std::pair<int, int>;

  Padding(const std::set<Row>& read, const std::set<Row>& written, int width);

  /// The same call with `width` lanes. The caller's are the last, and the others repeat its first.
  Call widen(const Call& call);
  /// Copies the outputs of that to the caller.
  void narrow(const Call& call) const;

 private:
  struct Matrices {
    Matrices(const std::set<Row>& used, int width);

    std::vector<Row> rows;
    std::vector<AlignedDoubles> groups;
    std::vector<double*> starts;
  };

  int width_;
  Matrices inputs_, outputs_;
};

}  // namespace costate::detail
