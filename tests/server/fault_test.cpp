// A device that fails while the server is using it.
#include <curl/curl.h>

#include <atomic>
#include <future>
#include <thread>

#include "server/server.h"
#include "tests/engine/mock_engine.h"

namespace tilewright::server {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr int64_t kContext = 8192;
constexpr int64_t kChoices = 100;

// Gives the status line, the headers and the body. `on_data` is called as each piece comes.
std::string fetch(const std::string& url, const std::string& body = "", const std::function<void()>& on_data = [] {}) {
  std::string reply;
  std::function<void(std::string_view)> take = [&](std::string_view piece) {
    reply += piece;
    on_data();
  };
  const curl_write_callback write = [](char* data, size_t, size_t size, void* taker) {
    (*static_cast<decltype(take)*>(taker))({data, size});
    return size;
  };
  const std::unique_ptr<CURL, void (*)(CURL*)> client(curl_easy_init(), curl_easy_cleanup);
  curl_easy_setopt(client.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(client.get(), CURLOPT_PROXY, "");
  curl_easy_setopt(client.get(), CURLOPT_HEADER, 1L);
  curl_easy_setopt(client.get(), CURLOPT_WRITEFUNCTION, write);
  curl_easy_setopt(client.get(), CURLOPT_WRITEDATA, &take);
  if (!body.empty()) curl_easy_setopt(client.get(), CURLOPT_POSTFIELDS, body.c_str());
  EXPECT_EQ(curl_easy_perform(client.get()), CURLE_OK);
  return reply;
}

// A million steps or so, which is far more than the test lasts.
std::string long_request(bool streams) {
  return fmt::format(R"({{"prompt": [1], "max_tokens": {}, "n": {}, "stream": {}}})", kContext - 1, kChoices, streams);
}

class DeviceFault : public test::MockEngine {};
INSTANTIATE_TEST_SUITE_P(Vendor, DeviceFault, testing::Values("cuda"), [](const auto& test) { return test.param; });

TEST_P(DeviceFault, FailsTheStreamsAndTheWaitingRequestsByNameAndEndsTheServer) {
  // Its entry is made now, so that only its value changes while the engine's thread reads it.
  int& status_of_wait = state_->injected["cuEventSynchronize"];
  std::promise<void> ready, streaming;
  const auto load = [&] {
    return LoadedModel{{.vocabulary = 64, .context = kContext, .max_requests = 2 * kChoices}, start({}, kContext)};
  };
  Server server({.port = 0}, {.load = load, .on_ready = [&](const LoadedModel&) { ready.set_value(); }});
  const std::string url = server.http().url();
  auto ending = std::async(std::launch::async, [&] { return test::error_of([&] { server.run(); }); });
  ASSERT_EQ(ready.get_future().wait_for(std::chrono::minutes(10)), std::future_status::ready) << ending.get();

  std::once_flag once;
  const auto on_data = [&] { std::call_once(once, [&] { streaming.set_value(); }); };
  auto stream = std::async(std::launch::async, fetch, url + "/v1/completions", long_request(true), on_data);
  streaming.get_future().wait();
  auto whole = std::async(std::launch::async, [&] { return fetch(url + "/v1/completions", long_request(false)); });
  const auto both_are_queued = testing::Matches(testing::ContainsRegex("requests_waiting 1[0-9][0-9]"));
  while (!both_are_queued(fetch(url + "/metrics"))) std::this_thread::yield();
  std::atomic_ref<int>(status_of_wait).store(test::kLaunchFailed);

  const auto names_the_fault = AllOf(HasSubstr("the device failed"), HasSubstr("cuEventSynchronize failed"));
  const std::string streamed = stream.get();
  EXPECT_THAT(streamed, AllOf(StartsWith("HTTP/1.1 200"), Not(HasSubstr("[DONE]"))));
  EXPECT_THAT(streamed.substr(streamed.rfind("data: ")), AllOf(StartsWith(R"(data: {"error")"), names_the_fault));
  EXPECT_THAT(whole.get(), AllOf(StartsWith("HTTP/1.1 500"), names_the_fault));
  EXPECT_THAT(ending.get(), HasSubstr("cuEventSynchronize failed"));
}

}  // namespace
}  // namespace tilewright::server
