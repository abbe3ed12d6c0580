#pragma once

#include <vector>

#include "view.h"

namespace tilewright::python {

// What turns the arguments of one kind of call into tensors that the library takes. tilewright._adaptation decides it.
struct Adaptation {
  // A tensor whose first `batch_rank` dimensions are the call's rows.
  struct Batched {
    size_t operand;
    bool is_input;
    bool may_be_scalar;
  };
  // A number that stands for a tensor: one value, or one for each row.
  struct Number {
    size_t operand;
    tw_dtype dtype;
    int rank;
    bool for_each_row;
  };

  int batch_rank;
  std::vector<size_t> casts;  // small inputs, from int64 to int32 or from 16 bits to fp32
  std::vector<Batched> batched;
  std::vector<Number> numbers;
  std::vector<size_t> flat_caches;  // which lack the dimension of a page's tokens, and get one of 1

  bool changes_nothing() const { return casts.empty() && batched.empty() && numbers.empty() && flat_caches.empty(); }
};

// Makes the first `dims` dimensions one. Returns false, and changes nothing, if no single stride steps through them.
bool merge_leading_dims(View& view, int dims);

// As PyTorch's unsqueeze(1), of a view that has room for another dimension.
void add_page_dim(View& view);

// Gives a vector or a matrix on the host a copy of its own: of int64 in int32, and of a 16-bit float in fp32.
void cast_on_host(View& view, const Argument& argument);

// Refuses a number that the operand's dtype cannot hold, and a scale that is not positive.
void check_number(nb::handle value, const Adaptation::Number& number, const Argument& argument);
// Gives `view` memory of its own on the host, with `rows` copies of a checked number.
void fill_on_host(View& view, nb::handle value, const Adaptation::Number& number, int64_t rows);

}  // namespace tilewright::python
