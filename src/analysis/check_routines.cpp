#include "src/analysis/check_routines.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/base/random.hpp"

namespace costate::detail {
namespace {

using Values = std::vector<double>;

constexpr int most_groups = 32;

/// The derivative of w' f at one point, for random weights w, by each input or by runs of inputs.
class Probe {
 public:
  Probe(const Routine& routine, const Values& x) : routine_(routine), user_(routine.user), x_(x) {
    Random random(1);
    for (int i = 0; i < user_.outputs; ++i) weights_.push_back(random.near_one());
    for (int i = 0; i < user_.inputs; ++i)
      direction_.push_back(random.near_one() *
                           (user_.scale.empty() && x[i] != 0 ? x[i] : routine.size_of(i, x[i])));
    width_ = (user_.inputs - 1) / most_groups + 1;
    unit_ = 1e-3 * std::abs(weighted(x));
    for (int first = 0; first < user_.inputs; first += width_) {
      const double fine = difference(first, 1e-5), coarse = difference(first, 1e-4);
      slopes_.push_back({first, fine, std::abs(fine - coarse)});
      unit_ = std::max(unit_, std::abs(fine));
    }
  }

  Values by_vjp() const {
    Values x_bar(x_.size());
    return user_.vjp(x_, weights_, x_bar) ? x_bar : Values{};
  }

  Values by_jacobian() const {
    const std::size_t n = x_.size();
    Values entries(user_.pattern.empty() ? n * weights_.size() : user_.pattern.size()), x_bar(n);
    if (!user_.jacobian(x_, entries)) return {};
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const bool dense = user_.pattern.empty();
      x_bar[dense ? i % n : user_.pattern[i].input] +=
          weights_[dense ? i / n : user_.pattern[i].output] * entries[i];
    }
    return x_bar;
  }

  /// Where `claimed` is farther off than the differences can be, or nothing.
  std::string mismatch(const Values& claimed) const {
    std::vector<std::string> found;
    for (const auto [first, slope, doubt] : claimed.empty() ? std::vector<Slope>{} : slopes_) {
      const int last = std::min(first + width_, user_.inputs);
      const double own = std::inner_product(&claimed[first], claimed.data() + last, &direction_[first], 0.0);
      if (!(std::abs(own - slope) > 1e-4 * unit_ + 10 * doubt)) continue;
      found.push_back(last - first > 1
                          ? fmt::format("by inputs {} to {}", first, last - 1)
                          : fmt::format("by input {}, at {:.6g}, it gives {:.6g} instead of {:.6g}", first,
                                        x_[first], own / direction_[first], slope / direction_[first]));
    }
    found.resize(std::min<std::size_t>(found.size(), 3));
    return fmt::format("{}", fmt::join(found, "; "));
  }

 private:
  struct Slope {
    int first;
    double value, doubt;
  };

  double weighted(const Values& x) const {
    Values y(weights_.size());
    return routine_.value(x, y) ? std::inner_product(y.begin(), y.end(), weights_.begin(), 0.0) : NAN;
  }

  double difference(int first, double step) const {
    Values ahead = x_, behind = x_;
    for (int i = first; i < std::min(first + width_, user_.inputs); ++i) {
      ahead[i] += step * direction_[i];
      behind[i] -= step * direction_[i];
    }
    return (weighted(ahead) - weighted(behind)) / (2 * step);
  }

  const Routine& routine_;
  const External& user_;
  const Values& x_;
  Values weights_, direction_;
  std::vector<Slope> slopes_;
  int width_ = 1;
  double unit_ = 0;
};

}  // namespace

std::vector<std::string> wrong_derivatives(const std::vector<RoutineSamples::Calls>& routines) {
  std::vector<std::string> sentences;
  for (const RoutineSamples::Calls& calls : routines) {
    const External& user = calls.routine->user;
    for (const bool is_vjp : {true, false}) {
      if (is_vjp ? !user.vjp : !user.jacobian) continue;
      const std::string start = fmt::format("the {} of external call '{}' disagrees with its values",
                                            is_vjp ? "vjp" : "jacobian", user.name);
      // A routine that the model calls in several places is named once. Late inputs are the less special.
      for (auto x = calls.inputs.rbegin(); x != calls.inputs.rend(); ++x) {
        if (std::ranges::any_of(sentences, [&](const std::string& text) { return text.starts_with(start); }))
          break;
        const Probe probe(*calls.routine, *x);
        const std::string found = probe.mismatch(is_vjp ? probe.by_vjp() : probe.by_jacobian());
        if (!found.empty()) sentences.push_back(fmt::format("{}: {} (inputs count from 0)", start, found));
      }
    }
  }
  return sentences;
}

}  // namespace costate::detail
