#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/generation.h"
#include "server/metrics.h"

namespace tilewright::server {

// Stands between the engine's thread and all others: it admits requests, hands them to the engine between steps, and
// keeps their tokens until they are taken. The engine never waits for a reader, and no reader waits for a step.
class Dispatcher final : public GenerationService {
 public:
  explicit Dispatcher(Metrics& metrics) : metrics_(metrics) {}

  // Comes before any call of the service.
  void open(ServedModel model, const Engine& engine);
  // Drives `engine` on the calling thread until `stop`, and sleeps while there is nothing to do. If the engine throws,
  // every request fails with its message, and so does this.
  void run(Engine& engine);
  void stop();
  // Fails every request with this message, and all later ones. It needs nothing of the engine's thread.
  void fail_all(const std::string& message);

  const ServedModel& model() const override { return model_; }
  std::unique_ptr<Generation> submit(std::vector<Request> requests, Wake wake, Hold hold) override;
  bool flush_cache() override;

 private:
  struct RequestState;
  struct Submission;
  class Handle;

  // One request of a submission.
  struct Job {
    RequestState& state() const;

    std::shared_ptr<Submission> submission;
    size_t index;
  };

  bool take_work(Engine& engine);
  void deliver(StepResult& result, const Engine& engine);

  // These need the lock.
  const Job* find_live(RequestId id) const;
  void deliver(Output& output, const Job& job);
  void cancel(const Job& job, std::string_view reason);
  void end(const Job& job, std::string_view reason);
  void publish_load(const Engine* engine = nullptr);

  Metrics& metrics_;
  ServedModel model_;

  // Guards all below, and every Submission. It is never held during a step or a wake.
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::vector<Job> arrivals_;
  std::vector<RequestId> cancellations_;
  bool must_flush_ = false, must_stop_ = false;
  std::map<RequestId, Job> jobs_;  // that the engine has
  int64_t live_ = 0;               // admitted, and not ended
  EngineStatus status_;
  std::optional<std::string> failure_;
};

}  // namespace tilewright::server
