// What an engine can be asked for. Every public call is one of these jobs, and both back ends can do each.
#pragma once

#include <costate/parameters.hpp>

#include "src/model/batch_data.hpp"

namespace costate::detail {

enum class Job {
  solve,
  jacobian,  ///< The states with ResultData::tangents.
  loss,
  gradient,  ///< The loss with its gradient.
  pullback,  ///< The gradient of the sum of the states times cotangents.
};

inline bool has_gradient(Job job) { return job == Job::gradient || job == Job::pullback; }
inline bool has_loss(Job job) { return job == Job::loss || job == Job::gradient; }

struct Request {
  Job job;
  std::string_view where;  ///< The public call, for messages.
  const Parameters& parameters;
  std::shared_ptr<const BatchData> batch;
  /// For a pullback: one for each state at each observation, on any device.
  std::shared_ptr<const Buffer> cotangents{};
};

}  // namespace costate::detail
