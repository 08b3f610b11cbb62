// A program that does what each line of its input says, and answers with a line. Sizes are in MiB.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <mutex>
#include <sstream>
#include <thread>

#include "include/vramtrace.h"
#include "tests/scenarios/programs/scenario.h"

namespace {

std::istringstream words;
std::vector<std::function<CUresult()>> releases;  // Of the live blocks, the latest last.
std::mutex alerts_mutex;
std::string alerts;
std::atomic<int> clean_ups{0};
volatile sig_atomic_t child_signals = 0;
CUstream stream = nullptr;

std::string Word() {
  std::string word;
  words >> word;
  return word;
}
int Number() { return std::stoi(Word()); }
size_t Bytes() { return std::stoull(Word()) * kMiB; }

template <class... Values>
std::string Say(Values... values) {
  std::string line;
  ((line += (line.empty() ? "" : " ") + std::to_string(values)), ...);
  return line;
}

std::string Keep(CUresult result, std::function<CUresult()> release) {
  if (result == CUDA_SUCCESS) releases.push_back(std::move(release));
  return Say(result);
}

std::string Take(const std::string& kind, size_t bytes) {
  CUdeviceptr address = 0;
  if (kind == "plain" || kind == "managed") {
    const CUresult result = kind == "plain" ? cuMemAlloc(&address, bytes)
                                            : cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL);
    return Keep(result, [address] { return cuMemFree(address); });
  }
  if (kind == "pitched") {
    size_t pitch = 0;
    const CUresult result = cuMemAllocPitch(&address, &pitch, 1000, bytes / 1024, 4);
    return Keep(result, [address] { return cuMemFree(address); });
  }
  if (kind == "pool") {
    const CUresult result = cuMemAllocAsync(&address, bytes, nullptr);
    return Keep(result, [address] { return cuMemFreeAsync(address, nullptr); });
  }
  if (kind == "array") {
    CUarray array = nullptr;
    const CUDA_ARRAY_DESCRIPTOR shape{1024, bytes / 4096, CU_AD_FORMAT_FLOAT, 1};
    const CUresult result = cuArrayCreate(&array, &shape);
    return Keep(result, [array] { return cuArrayDestroy(array); });
  }
  if (kind == "vmm") {
    CUmemGenericAllocationHandle handle = 0;
    const CUmemAllocationProp where{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    const CUresult result = cuMemCreate(&handle, bytes, &where, 0);
    return Keep(result, [handle] { return cuMemRelease(handle); });
  }
  if (kind == "registered") {
    void* host = std::aligned_alloc(4096, bytes);
    return Keep(cuMemHostRegister(host, bytes, 0), [host] { return cuMemHostUnregister(host); });
  }
  void* host = nullptr;
  const CUresult result = cuMemHostAlloc(&host, bytes, 0);
  return Keep(result, [host] { return cuMemFreeHost(host); });
}

CUresult FreeLatest() {
  const CUresult result = releases.back()();
  releases.pop_back();
  return result;
}

// Each thread asks for `bytes` again and again. Gives how many requests succeeded.
int Race(size_t bytes, int rounds, bool frees) {
  constexpr int kThreads = 8;
  CUcontext context = nullptr;
  CHECK(cuCtxGetCurrent(&context));
  std::atomic<int> successes{0};
  std::atomic<int> ready{0};
  const auto work = [&] {
    CHECK(cuCtxSetCurrent(context));
    for (++ready; ready < kThreads;) std::this_thread::yield();
    for (int round = 0; round < rounds; ++round) {
      CUdeviceptr address = 0;
      if (cuMemAlloc(&address, bytes) != CUDA_SUCCESS) continue;
      ++successes;
      if (frees) CHECK(cuMemFree(address));
    }
  };
  std::vector<std::thread> threads(kThreads);
  for (std::thread& thread : threads) thread = std::thread(work);
  for (std::thread& thread : threads) thread.join();
  return successes;
}

std::string DoCuda(const std::string& command) {
  if (command == "use") return Say(UseDevice(Number()) != nullptr);
  if (command == "free") return Say(FreeLatest());
  if (command == "reset") return Say(cuDevicePrimaryCtxReset(0));
  if (command == "take") {
    const std::string kind = Word();
    return Take(kind, Bytes());
  }
  if (command == "cycle" || command == "race" || command == "race_and_free") {
    const size_t bytes = Bytes();
    const int rounds = Number();
    if (command != "cycle") return Say(Race(bytes, rounds, command != "race"));
    for (int round = 0; round < rounds; ++round) CHECK(cuMemFree(Allocate(bytes)));
    return Say(0);
  }
  if (command == "info") {
    size_t sizes[3]{};
    CHECK(cuMemGetInfo(&sizes[0], &sizes[1]));
    CHECK(cuDeviceTotalMem(&sizes[2], 0));
    return Say(sizes[0] / kMiB, sizes[1] / kMiB, sizes[2] / kMiB);
  }
  if (command == "hoard") {
    CUmemoryPool pool = nullptr;
    cuuint64_t threshold = UINT64_MAX;
    CHECK(cuDeviceGetDefaultMemPool(&pool, 0));
    return Say(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  }
  if (command == "begin_capture") {
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return Say(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  }
  CUgraph graph = nullptr;
  if (command == "end_capture") return Say(cuStreamEndCapture(stream, &graph));
  return command == "sync" ? Say(cuCtxSynchronize()) : "";
}

std::string DoProcess(const std::string& command) {
  if (command == "setenv") {
    const std::string name = Word();
    return Say(setenv(name.c_str(), Word().c_str(), 1));
  }
  if (command == "touch") {
    static std::vector<char> ballast;
    ballast.assign(Bytes(), 1);
    return Say(0);
  }
  if (command == "count_sigchld")
    return Say(std::signal(SIGCHLD, [](int) { child_signals = child_signals + 1; }) == SIG_ERR);
  if (command == "ignore_sigchld") return Say(std::signal(SIGCHLD, SIG_IGN) == SIG_ERR);
  if (command == "ignore_sigterm") return Say(std::signal(SIGTERM, SIG_IGN) == SIG_ERR);
  if (command == "children") return Say(child_signals, waitpid(-1, nullptr, WNOHANG));
  if (command == "fork") {
    int failures = 0;
    for (int left = Number(); left > 0; --left) {
      const pid_t child = fork();
      if (child == 0)
        std::exit(dlopen("libnvidia-ml.so.1", RTLD_NOW) == nullptr || vramtrace_remove_callback(999) >= 0);
      int status = -1;
      waitpid(child, &status, 0);
      failures += status != 0 ? 1 : 0;
    }
    return Say(failures);
  }
  if (command == "grow") {
    for (;; usleep(20'000)) Allocate(kMiB);
  }
  if (command == "exit") std::exit(Number());
  while (command == "hang") pause();
  return "";
}

void OnAlert(const vramtrace_alert* alert, void* tag) {
  const std::lock_guard lock(alerts_mutex);
  alerts += std::string(static_cast<const char*>(tag)) + alert->kind + ':' +
            std::to_string(alert->bytes / kMiB) + ' ';
}

// As a cache does, it gives up a block; and as it may, it calls the API.
uint64_t OnCleanUp(int device, int aggressive, void* context) {
  vramtrace_usage before{};
  vramtrace_usage after{};
  CHECK(cuCtxSetCurrent(static_cast<CUcontext>(context)));
  CHECK(vramtrace_get_usage(device, &before));
  CHECK(FreeLatest());
  CHECK(vramtrace_get_usage(device, &after));
  clean_ups += aggressive != 0 ? 100 : 1;
  return before.live_bytes - after.live_bytes;
}

std::string DoApi(const std::string& command) {
  if (command == "usage") {
    vramtrace_usage use{};
    const int result = vramtrace_get_usage(Number(), &use);
    return Say(result, use.live_bytes / kMiB, use.idle_bytes / kMiB, use.total_bytes / kMiB,
               use.free_bytes / kMiB, use.peak_bytes / kMiB, use.allocations, use.frees, use.failures,
               use.status, use.device);
  }
  if (command == "fits") return Say(vramtrace_would_fit(VRAMTRACE_CURRENT_DEVICE, Bytes()));
  if (command == "reset_peak") return Say(vramtrace_reset_peak(0));
  if (command == "pause") return Say(vramtrace_pause());
  if (command == "resume") return Say(vramtrace_resume());
  if (command == "snapshot") return Say(vramtrace_snapshot(Word().c_str()));
  if (command == "end_phase") return Say(vramtrace_end_phase());
  if (command == "remove") return Say(vramtrace_remove_callback(Number()));
  if (command == "listen") return Say(vramtrace_add_alert_callback(OnAlert, const_cast<char*>("on_")));
  if (command == "caught") {
    const size_t bytes = Bytes();
    return Say(vramtrace_report_oom(VRAMTRACE_CURRENT_DEVICE, bytes, Word().c_str()));
  }
  if (command == "phase") {
    const vramtrace_attribute attributes[] = {{"batch", "32"}, {"note", "two\nlines"}};
    return Say(vramtrace_begin_phase(Word().c_str(), attributes, 2));
  }
  if (command == "threshold") {
    const std::string name = Word();
    return Say(vramtrace_set_threshold(name.c_str(), Word().c_str()));
  }
  if (command == "offer_clean_up") {
    CUcontext context = nullptr;
    CHECK(cuCtxGetCurrent(&context));
    return Say(vramtrace_add_clean_up_callback(OnCleanUp, context));
  }
  if (command == "clean_up") {
    uint64_t released = 0;
    const int result = vramtrace_clean_up(0, Number(), &released);
    return Say(result, released / kMiB);
  }
  if (command == "clean_ups") return Say(clean_ups.load());
  const std::lock_guard lock(alerts_mutex);
  return command == "alerts" ? alerts + '.' : "";
}

void Obey(const std::string& line) {
  for (const auto group : {DoCuda, DoProcess, DoApi}) {
    words = std::istringstream(line);
    const std::string answer = group(Word());
    if (!answer.empty()) return void(std::cout << answer << std::endl);
  }
  std::abort();
}

// With arguments, those are the lines.
SCENARIO(obey, kDriven) {
  for (const std::string& line : Arguments()) Obey(line);
  for (std::string line; Arguments().empty() && std::getline(std::cin, line);) Obey(line);
}

}  // namespace
