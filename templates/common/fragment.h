#pragma once

#include "templates/common/memory.h"
#include "templates/common/tile_layout.h"

// Work on a lane's share of an Mma::Sum. For the matrix tier.
namespace tw {

// Calls `visit(value, column)` for each value of row `at[i]`, in fragments that lie side by side.
template <int Count, class Visit>
TW_DEVICE void for_each_in_row(Mma::Sum (&sums)[Count], int i, const Visit& visit) {
  TW_UNROLL
  for (int index = 0; index < Count; ++index) {
    TW_UNROLL
    for (int j = 0; j < Mma::kColumns; ++j) visit(sums[index].at[i][j], index * kFragment + Mma::column(j));
  }
}

// Writes one `at[i]` into a row of `length` T, in which the fragment starts at element `first`.
template <class T>
TW_DEVICE void store_fragment_row(char* row, int first, int length, const float (&values)[Mma::kColumns]) {
  TW_UNROLL
  for (int j = 0; j < Mma::kColumns; j += Mma::kRun) {
    store_in_row<T, Mma::kRun>(row, first + Mma::column(j), length, &values[j]);
  }
}

}  // namespace tw
