#include "tests/support/random_model.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "src/base/random.hpp"

namespace costate::test {

// C++ leaves the order of operands open, so no expression here makes two draws, except within braces.
class RandomModel::Generator {
 public:
  Generator(RandomModel& out, std::uint64_t seed, Device device, Variety variety)
      : out_(out),
        model_(out.model),
        device_(device),
        random_(seed, "model"),
        kinds_(seed, "kinds"),
        crowded_(variety.crowded),
        implicit_(variety.implicit) {}

  void build() {
    draw_span();
    draw_parameters();
    draw_network();
    draw_states();
    for (int i = pick(4) - 1; i > 0; --i) draw_input();
    for (int i = pick(4) - 1; i > 0; --i) draw_switch();
    if (trait("kink in a rate", 8)) signals_.push_back(kink(gap()));
    if (trait("narrow pulse", 6)) signals_.push_back(pulse());
    if (trait("root in a rate", 10)) signals_.push_back(root());
    if (trait("steep logistic", 12)) signals_.push_back(logistic());
    if (trait("external call", 16)) signals_.push_back(call_routine());
    if (network_) signals_.push_back(call_network(signals_));
    // A gradient through an external call in a constraint would need the routine's second derivative.
    // In a narrow pulse, the rounding of the time would exceed the tolerance of an algebraic state's
    // tangents.
    const bool allows_constraints = !out_.has("external call") && !out_.has("narrow pulse");
    if (allows_constraints && kind("constraint", 6)) draw_constraints();
    if (trait("stiff state", 150)) draw_stiff_state();
    draw_rates();
    if (sign_ > 0 && !phase_ && ball_.empty() && kind("steady state", 3)) draw_steady_state();
    draw_timed_events();
    draw_crossings();
    draw_loss();
    draw_point();
  }

 private:
  using Exprs = std::vector<Expr>;
  using Numbers = std::vector<double>;

  // Draws.

  int pick(std::size_t count) { return static_cast<int>(random_.next() % count); }
  bool one_in(int count) { return pick(count) == 0; }
  double between(double low, double high) { return low + (high - low) * random_.uniform(); }
  template <class Items>
  typename Items::value_type any(const Items& items) {
    return items[pick(items.size())];
  }
  Numbers numbers(std::size_t count, double low, double high) {
    Numbers result(count);
    for (double& number : result) number = between(low, high);
    return result;
  }
  std::vector<int> indices(int count, int limit) {
    std::vector<int> result(count);
    for (int& index : result) index = pick(limit);
    return result;
  }
  /// True for one model in `count`, which is then known by the word.
  bool trait(const char* word, int count = 1) {
    if (!one_in(count)) return false;
    out_.traits.insert(word);
    return true;
  }
  /// The same for a trait of Variety::implicit. It has its own stream of draws.
  bool kind(const char* word, int count) { return implicit_ && kinds_.next() % count == 0 && trait(word); }
  std::string fresh(const char* stem) { return stem + std::to_string(names_++); }
  Memory memory() { return any(std::array{Memory::plain, Memory::pinned, Memory::mapped, Memory::unified}); }
  void set(const Expr& symbol, const Numbers& values) {
    out_.settings_.emplace_back([=](Batch& batch) { batch.set(symbol, values); });
  }

  // Expressions.

  /// In [0.6, 1.4], and never assigned to.
  Expr steady() { return one_in(4) ? between(0.6, 1.4) : any(steady_); }
  /// In [0.6, 1.4].
  Expr coefficient() { return assigned_ && one_in(3) ? *assigned_ : steady(); }

  /// Smooth, and within [-1, 1].
  Expr squash(const Expr& x) {
    switch (pick(14)) {
      case 0: return tanh(x);
      case 1: return sin(x);
      case 2: return cos(x);
      case 3: return erf(0.7 * x);
      case 4: return 0.6 * atan(x);
      case 5: return exp(-square(x) / 2);
      case 6: return 2 * sigmoid(x) - 1;
      case 7: return x / sqrt(1 + square(x));
      case 8: return 1 / cosh(x);
      case 9: return log1p(0.5 * sin(x));
      case 10: return tan(0.7 * tanh(x));
      case 11: return 0.8 * sinh(cos(x));
      case 12: return log(0.5 + softplus(sin(x)));
      default: return pow(2 + tanh(x), 1.1 + 0.2 * cos(x)) / 2 - 1.1;
    }
  }

