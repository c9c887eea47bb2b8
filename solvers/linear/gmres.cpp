#include <sunlinsol/sunlinsol_spgmr.h>

#include <algorithm>
#include <cmath>

#include "solvers/linear/kinds.hpp"
#include "solvers/methods/sundials/handles.hpp"

namespace costate::detail {
namespace {

using sundials::check;
using sundials::entries;

/// The preconditioner acts from the right, so that the residual which GMRES reduces is that of M itself.
///
/// The row of a constraint in M is gamma times that of J, and so would vanish from the residual in a short
/// step. GMRES therefore sees D M, where D divides those rows by gamma.
class GmresMatrix final : public LinearSystem {
 public:
  GmresMatrix(const StageEquations& equations, Preconditioner preconditioner, LinearSystem* rough)
      : system_(equations.system),
        n_(equations.size()),
        mass_(equations.mass),
        preconditioner_(std::move(preconditioner)),
        rough_(rough != nullptr && rough->kind() != LinearSolver::gmres ? rough : nullptr),
        forward_(equations, false),
        backward_(equations, true),
        work_(n_),
        scaled_(n_),
        solver_(sundials::own(
            SUNLinSol_SPGMR(x_.get(), preconditioner_ || rough_ != nullptr ? SUN_PREC_RIGHT : SUN_PREC_NONE,
                            std::min(n_, basis_size), context_.get()))) {
    check(SUNLinSol_SPGMRSetMaxRestarts(solver_.get(), restarts), "SUNLinSol_SPGMRSetMaxRestarts");
    check(SUNLinSolSetATimes(solver_.get(), this, on_product), "SUNLinSolSetATimes");
    check(SUNLinSolSetPreconditioner(solver_.get(), this, nullptr, on_precondition),
          "SUNLinSolSetPreconditioner");
    check(SUNLinSolInitialize(solver_.get()), "SUNLinSolInitialize");
  }

  LinearSolver kind() const override { return LinearSolver::gmres; }

  bool is_costly() const override { return false; }

  void linearise(const Points& points) override {
    const int lanes = points.lanes;
    if (lanes > std::ssize(points_)) points_.resize(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const auto take = [&](const double* from, std::size_t rows, std::vector<double>& to) {
        to.resize(rows);
        for (std::size_t row = 0; row < rows; ++row) to[row] = from[row * lanes + lane];
      };
      points_[lane].t = points.t[lane];
      take(points.y, system_.rows, points_[lane].y);
      take(points.context, system_.context_rows, points_[lane].context);
    }
    preconditioned_ = nullptr;
  }

  void factor(int lane, double gamma) override {
    points_[lane].gamma = gamma;
    if (preconditioned_ == &points_[lane]) preconditioned_ = nullptr;
  }

  void solve(int lane, Sides x, bool transposed, double accuracy) override {
    point_ = &points_[lane];
    transposed_ = transposed;
    for_each_side(x, work_, [&](double* column) {
      if (!transposed) scale_constraints(column, 1 / point_->gamma);
      if (!iterate(column, std::max(accuracy, 1e-14))) std::fill_n(column, n_, NAN);
      if (transposed) scale_constraints(column, 1 / point_->gamma);
    });
  }

 private:
  static constexpr int basis_size = 40, restarts = 9;

  enum class Outcome { converged, reduced, failed };

  struct Point {
    double t = 0, gamma = 0;
    std::vector<double> y, context;
  };

  void scale_constraints(double* column, double factor) const {
    for (int i = 0; i < n_; ++i) column[i] *= mass_[i] == 0 ? factor : 1;
  }

  bool iterate(double* column, double accuracy) {
    // Norms are sums of squares, which must neither overflow nor vanish.
    double largest = 0;
    for (int i = 0; i < n_; ++i) {
      if (!std::isfinite(column[i])) return false;
      largest = std::max(largest, std::abs(column[i]));
    }
    std::transform(column, column + n_, entries(b_.get()).begin(), [&](double b) { return b / largest; });
    const double size = norm(b_.get()), goal = accuracy * size;

    // GMRES only infers its residual, and is misled by a badly scaled or singular M, or by a preconditioner
    // that is not linear. So it starts again from the true residual, for as long as that helps.
    N_VConst(0, x_.get());
    N_VScale(1, b_.get(), residual_.get());
    double left = size, before = size;
    Outcome outcome = Outcome::converged;
    for (int round = 0; left > goal && (round < 3 || left < before / 2); ++round) {
      outcome = correct(goal);
      if (outcome == Outcome::failed) return false;
      before = std::exchange(left, norm(residual_.get()));
    }
    // What converged rounds cannot remove is the rounding of the products, about eps |M| |x|.
    const bool only_rounding = outcome == Outcome::converged && left <= 1e-3 * size;
    if (!(left <= goal || only_rounding)) return false;
    std::ranges::transform(entries(x_.get()), column, [&](double x) { return x * largest; });
    return true;
  }

