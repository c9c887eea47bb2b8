// All of costate that needs no other library; cvodes.hpp, eigen.hpp and mpi.hpp are included by those who
// want them. Start with Model, then solve, Solver, Objective and train.
#pragma once

#include <costate/version.h>

#include <costate/compare.hpp>
#include <costate/derivatives.hpp>
#include <costate/embed.hpp>
#include <costate/error.hpp>
#include <costate/external.hpp>
#include <costate/fourier.hpp>
#include <costate/model_file.hpp>
#include <costate/odeint.hpp>
#include <costate/plot.hpp>
#include <costate/predict.hpp>
#include <costate/regression.hpp>
#include <costate/statistics.hpp>
#include <costate/steady.hpp>
#include <costate/table.hpp>
#include <costate/tensor.hpp>
#include <costate/train.hpp>
#include <costate/weights.hpp>
