// Work whose speed does not depend on caches or on a neighbouring hardware thread: each division
// waits for the one before. Its time repeats to 0.1% where that of a matrix product wanders by 3%.
double steady_work(long divisions) {
  double value = 1;
  while (divisions-- > 0) value = 1 + (1 / value);
  return value;
}
