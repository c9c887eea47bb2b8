#include "tests/support/hard_models.hpp"

namespace costate::test {

const std::vector<HardPath>& hard_paths() {
  static const std::vector<HardPath> all{
      {"WindowsOverAnArray",
       "state x[2] = 0\n"
       "x' = select(t > [10, 20] and t < [12, 22], 1, 0)\n"
       "observe y = x[0]\n",
       "y",
       {48},
       {2}},
      {"PiecewiseThatJumps",
       "state x = 0\n"
       "x' = piecewise(t > 10 and t < 12, 1, 0)\n",
       "x",
       {48},
       {2}},
      {"Daylight",
       "state x = 0\n"
       "x' = max(0, sin(2*pi*(t - 6)/24))\n",
       "x",
       {72},
       {22.9183118052}},
      {"RectifiedSine",
       "state x = 0\n"
       "x' = max(0, sin(t))\n",
       "x",
       {100},
       {32}},
      {"WeeklyTransitDoses",
       "const n = 20, mtt = 0.4, k = 0.3\n"
       "state a = 0, last = 0\n"
       "let ktr = (n + 1)/mtt\n"
       "let lnfac = log(2.5066) + (n + 0.5)*log(n) - n\n"
       "at 168, 336, 504: last = t\n"
       "last' = 0\n"
       "a' = 100*ktr*(ktr*(t - last))^n*exp(-ktr*(t - last) - lnfac) - k*a\n",
       "a",
       {2, 170, 338, 506},
       {62.1587722601, 62.1587722601, 62.1587722601, 62.1587722601}},
      {"PulseIntoRest",
       "state x = 1\n"
       "x' = 0.05*(1 - x) + exp(-(t - 50)^2)\n",
       "x",
       {100},
       {1.14558283275}},
      {"NarrowZone",
       "state z = 0, x = 0\n"
       "z' = 2\n"
       "x' = exp(-(z - 100)^2)\n",
       "x",
       {100},
       {0.886226925453}},
      {"DailyPulses",
       "state x = 0\n"
       "x' = exp(-50*(1 + cos(2*pi*t/24)))\n",
       "x",
       {240},
       {13.5747903954}},
      {"PathOfALoadThatRegrows",
       "param kill = 1.5, grow = 1.1\n"
       "state v = 1e5\n"
       "v' = select(t < 30, -kill, grow)*v\n",
       "v",
       {5, 60, 70},
       {55.3084370148, 0.614421235333, 36787.9441171}},
      {"DipOfThirteenDecades",
       "state x = 1\n"
       "x' = select(t < 30, -1, 1)*x\n",
       "x",
       {60},
       {1}},
      {"SmallSource",
       "state x = 0\n"
       "x' = 1e-12 - x\n",
       "x",
       {1, 10},
       {6.32120558829e-13, 9.9995460007e-13}},
      {"PathOfAHillAfterWashout",
       "state c = 10\n"
       "c' = -c\n"
       "observe e = 1 + 10*c^1.5/(2^1.5 + c^1.5)\n",
       "e",
       {24, 48, 72, 96, 120, 168},
       {1, 1, 1, 1, 1, 1}},
      {"DosesARoundingOff",
       "state n = 0\n"
       "n' = 0\n"
       "at linspace(0.1, 1, 10): n = n + 1\n",
       "n",
       {0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0},
       {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}},
      {"DosesAtMultiples",
       "const tau = 0.1\n"
       "state x = 0\n"
       "x' = 0\n"
       "at tau, 2*tau, 3*tau, 6*tau, 7*tau: x = x + 1\n",
       "x",
       {0.3, 0.6, 0.7},
       {3, 4, 5}},
      {"SaturationFarBelowThePeak",
       "state x = 1e6, e = 0\n"
       "x' = -x\n"
       "e' = x/(1e-3 + x)\n",
       "e",
       {100},
       {20.7232658379}},
      {"SumThatOnlyRoundingMoves",
       "state x = 0, y = 1\n"
       "x' = (sin(y)^2 + cos(y)^2) - 1\n"
       "y' = 1\n"
       "observe z = 1 + x\n",
       "z",
       {50},
       {1}},
      {"KinkThatAStateRestsOn",
       "state x = 2, y = 0\n"
       "x' = 30*(1 - x)\n"
       "y' = max(x, 1) - min(x, 1)\n",
       "y",
       {100},
       {1.0 / 30}},
      {"LogLogisticHazard",
       "state a = 1\n"
       "a' = -2/t*(t/5)^2/(1 + (t/5)^2)*a\n",
       "a",
       {10},
       {0.2}},
      {"InverseGaussianInput",
       "state c = 0\n"
       "c' = sqrt(2/(2*pi*0.09*t^3))*exp(-(t - 2)^2/(2*0.09*2*t))\n",
       "c",
       {40},
       {1}},
      {"LognormalInput",
       "state c = 0\n"
       "c' = exp(-(log(t) - 1)^2/(2*0.05^2))/(t*0.05*sqrt(2*pi))\n",
       "c",
       {5},
       {1}},
  };
  return all;
}

const std::vector<HardGradient>& hard_gradients() {
  static const std::vector<HardGradient> all{
      {"SwitchWithNoSlope",
       "start 0\n"
       "param a = 1.3\n"
       "state z = 0, y = 0\n"
       "z' = a\n"
       "y' = select((z - 1)^3 > 0, 1, 0)\n",
       "t,y\n2,0\n",
       1.51479289941,
       {{"a", 1.45653163405}}},
      {"TimeOfAPiecewiseJump",
       "start 0\n"
       "param tau = 1\n"
       "state x = 0\n"
       "x' = piecewise(t < tau, 1, 0)\n",
       "t,x\n2,0\n",
       1,
       {{"tau", 2}}},
      {"TriangularSource",
       "param A = 3, k = 0.02\n"
       "state x = 0\n"
       "x' = A*max(0, 1 - abs(t - 40)/2) - k*x\n",
       "t,x\n20,0.0\n45,4.34\n100,1.45\n",
       1.315290832,
       {{"A", 4.37535867219}, {"k", -136.512979853}}},
      {"LoadThatRegrows",
       "param kill = 1.5, grow = 1.1\n"
       "state v = 1e5\n"
       "v' = select(t < 30, -kill, grow)*v\n",
       "t,v\n0,80000.0\n5,44.2\n60,0.492\n70,29400.0\n",
       0.199687388589,
       {{"kill", -29.0246591051}, {"grow", 31.2661625791}},
       true},
      {"LogLossOverSixteenDecades",
       "param k = 0.8\n"
       "state v = 1e3\n"
       "v' = -k*v\n",
       "t,v\n1,359.0\n12,0.0542\n24,3.67e-06\n48,1.68e-14\n",
       0.20047904025,
       {{"k", -38.1190053621}},
       true},
      {"SmallParameterBesideAnother",
       "start 0\n"
       "param beta = 1e-9, amp = 0\n"
       "state T = 1\n"
       "T' = -beta*1e8*T + amp*cos(20*t)\n",
       "t,T\n10,0\n",
       0.135335283237,
       {{"amp", -0.0321040640428}}},
      {"InfusionWithALagOfZero",
       "param k = 0.2, lag = 0 in [0, 3]\n"
       "state a = 0\n"
       "a' = select(t >= lag and t < lag + 3, 100/3, 0) - k*a\n",
       "t,a\n1,24.2\n2,44.0\n4,49.3\n8,22.1\n",
       337.40249512,
       {{"k", -6804.53767164}, {"lag", -453.644041939}}},
      {"StepWithALagOfZero",
       "start 0\n"
       "param lag = 0 in [0, 3]\n"
       "state a = 0\n"
       "a' = select(t >= lag, 1, 0)\n",
       "t,a\n2,1\n",
       1,
       {{"lag", -2}}},
      {"HillWithAWholeExponent",
       "param k = 1, ec50 = 2, n = 2\n"
       "state c = 10, e = 0\n"
       "c' = -k*c\n"
       "e' = c^n/(ec50^n + c^n) - 0.05*e\n",
       "t,e\n1,0.694\n4,1.12\n12,0.754\n24,0.414\n72,0.0375\n",
       0.155809988315,
       {{"k", -1.34163896166}, {"ec50", -0.412770541603}, {"n", -0.0064909220392}}},
      {"HillBelowOneFromZero",
       "param k = 0.3, ec50 = 2, n = 0.6\n"
       "state gut = 10, c = 0, e = 0\n"
       "gut' = -2*gut\n"
       "c' = 2*gut - k*c\n"
       "e' = c^n/(ec50^n + c^n) - 0.05*e\n",
       "t,e\n1,0.479\n4,1.84\n12,3.34\n",
       0.927660483076,
       {{"k", -13.1096161721}, {"ec50", -1.28676753443}, {"n", -0.0534192592546}}},
      {"InvertedHillFromZero",
       "param k = 0.3, ec50 = 2, n = 1.5\n"
       "state gut = 10, c = 0, e = 0\n"
       "gut' = -2*gut\n"
       "c' = 2*gut - k*c\n"
       "e' = 1/(1 + (ec50/c)^n) - 0.05*e\n",
       "t,e\n1,0.581\n4,2.3\n12,3.11\n",
       0.947486466851,
       {{"k", -21.0976645145}, {"ec50", -2.24978003332}, {"n", 0.299596466697}}},
      {"ObservedHillAfterWashout",
       "param k = 1, ec50 = 2, n = 1.5\n"
       "state c = 10\n"
       "c' = -k*c\n"
       "observe e = 1 + 10*c^n/(ec50^n + c^n)\n",
       "t,e\n1,6.51\n4,1.02\n12,0.8\n24,0.8\n72,0.8\n168,0.8\n",
       2.87434399918,
       {{"k", -10.7656284595}, {"ec50", -5.08802371408}, {"n", 3.74139204674}}},
      {"TransitInLogarithms",
       "param n = 3.5, mtt = 1.2, k = 0.3\n"
       "state a = 0\n"
       "let ktr = (n + 1)/mtt\n"
       "let lnfac = log(2.5066) + (n + 0.5)*log(n) - n\n"
       "a' = exp(log(100*ktr) + n*log(ktr*t) - ktr*t - lnfac) - k*a\n",
       "t,a\n0.5,5.77\n1,31.1\n2,57.0\n4,35.9\n8,10.8\n",
       351.700102463,
       {{"n", -1.07379307176}, {"mtt", -1126.07720766}, {"k", -4584.1132191}}},
      {"TransitAsAPower",
       "param n = 0.9, mtt = 1.2, k = 0.3\n"
       "state a = 0\n"
       "let ktr = (n + 1)/mtt\n"
       "let lnfac = log(2.5066) + (n + 0.5)*log(n) - n\n"
       "a' = 100*ktr*(ktr*t)^n*exp(-ktr*t - lnfac) - k*a\n",
       "t,a\n0.5,17.6\n1,38.5\n2,53.7\n4,38.1\n8,11.8\n",
       390.214605644,
       {{"n", -369.5137645}, {"mtt", -1270.92357003}, {"k", -5202.65075265}}},
      {"WeibullAfterALag",
       "param td = 3, b = 1.3, lag = 0.5\n"
       "state gut = 100\n"
       "gut' = -select(t > lag, b/td*((t - lag)/td)^(b - 1), 0)*gut\n",
       "t,gut\n1,72.6\n2,53.3\n4,23.6\n8,2.98\n",
       540.892262397,
       {{"td", 642.111158065}, {"b", 991.585801627}, {"lag", 1617.31745668}}},
      {"Weibull",
       "param td = 3, b = 1.3\n"
       "state gut = 100\n"
       "gut' = -b/td*(t/td)^(b - 1)*gut\n",
       "t,gut\n1,62.9\n2,44.3\n4,18.7\n8,2.23\n",
       394.827950442,
       {{"td", 715.659064167}, {"b", 846.677400788}}},
      {"WeibullOfShapeOne",
       "param td = 3, b = 1\n"
       "state gut = 100\n"
       "gut' = -b/td*(t/td)^(b - 1)*gut\n",
       "t,gut\n1,57.3\n2,41.1\n4,21.1\n8,5.56\n",
       340.497125418,
       {{"td", 602.633919175}, {"b", 880.691301711}}},
      {"LogisticThatOverflows",
       "param A = 2, s = 50, t0 = 20\n"
       "state x = 0\n"
       "x' = A/(1 + exp(-s*(t - t0)))\n",
       "t,x\n10,0.0\n30,16.0\n60,64.0\n",
       272,
       {{"A", 1360}, {"s", -4.03896783473e-21}, {"t0", -80}}},
      {"SolidThatDissolves",
       "param z = 3\n"
       "state solid = 100, dissolved = 0\n"
       "let flux = z*max(solid, 0)^(2/3)\n"
       "solid' = -flux\n"
       "dissolved' = flux\n",
       "t,dissolved\n1,41.4\n3,76.5\n6,80.0\n12,80.0\n",
       1270.16282364,
       {{"z", 581.840772208}}},
      {"PulseAtTheStart",
       "start 0\n"
       "param a = 160, fall = 0.02\n"
       "state x = 1\n"
       "x' = 1 - x + a*exp(-t/fall)*(1 - exp(-t/0.25))\n",
       "t,x\n3,1\n1000,1\n",
       0.000150539045239,
       {{"a", 1.88173806549e-06}, {"fall", 0.0295629237859}}},
      {"PulseOfHeightZero",
       "start 0\n"
       "param a = 0\n"
       "state x = 1\n"
       "x' = a*exp(-((t - 61)/0.01)^2)\n",
       "t,x\n100,0\n",
       1,
       {{"a", 0.0354490770181}}},
      {"FallingWeibullAfterALag",
       "start 0\n"
       "param b = 0.7, td = 3\n"
       "const lag = 0.5\n"
       "state gut = 100\n"
       "gut' = -select(t > lag, b/td*((t - lag)/td)^(b - 1), 0)*gut\n",
       "t,gut\n2,50\n",
       16.2664001331,
       {{"b", 185.96900728}, {"td", 62.602531731}}},
      {"RatioOfExponentials",
       "start 0\n"
       "param s = 50, t0 = 20\n"
       "state x = 0\n"
       "x' = 2*exp(s*(t - t0))/(1 + exp(s*(t - t0)))\n",
       "t,x\n60,64\n",
       256,
       {{"s", 0}, {"t0", -64}}},
      {"SeedFromASource",
       "start 0\n"
       "param r = 1, seed = 1e-20\n"
       "state x = 0\n"
       "x' = seed + r*x\n",
       "t,x\n46,2\n",
       1.10331507226,
       {{"r", -89.7714939255}, {"seed", -1.99492208723e+20}}},
      {"LoopThatSinksAndRegrows",
       "start 0\n"
       "param g = 2\n"
       "state x = 1, y = 1\n"
       "let gain = select(t < 40, 0.1, g)\n"
       "x' = gain*y - x\n"
       "y' = gain*x - y\n",
       "t,x\n76,2\n",
       1,
       {{"g", -72}}},
      {"ThresholdsOfAnArray",
       "start 0\n"
       "param p = 2\n"
       "state x[3] = [0, 0.2, 0.4]\n"
       "x' = select(x < 1, p, 0.5)\n"
       "observe y = sum(x)\n",
       "t,y\n1,0\n",
       15.21,
       {{"p", 2.34}}},
      {"DosesThatStartAtALagOfZero",
       "start 0\n"
       "param lag = 0\n"
       "state a = 0\n"
       "a' = select(mod(t - lag, 2) < 1, t, 0)\n",
       "t,a\n3.5,0\n",
       9,
       {{"lag", 12}}},
  };
  return all;
}

}  // namespace costate::test