  /// x += M^-1 residual, and then residual = b - M x
  Outcome correct(double goal) {
    N_VConst(0, correction_.get());
    check(SUNLinSolSetZeroGuess(solver_.get(), SUNTRUE), "SUNLinSolSetZeroGuess");
    const int flag = SUNLinSolSolve(solver_.get(), nullptr, correction_.get(), residual_.get(), goal);
    relay_.rethrow();
    if (flag != 0 && flag != SUNLS_RES_REDUCED) return Outcome::failed;
    N_VLinearSum(1, x_.get(), 1, correction_.get(), x_.get());
    if (!multiply(x_.get(), residual_.get())) return Outcome::failed;
    N_VLinearSum(1, b_.get(), -1, residual_.get(), residual_.get());
    return flag == 0 ? Outcome::converged : Outcome::reduced;
  }

  sundials::Handle<N_Vector> vector() const { return sundials::make_vector(n_, context_.get()); }
  static double norm(N_Vector v) { return std::sqrt(N_VDotProd(v, v)); }

  bool multiply(N_Vector v, N_Vector result) {
    const std::span<double> x = entries(v), product = entries(result);
    std::ranges::copy(x, scaled_.begin());
    if (transposed_) scale_constraints(scaled_.data(), 1 / point_->gamma);
    const bool finite = (transposed_ ? backward_ : forward_)
                            .multiply(1, &point_->t, point_->y.data(), point_->context.data(), scaled_.data(),
                                      product.data());
    for (int i = 0; i < n_; ++i) product[i] = mass_[i] * x[i] - point_->gamma * product[i];
    if (!transposed_) scale_constraints(product.data(), 1 / point_->gamma);
    return finite;
  }

  void precondition(std::span<double> x) {
    if (const Side side{x.data()}; !preconditioner_)
      return rough_->solve(static_cast<int>(point_ - points_.data()), {&side, 1}, transposed_, 0);
    const bool changed = std::exchange(preconditioned_, nullptr) != point_;
    preconditioner_({point_->t, point_->gamma, std::span(point_->y).first(n_), x, transposed_, changed});
    preconditioned_ = point_;
  }

  static int on_product(void* matrix, N_Vector v, N_Vector result) {
    auto& self = *static_cast<GmresMatrix*>(matrix);
    return self.relay_.guard([&] { return self.multiply(v, result) ? 0 : 1; });
  }

  static int on_precondition(void* matrix, N_Vector r, N_Vector z, double /*tolerance*/, int /*side*/) {
    auto& self = *static_cast<GmresMatrix*>(matrix);
    return self.relay_.guard([&] {
      N_VScale(1, r, z);
      if (!self.transposed_) self.scale_constraints(entries(z).data(), self.point_->gamma);
      self.precondition(entries(z));
      if (self.transposed_) self.scale_constraints(entries(z).data(), self.point_->gamma);
      return 0;
    });
  }

  const System& system_;
  int n_;
  std::vector<double> mass_;
  Preconditioner preconditioner_;
  LinearSystem* rough_;
  Products forward_, backward_;
  std::vector<Point> points_;
  std::vector<double> work_, scaled_;

  const Point* point_ = nullptr;           // Of the solve under way.
  const Point* preconditioned_ = nullptr;  // What the preconditioner last saw, unless that has changed.
  bool transposed_ = false;

  sundials::Relay relay_;
  sundials::Handle<SUNContext> context_ = sundials::make_context();
  sundials::Handle<N_Vector> x_ = vector(), b_ = vector(), residual_ = vector(), correction_ = vector();
  sundials::Handle<SUNLinearSolver> solver_;
};

}  // namespace

std::unique_ptr<LinearSystem> gmres_matrix(const StageEquations& equations, Preconditioner preconditioner,
                                           LinearSystem* rough) {
  return std::make_unique<GmresMatrix>(equations, std::move(preconditioner), rough);
}

}  // namespace costate::detail