  Expr kink(const Expr& x) {
    switch (pick(5)) {
      case 0: return abs(x);
      case 1: return relu(x);
      case 2: return min(x, 0.3 * x);
      case 3: return max(-x, 0.5 * x);
      default: return piecewise(x > 0, sin(x), 0.2 * x);
    }
  }

  /// The same as `squash`, but in a placed model it may run on the device.
  Expr squash_somewhere(const Expr& x) {
    if (!placed_ || !one_in(5)) return squash(x);
    return from_device(squash(to_device(x)));
  }
  Expr to_device(const Expr& x) {
    trait("transfer");
    return transfer(x, device_, memory());
  }
  Expr from_device(const Expr& x) { return transfer(x, Device::cpu(), memory()); }

  /// A scalar within [-1, 1] that depends on `first`, and on anything else so far.
  Expr bounded(const Expr& first) {
    const Expr factor = coefficient(), second = any(signals_);
    switch (pick(3)) {
      case 0: return squash_somewhere(factor * first - 0.5 * second);
      case 1: return squash_somewhere(factor * first) * cos(second);
      default: return squash_somewhere(first * tanh(second) + factor);
    }
  }
  Expr bounded() { return bounded(any(signals_)); }
  /// For where nothing is integrated, so that a kink costs no accuracy.
  Expr pointwise() {
    const Expr value = bounded();
    return trait("kink at a point", 4) ? kink(value - between(-0.5, 0.5)) / 1.5 : value;
  }

  /// Grows along the solve at a rate above 0.2, from near 0. Events may move it back.
  Expr progress() {
    switch (pick(phase_ ? 5 : 1)) {
      case 0: return elapsed();
      case 1: return *phase_;
      case 2: return 0.5 * *phase_ + 0.5 * elapsed() * steady();
      case 3: return 2 * exp(0.4 * *phase_) - 2;
      default: return placed_ ? from_device(to_device(*phase_) * 0.9) : *phase_ + 0.1 * sin(*phase_);
    }
  }
  Expr elapsed() const { return sign_ * (model_.time() - origin_); }
  Expr level() {
    const double size = between(0.4, 1);
    return size * steady();
  }
  /// Passes through zero, once or many times, and never slowly.
  Expr gap() {
    const Expr value = progress();
    if (one_in(2)) return value - level();
    const double offset = between(0, 6);
    return sin(3 * value + offset) - 0.4 * steady();
  }
  /// Lets an ordinary state bend a crossing, too slowly to turn it round.
  Expr wobble() { return one_in(2) ? 0.02 * sin(any(ordinary_)[0]) : 0; }

  /// In time or in the phase, and far shorter than the steps around it.
  Expr pulse() {
    const double width = between(0.002, 0.02);
    const Exprs parts{progress(), level()};
    const Expr z = (parts[0] - parts[1]) / width;
    out_.fixed_step = std::min(out_.fixed_step, width / 4);
    switch (pick(3)) {
      case 0: return exp(-square(z));
      case 1: return 1 / (1 + square(z));
      default: return sigmoid(z + 2) * sigmoid(2 - z);
    }
  }

  /// A power of the time since a lag, or a Hill term of a state that washes out.
  Expr root() {
    const Exprs parts{0.7 + 0.6 * steady(), 0.3 * level()};
    const Expr &n = parts[0], since = elapsed() - parts[1];
    if (one_in(2)) return select(since > 0, pow(since, n), 0) / 3;
    const Expr c = state({}, 0.5, 1);
    model_.derivative(c, -sign_ * 25 * steady() * c);
    out_.fixed_step = std::min(out_.fixed_step, 0.002);
    return pow(c, n) / (0.01 + pow(c, n));
  }

  /// Its exponential overflows at the ends of the span.
  Expr logistic() {
    const Exprs parts{progress(), level()};
    const Expr e = exp(1000 * (parts[0] - parts[1]));
    out_.fixed_step = std::min(out_.fixed_step, 3e-4);
    return one_in(2) ? 1 / (1 + e) : e / (1 + e);
  }

