#pragma once

#include <initializer_list>

#include "src/backend/workspace.hpp"
#include "src/compile/schedule.hpp"

namespace costate::detail {

/// Part of a graph, prepared to run on many lanes at once, across the host and GPUs. After its first call
/// with a given number of lanes it allocates nothing.
class Program {
 public:
  /// The graph and the workspace must outlive the program. It is compiled when it first runs.
  Program(const Graph& graph, Signature signature, Workspace& workspace);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// Takes a matrix for each group of the signature. `kept` is for programs that keep or restore.
  /// `meanwhile` is called once: while a GPU works, or at the end if there is none.
  void run(int lanes, std::initializer_list<const double*> inputs, std::initializer_list<double*> outputs,
           SavedActivations kept = nullptr, const std::function<void()>& meanwhile = {});

  /// Drops the contributions to the gradient that an abandoned pass left behind.
  void discard_gradient();
  /// Queues what is left to add to the workspace's gradient, which is complete after Workspace::wait.
  void finish_gradient();

 private:
  struct Parts;
  const Graph& graph_;
  Signature signature_;
  Workspace& workspace_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace costate::detail
