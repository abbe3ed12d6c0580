#pragma once

// The child's side of a trial process.
namespace tilewright {

// All that a trial process does.
[[noreturn]] void serve_trials();

// For the start of `main`, in a program that holds the kernels itself and not through libtilewright. In a trial process
// it never returns. Otherwise it makes this program the one that trial processes run.
void enable_trials_in_program(int argc, char** argv);

}  // namespace tilewright
