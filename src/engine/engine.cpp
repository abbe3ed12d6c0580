#include "engine/engine.h"

#include <utility>

#include "engine/distributed/cluster.h"
#include "engine/distributed/message.h"

namespace tilewright {
namespace {

// Only rank 0 knows the limits, since they may depend on the prompts. It first fetches and checks the files, so that
// their progress and their faults are told once.
EngineLimits announced(const EngineLimits& limits, ModelFiles& files, const RunOptions& options, Cluster* cluster) {
  if (cluster == nullptr) return limits;
  if (!options.random_weights) const Checkpoint checked(files);
  cluster->world().all_gather(MessageWriter().put(limits).take());
  return limits;
}

}  // namespace

Engine::Engine(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits,
               const RunOptions& options, Cluster* cluster)
    : vocabulary_(config.vocabulary),
      replica_(runtime, files, config, announced(limits, files, options, cluster), options, cluster),
      remotes_(cluster, replica_.status()) {}

EngineStatus Engine::status() const { return replica_.status() += remotes_.status(); }

void Engine::flush_cache() {
  replica_.flush_cache();
  remotes_.flush_cache();
}

RequestId Engine::add(Request request) {
  check_request(request, vocabulary_, limits().context);
  if (!remotes_.take_if_less_busy(replica_.unfinished(), next_id_, request)) replica_.add(next_id_, std::move(request));
  return next_id_++;
}

void Engine::cancel(RequestId id) {
  if (!remotes_.cancel(id)) replica_.cancel(id);
}

StepResult Engine::step() {
  const bool is_idle = replica_.idle();
  StepResult result = is_idle ? StepResult() : replica_.step();
  remotes_.collect(result, is_idle);
  return result;
}

EngineLimits limits_from_rank_0(Cluster& cluster) {
  return MessageReader(cluster.world().all_gather("").front()).get<EngineLimits>();
}

void run_worker(Cluster& cluster, const std::string& model, const std::string& device, const Deployment& deployment) {
  const auto limits = limits_from_rank_0(cluster);
  Runtime runtime(cluster.device_name(device));
  ModelFiles files(model, {}, deployment.revision);
  if (cluster.rank_in_replica() == 0) {
    Replica replica(runtime, files, ModelConfig::read_with_tokenizer(files, deployment), limits, deployment.run,
                    &cluster);
    serve_rank_0(replica, cluster.world());
  } else {
    const ModelConfig config = ModelConfig::read(files, deployment.precision, deployment.config_overrides);
    ModelRunner runner(runtime, files, config, limits, deployment.run, &cluster);
    serve_driver(runner, cluster);
  }
}

}  // namespace tilewright
