#pragma once

namespace tw {

// The last index below `count` whose `start_of` is at most `value`, or 0. The starts ascend.
template <class StartOf>
TW_DEVICE int find_segment(int count, int value, const StartOf& start_of) {
  int low = 0;
  for (int high = count; high - low > 1;) {
    const int middle = low + (high - low) / 2;
    if (start_of(middle) <= value) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace tw