  Expr call_network(const Exprs& from) {
    Exprs inputs(network_inputs_);
    for (Expr& input : inputs) input = tanh(any(from));
    inputs[0] = sin(from.back() + inputs[0]);
    const Expr output = (*network_)(concat(inputs));
    return output[0] - 0.5 * output[output.size() - 1];
  }

  /// (x0, x1) -> sin(x0) cos(2 x1), with its derivative in one of the two forms.
  Expr call_routine() {
    External routine{.name = "routine", .inputs = 2, .value = [](External::In x, External::Out y) {
                       y[0] = std::sin(x[0]) * std::cos(2 * x[1]);
                       return true;
                     }};
    const auto vjp = [](External::In x, External::In y_cotangent, External::Out x_cotangent) {
      x_cotangent[0] = y_cotangent[0] * std::cos(x[0]) * std::cos(2 * x[1]);
      x_cotangent[1] = y_cotangent[0] * -2 * std::sin(x[0]) * std::sin(2 * x[1]);
      return true;
    };
    if (one_in(2)) {
      routine.vjp = vjp;
    } else {
      routine.jacobian = [=](External::In x, External::Out dydx) { return vjp(x, std::array{1.0}, dydx); };
    }
    return routine({any(signals_), bounded()});
  }

  /// Of the shape of `u`, with its entries mixed.
  Expr mixed(const Expr& u) {
    const int size = u.size(), rows = u.shape().rows;
    switch (pick(6)) {
      case 0: return reshape(gather(u, indices(size, size)), u.shape());
      case 1: return reshape(scatter_add(u, indices(size, size), size), u.shape()) / 2;
      case 2: return reshape(concat({slice(u, 1, size - 1), any(signals_)}), u.shape());
      case 3: return u - sum(square(sin(u))) / size;
      case 4: {
        std::vector<SparseEntry> entries(size + 1);
        for (SparseEntry& entry : entries) entry = {pick(size), pick(size), between(-1, 1)};
        return reshape(sparse_matmul(size, entries, u), u.shape());
      }
      default:
        const bool away = placed_ && trait("parameter on the device", 2);
        const Expr matrix = model_.parameter(fresh("w"), numbers(rows * rows, -1, 1), {rows, rows},
                                             {.device = away ? device_ : Device::cpu()});
        const Transposed transposed{.a = one_in(2)};
        return away ? from_device(matmul(matrix, to_device(u), transposed)) : matmul(matrix, u, transposed);
    }
  }

  // The parts of a model.

  /// The time at which a share of the longest span has passed.
  double moment(double share) const { return origin_ + sign_ * length_ * share; }
  /// Increasing, apart from each other, and at times outside the span.
  Numbers moments(int count) {
    Numbers result(count);
    for (int i = 0; i < count; ++i) result[i] = moment(1.2 * (i + between(0.2, 0.8)) / count - 0.1);
    std::ranges::sort(result);
    return result;
  }

  void draw_span() {
    placed_ = trait("placed", 7);
    out_.by_initial = trait("by_initial", 2);
    out_.members_ = any(std::array{1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 5});
    if (trait("large batch", crowded_ ? 1 : 100)) out_.members_ = (crowded_ ? 16 : 9) + pick(12);
    const bool several = out_.members_ > 1 && trait("batch");
    sign_ = trait("backward span", 6) ? -1 : 1;
    origin_ = one_in(2) ? 0 : between(-2, 2);
    length_ = between(0.8, 1.6);
    stops_ = trait("stop", 8);
    const bool ragged = several && !stops_ && trait("ragged", 2);
    out_.starts_ = {origin_};
    if (several && trait("own starts", 3)) out_.starts_ = numbers(out_.members_, origin_, moment(0.1));
    for (std::size_t list = 0; list < (ragged ? out_.members_ : 1); ++list) {
      const double end = moment(ragged ? between(0.6, 1) : 1);
      Numbers times = numbers(1 + pick(3), moment(0.15), end - sign_ * 0.02);
      if (one_in(8)) times.push_back(times[0]);
      if (out_.starts_.size() == 1 && one_in(4)) times.push_back(origin_);
      times.insert(times.begin(), end);
      out_.times_.push_back(times);
    }
  }

  Expr parameter() {
    const std::string name = fresh("p");
    Expr symbol = model_.parameter(name, between(0.6, 1.4));
    if (!steady_.empty() && trait("own parameter", out_.members_ > 1 ? 2 : 8)) {
      out_.own_.push_back(
          {symbol, model_.parameters().blocks().back().offset, numbers(out_.members_, 0.6, 1.4)});
    }
    return symbol;
  }

