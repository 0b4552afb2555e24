// The twin of `hidden_markov` in likelihoods.R.
#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_VECTOR(y);
  PARAMETER_VECTOR(p);
  const int states = 3;
  matrix<Type> moves(states, states), forward(1, states);
  int next = 2 * states;
  for (int to = 0; to < states; to++) {
    for (int from = 0; from < states; from++) moves(from, to) = from == to ? Type(1) : exp(p(next++));
  }
  for (int from = 0; from < states; from++) moves.row(from) /= moves.row(from).sum();
  forward.fill(Type(1) / states);
  vector<Type> sd = exp(vector<Type>(p.segment(states, states)));
  Type total = 0;
  for (int t = 0; t < y.size(); t++) {
    forward = forward * moves;
    for (int k = 0; k < states; k++) forward(0, k) *= dnorm(y(t), p(k), sd(k), false);
    Type scale = forward.sum();
    total -= log(scale);
    forward /= scale;
  }
  return total;
}
