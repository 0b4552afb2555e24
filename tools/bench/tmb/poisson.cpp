// The twin of `poisson` in likelihoods.R.
#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_VECTOR(y);
  DATA_MATRIX(x);
  DATA_IVECTOR(group);
  PARAMETER_VECTOR(p);
  int k = x.cols();
  vector<Type> beta = p.head(k), effects = p.tail(p.size() - k);
  vector<Type> eta = x * beta;
  Type total = -dnorm(effects, Type(0), Type(0.5), true).sum();
  for (int i = 0; i < y.size(); i++) total -= dpois(y(i), exp(eta(i) + effects(group(i) - 1)), true);
  return total;
}
