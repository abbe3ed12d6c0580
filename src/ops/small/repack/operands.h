#pragma once

#include "plan/declaration.h"

// From a checkpoint's 4-bit matrix to the one operand that the GEMMs take: templates/formats/checkpoint_layouts.h to
// packed_layout.h. Unless `experts` is 0, every operand has that as a leading dimension. No size varies.
namespace tilewright::repack {

enum Operand { kValues, kScales, kZeroPoints, kRowScales, kOut };

// Its forms follow from the table of formats.
Declaration declaration();

}  // namespace tilewright::repack