  void draw_parameters() {
    for (int i = pick(3); i >= 0; --i) steady_.push_back(parameter());
    if (trait("constant", 4)) {
      steady_.push_back(model_.constant("c", between(0.6, 1.4)));
      frozen_.insert("c");
      if (one_in(2)) set(steady_.back(), numbers(out_.members_, 0.6, 1.4));
    }
    if (trait("feature", 6)) {
      steady_.push_back(model_.feature("f"));
      set(steady_.back(), numbers(out_.members_, 0.6, 1.4));
    }
    if (one_in(4)) assigned_ = parameter();
  }

  void draw_network() {
    if (!one_in(placed_ ? 1 : 4) || one_in(4)) return;
    trait(placed_ ? "network on the device" : "network on the host");
    const Activation activation = any(std::array{Activation::tanh, Activation::sigmoid, Activation::softplus,
                                                 Activation::swish, Activation::gelu, Activation::gaussian});
    network_inputs_ = 1 + pick(3);
    const int width = 2 + pick(2), outputs = 1 + pick(2);
    Sequence layers = mlp({network_inputs_, width, outputs}, activation, {.seed = random_.next()});
    switch (pick(8)) {
      case 0: layers.layers.insert(layers.layers.begin() + 1, LayerNorm{0.3}); break;
      case 1: layers.layers.emplace_back(Residual{{activation, Dense{outputs, false}}}); break;
      case 2:
        layers.input = {1, network_inputs_ = 3};
        layers.layers = {Conv{2, 2, 1, 1, Border::periodic}, activation, AveragePool{}, Flatten{}, Dense{1}};
        break;
      case 3:
        layers = recurrent(any(std::array{Recurrent::Kind::rnn, Recurrent::Kind::gru, Recurrent::Kind::lstm}),
                           1, 1, layers.options);
        network_inputs_ = layers.input[0];
        break;
      case 4:
        layers.layers.insert(layers.layers.begin() + 2, Dropout{0.3});
        out_.dropout_ = trait("dropout");
        break;
      default: break;
    }
    network_ = model_.network("net", layers, placed_ ? device_ : Device::cpu(), memory());
    if (!trait("frozen network", 5)) return;
    model_.freeze("net");
    frozen_.insert("net");
  }

  /// Starts between `low` and `high`: at numbers, at a function of parameters, or where the batch says.
  Expr state(Shape shape, double low, double high) {
    Expr initial = model_.array(numbers(shape.size(), low, high), shape);
    if (trait("trainable initial state", 3)) {
      const Expr source = shape.size() > 1 ? model_.parameter(fresh("u"), numbers(shape.size(), -1, 1), shape)
                          : network_ && one_in(3) ? call_network(steady_)
                                                  : (assigned_ && one_in(2) ? *assigned_ : any(steady_));
      initial = (low + high) / 2 + (high - low) / 2 * squash_somewhere(source);
    }
    Unknown unknown{model_.state(fresh("y"), initial)};
    if (trait("own initial state", 4)) unknown.values = numbers(out_.members_ * shape.size(), low, high);
    out_.states_.push_back(unknown);
    signals_.push_back(unknown.symbol[pick(shape.size())]);
    return unknown.symbol;
  }

  void draw_states() {
    signals_ = {elapsed()};
    for (int i = pick(3); i > 0; --i) ordinary_.push_back(state({}, -1, 1));
    if (ordinary_.empty() ? !one_in(3) : one_in(4)) {
      trait("array state");
      ordinary_.push_back(state(any(std::array<Shape, 4>{{{2, 1}, {3, 1}, {2, 2}, {1, 3}}}), -1, 1));
    }
    if (ordinary_.empty()) ordinary_.push_back(state({}, -1, 1));
    if (!one_in(3)) phase_ = state({}, -0.2, 0.2);
    if (trait("bouncing ball", 8)) ball_ = {state({}, 0.3, 0.6), state({}, -0.5, 0.5)};
  }

