#pragma once

#include <cstddef>

#include "templates/small/quantize_args.h"

// The host's side of templates/small/quantize_spans.h.
namespace tilewright::quantize {

// For thread blocks of `threads`. `block` matters only with Scaling::block.
tw::quantize::SpanArgs span_args(const tw::quantize::Args& matrix, int threads, int block = 0);

size_t span_workspace_bytes(tw::Scaling scaling);
// Whether a launch must measure the rows first.
bool needs_measuring(const tw::quantize::SpanArgs& args);

// Calls launch(args) once or twice.
template <class Launch>
void for_each_span_launch(tw::quantize::SpanArgs args, void* workspace, const Launch& launch) {
  if (needs_measuring(args)) {
    args.maxima = static_cast<float*>(workspace);
    args.measures = true;
    launch(args);
    args.measures = false;
  }
  launch(args);
}

}  // namespace tilewright::quantize
