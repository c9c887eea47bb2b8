// What the manual's C++ blocks leave to the reader, by page. Pages that are run need nothing here.
#pragma once

#include <cvodes/cvodes.h>

#include <boost/numeric/odeint/integrate/integrate_adaptive.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta4.hpp>
#include <cmath>
#include <costate/costate.hpp>
#include <costate/cvodes.hpp>
#include <iostream>

namespace cs = costate;

namespace choosing_page {
extern cs::Model model;
extern cs::Objective objective;
}  // namespace choosing_page

namespace embedding_page {
namespace odeint = boost::numeric::odeint;
using Field = std::vector<double>;

extern cs::Model model;
extern cs::Parameters parameters;
extern cs::Expr x, y, temperature;
extern cs::Network net;
extern double t, dt, reached;
extern int steps;
extern Field state, rate, state_bar, rate_bar, q, q_bar;
extern std::vector<Field> before;
extern odeint::runge_kutta4<Field> stepper;
extern void* memory;
extern N_Vector vector;

double load_from_the_rest_of_the_code(const Field&);
cs::CellArrays arrays_of(Field&);
void transport(Field&);
void transport_transposed(Field&);
void add_loss_derivative(Field&, int step);
}  // namespace embedding_page

namespace methods_page {
struct Multigrid {
  void prepare(double gamma, std::span<const double> y);
  void solve(std::span<double> x, bool transposed);
};
extern Multigrid multigrid;
}  // namespace methods_page

namespace regression_page {
extern cs::Model model;
extern cs::Expr x, y, seen_x, seen_y;
extern cs::Network net;
extern cs::Batch batch;
}  // namespace regression_page

namespace training_page {
extern cs::Objective objective;
extern cs::Batch subjects, held_out;
extern cs::Expr clearance, position, speed;
extern std::vector<cs::Stage> stages;
}  // namespace training_page
