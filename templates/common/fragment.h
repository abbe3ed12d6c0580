#pragma once

#include "templates/common/memory.h"

// Work on a lane's share of an Mma::Sum. For the matrix tier.
namespace tw {

// Calls `visit(i, j)` for each `at[i][j]`.
template <class Visit>
TW_DEVICE void for_each_element(const Visit& visit) {
  TW_UNROLL
  for (int i = 0; i < Mma::kRows; ++i) {
    TW_UNROLL
    for (int j = 0; j < Mma::kColumns; ++j) visit(i, j);
  }
}

// Writes one `at[i]` into a row of `length` T, in which the fragment starts at element `first`.
template <class T>
TW_DEVICE void store_fragment_row(char* row, int first, int length, const float (&values)[Mma::kColumns]) {
  TW_UNROLL
  for (int j = 0; j < Mma::kColumns; j += Mma::kRun) {
    store_run<T, Mma::kRun>(row, first + Mma::column(j), length, &values[j]);
  }
}

}  // namespace tw
