#pragma once

namespace tilewright::cli {

// From now on, Ctrl-C, SIGTERM and SIGHUP only ask the program to stop. A second one ends it at once.
void defer_interruptions();
// Safe across threads.
bool is_interrupted();
// If one of those signals has come, ends the program by it, which is how a shell learns of it.
void end_if_interrupted();

}  // namespace tilewright::cli