  void draw_input() {
    const auto kind = any(std::array{Interpolation::held, Interpolation::linear, Interpolation::cubic});
    const auto series = [&] {
      const int knots = 2 + pick(3);
      return Series{moments(knots), numbers(knots, -1, 1)};
    };
    const Series declared = series();
    if (trait("trainable input", 3)) {
      const Expr values =
          model_.parameter(fresh("v"), declared.values, {static_cast<int>(declared.values.size()), 1});
      signals_.push_back(model_.input(fresh("in"), declared.times, values * steady(), kind));
      return;
    }
    trait("sampled input");
    const Expr input = signals_.emplace_back(model_.input(fresh("in"), declared, kind));
    if (!trait("own series", 3)) return;
    std::vector<Series> own(out_.members_);
    std::ranges::generate(own, series);
    out_.settings_.emplace_back([=](Batch& batch) { batch.series(input, own); });
  }

  void draw_switch() {
    trait("switch");
    const Exprs sides{bounded(), bounded()};
    const auto bent = [&] {
      const Expr value = progress();
      return value + wobble();
    };
    const Exprs parts{bent(), level(), gap(), between(0.05, 0.3)};
    const Expr &value = parts[0], &threshold = parts[1], &other = parts[2], &offset = parts[3];
    switch (pick(8)) {
      case 6: signals_.push_back(piecewise(value < threshold, sides[0], sides[1])); break;
      case 7:
        trait("switches over an array");
        signals_.push_back(
            sum(select(value < threshold * model_.array({0.55, 0.85, 1.1}, {3, 1}), sides[0], sides[1])) / 3);
        break;
      case 0: signals_.push_back(select(value < threshold, sides[0], sides[1])); break;
      case 1: signals_.push_back(sides[0] * sign(ball_.empty() ? other : ball_[1])); break;
      case 2: signals_.push_back(0.5 * floor(value / (threshold + 0.2) + offset)); break;
      case 3: signals_.push_back(mod(value + offset, threshold + 0.3)); break;
      case 4: signals_.push_back(select(value >= threshold && other < 0, sides[0], 0.5)); break;
      default: signals_.push_back(select(!(other <= 0) || value > threshold, -0.5, sides[1]));
    }
  }

  /// It follows its drive so fast that Method::automatic changes to esdirk.
  void draw_stiff_state() {
    constexpr double rate = 2500;
    const Expr drive = bounded(signals_.back()), z = state({}, -1, 1);
    model_.derivative(z, sign_ * rate * steady() * (drive - z));
    out_.fixed_step = std::min(out_.fixed_step, 0.5 / rate);
  }

  /// An algebraic state, and at times a capacitor between two nodes, whose mass matrix is singular.
  void draw_constraints() {
    const Exprs parts{bounded(signals_.back()), coefficient(), between(-1, 1)};
    const Expr z = model_.algebraic(fresh("z"), parts[2]);
    out_.states_.push_back({z});
    model_.equation(z + parts[1] * z * z * z, parts[0]);
    signals_.push_back(z);
    if (!trait("mass matrix", 2)) return;
    const Exprs nodes{state({}, -1, 1), state({}, -1, 1), steady()};
    const Expr current = nodes[2] * (model_.rate(nodes[0]) - model_.rate(nodes[1]));
    model_.equation(sign_ * current, z - nodes[0]);
    model_.equation(sign_ * current, nodes[1] + 0.3 * sinh(nodes[1]));
    signals_.push_back(nodes[1]);
  }

  /// Without a phase or a ball, the states come to rest while the time stands still.
  void draw_steady_state() {
    // An event at an end of the span would leave the loss with no derivative by that end.
    const bool at_start = !out_.by_initial && out_.starts_.size() == 1;
    model_.at(at_start ? out_.starts_ : moments(1), steady_state(model_, {.rtol = 1e-11}));
  }

  void draw_rates() {
    // The first rate takes the latest signal, which the earlier ones tend to feed.
    Expr drive = bounded(signals_.back());
    if (placed_ && !network_) drive = from_device(sin(to_device(drive)));
    for (const Expr& u : ordinary_) {
      if (u.size() > 1) drive = (drive + squash_somewhere(mixed(u))) / 2;
      model_.derivative(u, sign_ * (1.5 * drive - coefficient() * u));
      drive = bounded();
    }
    if (phase_) model_.derivative(*phase_, sign_ * (1.2 + 0.4 * drive));
    if (ball_.empty()) return;
    model_.derivative(ball_[0], sign_ * ball_[1]);
    model_.derivative(ball_[1], sign_ * (0.5 * bounded() - 3));
  }

