#pragma once

#include "templates/small/append_slots_args.h"
#include "templates/small/run.h"

namespace tw::append_slots {

template <class Given>
struct Kernel {
  using Args = append_slots::Args;

  static TW_DEVICE void run(const Args& args) {
    for_matrix_runs(args.sequences, args.columns(), [&](int64 sequence, int first, int left) {
      for (int i = 0; i < min(left, kRunLength); ++i) args.write(sequence, first + i);
    });
  }
};

}  // namespace tw::append_slots
