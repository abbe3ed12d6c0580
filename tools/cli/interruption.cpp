#include "tools/cli/interruption.h"

#include <atomic>
#include <csignal>

namespace tilewright::cli {
namespace {

std::atomic<int> received_signal = 0;

}  // namespace

void defer_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int number) { received_signal = number; };
  action.sa_flags = SA_RESTART | SA_RESETHAND;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before{};
    sigaction(number, nullptr, &before);
    // As it is under nohup.
    if (before.sa_handler != SIG_IGN) sigaction(number, &action, nullptr);
  }
}

bool is_interrupted() { return received_signal != 0; }

void end_if_interrupted() {
  if (is_interrupted()) std::raise(received_signal);
}

}  // namespace tilewright::cli
