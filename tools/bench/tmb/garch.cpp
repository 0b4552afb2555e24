// The twin of `garch` in likelihoods.R.
#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_VECTOR(y);
  PARAMETER_VECTOR(p);
  Type omega = exp(p(1)), alpha = invlogit(p(2)), beta = invlogit(p(3));
  Type h = 1, total = 0;
  for (int t = 0; t < y.size(); t++) {
    Type e = y(t) - p(0);
    total -= dnorm(e, Type(0), sqrt(h), true);
    h = omega + alpha * e * e + beta * h;
  }
  return total;
}
