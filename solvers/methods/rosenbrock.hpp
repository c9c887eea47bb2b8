// A Rosenbrock method needs no iteration. With the exact Jacobian J at the start of the step, each stage is
// one linear solve,
//
//   (I - h gamma J) k[s] = gamma (f(t + c[s] h, y + h sum_j a[s][j] k[j]) + sum_j coupling[s][j] k[j] +
//   drift[s] h df/dt).
//
// Its first and last stages are the plain slopes at the two ends, so the error and the interpolant are those
// of runge_kutta.hpp. Freestanding.
#pragma once

#include "solvers/methods/runge_kutta.hpp"
#include "src/graph/operations.hpp"

namespace costate::detail {

struct RosenbrockTableau : Tableau {
  double coupling[10][10], drift[10];
};

/// Rodas5P of Steinebach, Construction of Rosenbrock-Wanner method Rodas5P and numerical benchmarks within
/// the Julia Differential Equations package, 2023. Those are stages 1 to 8.
///
/// Its estimate does not see the interpolant's error in a stiff state, which can be 10^5 times the step's.
/// Stage 9 is our own: the interpolant's defect at 0.8 of the step, through the same solve. On
/// Prothero-Robinson problems of any stiffness, that is about the interpolant's largest error.
COSTATE_PORTABLE constexpr RosenbrockTableau rosenbrock() {
  constexpr int published = 8, defect = 9, last = 10;
  constexpr double s = 0.8;
  constexpr double weights[] = {-7.502846399306121,
                                2.561846144803919,
                                -11.627539656261098,
                                -0.18268767659942256,
                                0.030198172008377946,
                                1,
                                1,
                                1};
  // The interpolant is y + h s (weights + (1 - s) (dense[0] + s (dense[1] + s dense[2]))) k.
  constexpr double dense[3][published] = {
      {25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204, 0.524948541321073,
       1.1241088310450404, 0.4272876194431874, -0.17202221070155493},
      {-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796, 20.176138334709044,
       15.98066361424651, -6.789040303419874, -6.710236069923372},
      {11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643, -52.072871366152654,
       -59.78993625266729, -0.15582684282751913, 4.883087185713722}};
  RosenbrockTableau method{
      {5,
       last,
       last + 1,
       4,
       {0, 0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1, 1, 1, s, 1},
       {{},
        {},
        {0, 3},
        {0, 2.849394379747939, 0.45842242204463923},
        {0, -6.954028509809101, 2.489845061869568, -10.358996098473584},
        {0, 2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641}},
       {},
       {},
       {},
       0.21193756319429014},
      {{},
       {},
       {0, -14.155112264123755},
       {0, -17.97296035885952, -2.859693295451294},
       {0, 147.12150275711716, -1.41221402718213, 71.68940251302358},
       {0, 165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306},
       {0, 24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
        -0.6610691825249471},
       {0, 30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783, -19.097331116725623,
        -28.087943162872662},
       {0, 37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047, -40.06618937091002,
        -54.66780262877968, -9.48861652309627}},
      {0, 0.21193756319429014, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734,
       2.325825639765069}};
  method.error[published] = method.dense_error[defect] = 1;
  for (int j = 1; j <= published; ++j) {
    const double weight = weights[j - 1], d0 = dense[0][j - 1], d1 = dense[1][j - 1], d2 = dense[2][j - 1];
    for (int stage = published - 2; stage <= published; ++stage) method.a[stage][j] = j < stage ? weight : 0;
    method.a[last][j] = weight;
    method.start_slope[j] = weight + d0;
    method.end_slope[j] = weight - d0 - d1 - d2;
    method.dense[0][j] = -d2;
    const double bend = d0 + s * (d1 + s * d2);
    method.a[defect][j] = s * (weight + (1 - s) * bend);
    method.coupling[defect][j] = -(weight + (1 - 2 * s) * bend + s * (1 - s) * (d1 + 2 * s * d2));
  }
  return method;
}

/// Gives `step.k` after the first stage, and `step.y1`. The step also has `y0` and `h`, and n entries.
/// `rate(s, y, out)` evaluates f at a stage, and `solve(x)` multiplies by the inverse of I - h gamma J. As in
/// J, a derivative `by_time` that is not finite counts as zero.
template <class T, class Step, class Rate, class Solve>
COSTATE_PORTABLE void take_rosenbrock_step(const RosenbrockTableau& method, int n, Step& step,
                                           const T* by_time, T* work, const Rate& rate, const Solve& solve) {
  COSTATE_EACH(i, n) work[i] = step.k[0][i];
  COSTATE_STAGES
  for (int s = 1; s < method.last; ++s) {
    const T drift = static_cast<T>(method.drift[s]) * step.h.value;
    COSTATE_EACH(i, n) work[i] += drift * op::finite(by_time[i]);
    COSTATE_STAGES
    for (int j = 1; j < s; ++j)
      COSTATE_EACH(i, n) work[i] += static_cast<T>(method.coupling[s][j]) * step.k[j][i];
    solve(work);
    COSTATE_EACH(i, n) step.k[s][i] = static_cast<T>(method.diagonal) * work[i];
    stage_state<T>(method, s + 1, n, step.h, step.y0, step.k, step.y1);
    rate(s + 1, step.y1, work);
  }
  COSTATE_EACH(i, n) step.k[method.last][i] = work[i];
}

}  // namespace costate::detail
