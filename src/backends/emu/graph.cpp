#include "backends/emu/graph.h"

#include <utility>
#include <vector>

namespace tilewright::emu {
namespace {

struct RecordedGraph final : Graph {
  void replay(Stream) override {
    for (const auto& node : nodes) run_or_capture(node);
  }

  std::vector<std::function<void()>> nodes;
};

thread_local RecordedGraph* recording = nullptr;

}  // namespace

std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) {
  auto graph = std::make_unique<RecordedGraph>();
  recording = graph.get();
  try {
    enqueue();
  } catch (...) {
    recording = nullptr;
    throw;
  }
  recording = nullptr;
  return graph;
}

bool is_capturing() { return recording != nullptr; }

void run_or_capture(std::function<void()> work) {
  if (recording == nullptr) return work();
  recording->nodes.push_back(std::move(work));
}

}  // namespace tilewright::emu
