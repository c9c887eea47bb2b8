// Part of a graph, prepared to run on many lanes at once, across the host and GPUs.
//
// This is all that the solvers know of the back ends. The schedule splits the graph into segments of one
// device each. GPU segments become kernels, and the host's are interpreted; if the program is hot and the
// workspace compiles, their small steps become machine code first. That is done when the program first runs,
// and after its first call with a given number of lanes it allocates nothing.
#pragma once

#include <array>

#include "src/backend/tangent_layout.hpp"
#include "src/backend/workspace.hpp"

namespace costate::detail {

class Program {
 public:
  /// The graph and the workspace must outlive the program.
  Program(const Graph& graph, Signature signature, Workspace& workspace);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  const Signature& signature() const { return signature_; }

  /// Takes a matrix for each group of the signature. `kept` is for programs that keep or restore.
  /// `meanwhile` is called once: while a GPU works, or at the end if there is none.
  void run(int lanes, std::initializer_list<const double*> inputs, std::initializer_list<double*> outputs,
           SavedActivations kept = nullptr, const std::function<void()>& meanwhile = {}) {
    run({lanes, inputs.begin(), outputs.begin(), kept}, meanwhile ? &meanwhile : nullptr);
  }

  void run(const Call& call, const std::function<void()>* meanwhile = nullptr);

  /// Drops the contributions to the gradient that an abandoned pass left behind.
  void discard_gradient();
  /// Queues what is left to add to the workspace's gradient, which is complete after Workspace::wait.
  void finish_gradient();

 private:
  struct Parts;

  Parts& parts_for(int lanes);
  std::unique_ptr<Parts> make_parts(bool side_by_side) const;

  const Graph& graph_;
  Signature signature_;
  Workspace& workspace_;
  std::array<std::unique_ptr<Parts>, 2> parts_;  // Compiled code differs for one lane and for several.
};

}  // namespace costate::detail
