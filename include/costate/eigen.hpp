// Lets Eigen matrices hold expressions, so that code templated on its scalar type can be recorded.
#pragma once

#include <Eigen/Core>
#include <costate/expr.hpp>

template <>
struct Eigen::NumTraits<costate::Expr> : Eigen::GenericNumTraits<costate::Expr> {
  enum {
    IsInteger = 0,
    IsSigned = 1,
    IsComplex = 0,
    RequireInitialization = 1,
    ReadCost = 1,
    AddCost = 1,
    MulCost = 1
  };
};

template <class Operation>
struct Eigen::ScalarBinaryOpTraits<costate::Expr, double, Operation> {
  using ReturnType = costate::Expr;
};

template <class Operation>
struct Eigen::ScalarBinaryOpTraits<double, costate::Expr, Operation> {
  using ReturnType = costate::Expr;
};