  /// Changes nothing that could bring its own event about again.
  std::vector<Assignment> assignments(const Expr& amount) {
    const Expr u = any(ordinary_);
    std::vector<Assignment> result{{u, one_in(2) ? 0.5 * u + amount : cos(u) * amount}};
    if (assigned_ && trait("assigned parameter", 2)) result.push_back({*assigned_, 1 + 0.4 * pointwise()});
    return result;
  }

  void draw_timed_events() {
    if (trait("event at a trainable time", 5)) {
      const Exprs shares{0.3 * steady(), 0.75 * any(steady_)};
      const Expr times = origin_ + sign_ * length_ * (one_in(2) ? concat(shares) : shares[1]);
      model_.at(times, assignments(pointwise()));
    }
    if (!trait("timed event", 3)) return;
    Numbers times = moments(1 + pick(2));
    if (trait("event at an output", 3)) {
      // An event at an end of the span would leave the loss with no derivative by that end.
      const Numbers& outputs = out_.times_[0];
      times[0] = out_.by_initial ? outputs[1] : any(outputs);
      if (sign_ > 0 && one_in(2))
        out_.settings_.emplace_back([first = stops_ ? 0U : 1U](Batch& batch) { batch.before({first}); });
    }
    const bool has_data = one_in(2);
    const Expr amount = has_data ? model_.data("amount") : 1;
    std::vector<Assignment> changes = assignments(amount * pointwise());
    if (phase_ && trait("crossing caused by an event", 3))
      changes.push_back({*phase_, *phase_ + 0.3 * steady()});
    const Event event = model_.at(times, changes);
    std::size_t count = times.size();
    if (trait("own schedule", 3)) {
      std::vector<Numbers> lists(out_.members_);
      count = 0;
      for (Numbers& list : lists) count += (list = moments(1 + pick(2))).size();
      out_.settings_.emplace_back([=](Batch& batch) { batch.schedule(event, lists); });
    }
    if (has_data) set(amount, numbers(count, -1, 1));
  }

  void draw_crossings() {
    if (trait("crossing", 3)) {
      const Expr value = gap();
      const Crossing crossing = any(std::array{rises, rises, crosses, crosses, falls})(value, 0);
      model_.when(crossing, assignments(pointwise()));
    }
    if (phase_ && trait("reset", 3)) {
      const Exprs parts{*phase_ + wobble(), level(), pointwise()};
      std::vector<Assignment> changes = assignments(pointwise());
      changes.push_back({*phase_, *phase_ - 0.7 + 0.15 * parts[2]});
      model_.when(rises(parts[0], parts[1]), changes);
    }
    if (!ball_.empty()) {
      const Exprs parts{0.1 * steady(), coefficient()};
      model_.when(falls(ball_[0], parts[0]), {{ball_[1], 0.6 - 0.4 * parts[1] * ball_[1]}});
    }
    if (stops_) {
      const Exprs parts{progress(), wobble(), level()};
      model_.stop_when(rises(parts[0] + parts[1], 0.3 + parts[2]));
    }
  }

  void draw_loss() {
    Loss& loss = out_.loss;
    if (trait("integral loss", 2)) loss.integral = square(bounded() + 0.5) + 0.2 * sum(square(ordinary_[0]));
    if (trait("final loss", stops_ ? 1 : 3)) loss.final = pointwise() + sum(sin(ordinary_[0])) + elapsed();
    if (trait("penalty", 4))
      loss.penalty = 0.1 * (network_ ? network_->squared_weights() : square(steady_[0]));
    if (out_.has("integral loss") && one_in(3)) return;

    trait("point loss");
    std::size_t observations = 0;
    for (const Numbers& times : out_.times_) observations += times.size() - (stops_ ? 1 : 0);
    if (out_.times_.size() == 1) observations *= out_.members_;
    const Expr predicted = ordinary_[0] + 0.5 * pointwise(), seen = model_.data("seen", predicted.shape());
    Numbers values = numbers(observations * seen.size(), -1, 1);
    if (trait("missing data", 4)) values[pick(values.size())] = NAN;
    set(seen, values);
    loss.observed = one_in(3) ? gaussian_nll(predicted, seen, coefficient()) : squared_error(predicted, seen);
  }

