// The exceptions that costate throws. A solve that fails numerically throws none: its result has a status.
#pragma once

#include <stdexcept>

namespace costate {

/// Misuse, or a fault of a device. The message names the cause and the values involved, and the
/// objects that took part stay usable. Numerical failure is not an exception: see Outcome.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device, or the host, has no room for an allocation.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace costate