  void draw_point() {
    const Parameters declared = model_.parameters();
    out_.shared_ = declared.values();
    Numbers common(declared.size());
    for (const Block& block : declared.blocks()) {
      for (std::size_t i = block.offset; i < block.offset + block.size; ++i) {
        if (block.is_network) out_.shared_[i] += between(-0.3, 0.3);  // Biases start at zero.
        if (!frozen_.contains(block.name)) common[i] = random_.near_one();
      }
    }
    for (Unknown& state : out_.states_) {
      state.column = common.size();
      common.resize(common.size() + state.symbol.size());
    }
    for (int end = 0; end < 2; ++end) common.push_back(out_.by_initial ? random_.near_one() : 0);
    out_.columns = common.size();

    for (std::size_t member = 0; member < out_.members_; ++member) {
      Numbers own = common;
      for (const Unknown& parameter : out_.own_) own[parameter.column] = random_.near_one();
      for (const Unknown& state : out_.states_) {
        for (int i = 0; out_.by_initial && !state.values.empty() && i < state.symbol.size(); ++i)
          own[state.column + i] = random_.near_one();
      }
      if (out_.starts_.size() > 1) own[own.size() - 2] *= random_.near_one();
      if (out_.times_.size() > 1) own.back() *= random_.near_one();
      out_.direction.insert(out_.direction.end(), own.begin(), own.end());
    }
  }

  RandomModel& out_;
  Model& model_;
  Device device_;
  detail::Random random_, kinds_;
  int names_ = 0, network_inputs_ = 0;
  bool crowded_, implicit_, placed_ = false, stops_ = false;
  double origin_ = 0, sign_ = 1, length_ = 1;
  Exprs steady_, ordinary_, ball_;
  Exprs signals_;  // The scalars that change with time.
  std::optional<Expr> assigned_, phase_;
  std::optional<Network> network_;
  std::set<std::string> frozen_;
};

RandomModel::RandomModel(std::uint64_t seed, Device device, Variety variety) {
  Generator(*this, seed, device, variety).build();
}

Parameters RandomModel::parameters(double distance) const {
  std::vector<double> values = shared_;
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += distance * direction[i];
  return model.parameters().set(values);
}

Batch RandomModel::batch(double distance) const {
  const auto move = [&](std::size_t member, std::size_t column) {
    return distance * direction[member * columns + column];
  };
  std::vector<double> starts = starts_;
  for (std::size_t member = 0; member < starts.size(); ++member) starts[member] += move(member, columns - 2);
  std::vector<std::vector<double>> times = times_;
  for (std::size_t list = 0; list < times.size(); ++list) {
    std::ranges::replace(times[list], starts_[0], starts[0]);
    times[list][0] += move(list, columns - 1);
  }
  const double end = times[0][0];
  if (has("stop")) times[0].erase(times[0].begin());

  Batch batch = times.size() > 1 ? Batch::ragged(times) : Batch(members_, times[0]);
  batch.starts(starts);
  if (has("stop")) batch.until(end);
  for (const std::vector<Unknown>* unknowns : {&states_, &own_}) {
    for (auto [symbol, column, values] : *unknowns) {
      const std::size_t size = symbol.size();
      for (std::size_t i = 0; i < values.size(); ++i) values[i] += move(i / size, column + i % size);
      if (!values.empty()) batch.set(symbol, values);
    }
  }
  for (const auto& setting : settings_) setting(batch);
  return dropout_ ? with_dropout(model, batch, 1) : batch;
}

std::vector<double> RandomModel::entries(const Gradient& gradient) const {
  std::vector<double> result = gradient.by_parameters().values();
  result.resize(direction.size());
  for (std::size_t member = 0; member < members_; ++member) {
    double* own = &result[member * columns];
    for (const Unknown& parameter : own_) own[parameter.column] += gradient.of(parameter.symbol, member)[0];
    if (!by_initial) continue;
    for (const Unknown& state : states_)
      std::ranges::copy(gradient.of(state.symbol, member), own + state.column);
    own[columns - 2] = gradient.by_start(member);
    own[columns - 1] = gradient.by_end(member);
  }
  return result;
}

}  // namespace costate::test
