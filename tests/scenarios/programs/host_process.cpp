// What programs do with processes, signals, threads and descriptors, none of which the shim may disturb.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <thread>

#include "memory_helpers.h"

namespace {

CUcontext context;

void Churn(int blocks) {
  for (int i = 0; i < blocks; ++i) {
    const Range range("churn " + std::to_string(i));
    CHECK(cuMemFree(Allocate(kMiB + i)));
  }
}

std::thread ChurningThread(int blocks) {
  return std::thread([=] {
    CHECK(cuCtxSetCurrent(context));
    Churn(blocks);
  });
}

int StatusOf(pid_t child) {
  int status = 0;
  CHECK(waitpid(child, &status, 0) != child);
  return status;
}

void* RunOnStack(size_t stack_bytes, void* (*body)(void*)) {
  pthread_attr_t attributes;
  pthread_t thread{};
  void* result = nullptr;
  pthread_attr_init(&attributes);
  CHECK(pthread_attr_setstacksize(&attributes, stack_bytes));
  CHECK(pthread_create(&thread, &attributes, body, nullptr));
  CHECK(pthread_join(thread, &result));
  pthread_attr_destroy(&attributes);
  return result;
}

struct SaysWhenDestroyed {
  ~SaysWhenDestroyed() { std::puts("destroyed"); }
};

struct FreedLate {
  CUdeviceptr address = Allocate(2 * kMiB);
  ~FreedLate() { CHECK(cuMemFree(address)); }
};

void PrintSignalState() {
  sigset_t blocked;
  stack_t alternate{};
  pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
  sigaltstack(nullptr, &alternate);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    const char* handler =
        action.sa_handler == SIG_DFL ? "default" : (action.sa_handler == SIG_IGN ? "ignored" : "handled");
    std::printf("%d %s %d\n", number, handler, sigismember(&blocked, number));
  }
  std::printf("alternate stack %zu\n", alternate.ss_size);
}

}  // namespace

SCENARIO(errno_and_dlerror_survive, kOnSimulator) {
  CHECK(dlsym(RTLD_DEFAULT, "no_such_function") != nullptr);
  UseDevice();
  std::printf("pending after start-up: %d\n", dlerror() != nullptr);
  CHECK(dlsym(RTLD_DEFAULT, "no_such_function") != nullptr);
  std::vector<int> seen;
  seen.reserve(8);
  const auto keeps_errno = [&](auto call) {
    errno = EDOM;
    call();
    seen.push_back(errno);
  };
  CUdeviceptr address = 0;
  keeps_errno([&] { address = Allocate(kMiB); });
  keeps_errno([&] { cuMemFree(address); });
  keeps_errno([&] { AllocateOn(nullptr, kMiB); });
  keeps_errno([&] { cuCtxSynchronize(); });
  keeps_errno([&] { cuMemAlloc(&address, kGiB * kGiB); });
  std::printf("pending after the calls: %d\n", dlerror() != nullptr);
  for (const int error : seen) std::printf("errno %d\n", error);
  Expect("devices.0.failures", 1);
}

SCENARIO(fork_under_load, kOnSimulator) {
  context = UseDevice();
  CHECK(cuMemFree(Allocate(kGiB)));  // The order in which threads' calls overlap must not decide the peak.
  const CUdeviceptr parents = Allocate(2 * kMiB);
  const Range inherited("inherited");
  std::thread threads[] = {ChurningThread(3000), ChurningThread(3000)};
  for (int i = 0; i < 100; ++i) {
    // A raw fork runs no handlers, so its child may not even allocate on the heap.
    const bool is_raw = i % 4 == 3;
    const auto child = is_raw ? static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) : fork();
    if (child == 0) {
      if (is_raw) _exit(7);
      nvtxRangePop();
      nvtxRangePushA("in the child");
      CHECK_FAILS(cuMemFree(parents), CUDA_ERROR_NOT_INITIALIZED);
      CHECK_FAILS(cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
      if (i % 4 == 0) std::exit(7);
      if (i % 4 == 1) execlp("sh", "sh", "-c", "exit 7", nullptr);
      _exit(7);
    }
    CHECK_FAILS(StatusOf(child), 7 << 8);
  }
  for (std::thread& thread : threads) thread.join();
  Expect("devices.0.allocations", 6002);
  Expect("devices.0.live_bytes", 2 * kMiB);
}

// MEGABYTES
SCENARIO(hold, kDriven) {
  UseDevice();
  Allocate(std::stoul(Arguments().at(0)) * kMiB);
}

// Each process, and each program image in one, holds another amount.
SCENARIO(family, kDriven) {
  const auto become = [](const char* megabytes) {
    execl("/proc/self/exe", "host_process", "hold", megabytes, nullptr);
  };
  const pid_t early = fork();
  UseDevice();
  Allocate(early == 0 ? 2 * kMiB : 4 * kMiB);
  if (early == 0) std::exit(0);
  CHECK(StatusOf(early));
  const pid_t late = fork();
  if (late == 0) become("6");
  CHECK(StatusOf(late));
  become("8");
}

SCENARIO(signal_state, kAnywhere) {
  PrintSignalState();
  UseDevice();
  Churn(10);
  CUdeviceptr address = 0;
  CHECK_FAILS(cuMemAlloc(&address, kGiB * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
  PrintSignalState();
  Expect("devices.0.allocations", 10);
}

// The signal is blocked only after CUDA has started, so any thread of ours that could take it would.
SCENARIO(sigwait_shutdown, kOnSimulator) {
  UseDevice();
  Churn(10);
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  kill(getpid(), SIGTERM);
  Churn(10);
  int received = 0;
  CHECK(sigwait(&wanted, &received));
  CHECK_FAILS(received, SIGTERM);
  Expect("devices.0.allocations", 20);
}

SCENARIO(aborts, kDriven) {
  UseDevice();
  Allocate(2 * kMiB);
  std::abort();
}

// The process ends only when its last thread does, and ours must not keep it.
SCENARIO(main_thread_exits_first, kOnSimulator) {
  context = UseDevice();
  Expect("devices.0.allocations", 100);
  ChurningThread(100).detach();
  pthread_exit(nullptr);
}

SCENARIO(frees_at_exit, kOnSimulator) {
  context = UseDevice();
  static const FreedLate in_a_static;
  static const CUdeviceptr in_a_handler = Allocate(2 * kMiB);
  std::atexit([] { CHECK(cuMemFree(in_a_handler)); });
  thread_local const FreedLate in_main_tls;
  std::thread([] {
    CHECK(cuCtxSetCurrent(context));
    thread_local const FreedLate in_tls;
    // Made after the shim's own key, so its destructor runs after the shim's.
    pthread_key_t key{};
    pthread_key_create(&key, [](void* address) { CHECK(cuMemFree(reinterpret_cast<CUdeviceptr>(address))); });
    pthread_setspecific(key, reinterpret_cast<void*>(Allocate(2 * kMiB)));
  }).join();
  Expect("devices.0.frees", 5);
  Expect("devices.0.live_bytes", 0);
}

SCENARIO(exits_while_a_thread_allocates, kDriven) {
  frees_at_exit();
  static std::atomic<int> rounds{0};
  std::thread([] {
    for (cuCtxSetCurrent(context);; ++rounds) {
      CUdeviceptr address = 0;
      if (cuMemAlloc(&address, kMiB) == CUDA_SUCCESS) cuMemFree(address);
    }
  }).detach();
  while (rounds < 100) std::this_thread::yield();
}

SCENARIO(small_stacks, kOnSimulator) {
  RunOnStack(64 * kKiB, [](void*) -> void* {
    const Range range("on a small stack");
    UseDevice();
    Allocate(2 * kMiB);
    CUdeviceptr address = 0;
    CHECK_FAILS(cuMemAlloc(&address, 100 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
    return nullptr;
  });
  Expect("devices.0.live_bytes", 2 * kMiB);
}

SCENARIO(short_threads, kDriven) {
  context = UseDevice();
  for (int i = 0; i < 10'000; ++i) {
    RunOnStack(64 * kKiB, [](void*) -> void* {
      CHECK(cuCtxSetCurrent(context));
      Churn(1);
      return nullptr;
    });
  }
}

// The driver has freed the block and is blocking, as it does while kernels run.
SCENARIO(cancelled_in_the_driver, kDriven) {
  context = UseDevice();
  void* result = RunOnStack(kMiB, [](void*) -> void* {
    const SaysWhenDestroyed cleanup;
    CHECK(cuCtxSetCurrent(context));
    const CUdeviceptr address = Allocate(2 * kMiB);
    pthread_cancel(pthread_self());
    cuMemFree(address);
    return nullptr;
  });
  CHECK(result != PTHREAD_CANCELED);
  Allocate(4 * kMiB);
}

// None of these calls is a cancellation point without the shim, whatever it has to do on a thread's first.
SCENARIO(cancellation_stays_pending, kOnSimulator) {
  context = UseDevice();
  static bool finished = false;
  const auto body = [](void*) -> void* {
    pthread_cancel(pthread_self());
    CHECK(cuCtxSetCurrent(context));
    Churn(5000);
    CUdeviceptr address = 0;
    CHECK_FAILS(cuMemAlloc(&address, 100 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
    finished = true;
    pthread_testcancel();
    return nullptr;
  };
  // NVTX's own first call opens a library.
  nvtxRangePushA("first");
  CHECK(RunOnStack(kMiB, body) != PTHREAD_CANCELED || !finished);
  Expect("devices.0.allocations", 5000);
}

// One thread allocates under a mutex that others wait for while they hold the loader's locks.
SCENARIO(loader_lock_inversion, kOnSimulator) {
  static std::mutex mutex;
  std::atomic<bool> done{false};
  std::atomic<bool> in_callback{false};
  CHECK(cuInit(0));
  mutex.lock();
  std::thread iterating([&] {
    const auto wait = [](dl_phdr_info*, size_t, void* flag) {
      *static_cast<std::atomic<bool>*>(flag) = true;
      const std::lock_guard lock(mutex);
      return 1;
    };
    while (!done) dl_iterate_phdr(wait, &in_callback);
  });
  while (!in_callback) std::this_thread::yield();
  UseDevice();
  Allocate(kMiB);
  mutex.unlock();
  std::thread loading([&] {
    for (int i = 0; i < 200; ++i) CHECK(dlclose(dlopen("libfirst_plugin.so", RTLD_NOW)));
  });
  for (int i = 0; i < 2000; ++i) {
    const std::lock_guard lock(mutex);
    CHECK(cuMemFree(Allocate(kMiB)));
  }
  done = true;
  iterating.join();
  loading.join();
  Expect("devices.0.allocations", 2001);
}

SCENARIO(reuses_every_descriptor, kDriven) {
  context = UseDevice();
  Churn(100);
  std::printf("lowest free descriptor %d\n", dup(0));
  for (int descriptor = 2; descriptor < 1024; ++descriptor) close(descriptor);
  CHECK(mkdir(Arguments().at(0).c_str(), 0700) != 0 && errno != EEXIST);
  CHECK(chdir(Arguments().at(0).c_str()));
  for (int i = 0; i < 100; ++i) {
    const int file = open(std::to_string(i).c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    CHECK(file != i + 2 || write(file, "intact", 6) != 6);
  }
  ChurningThread(20'000).join();
  CUdeviceptr address = 0;
  CHECK_FAILS(cuMemAlloc(&address, 100 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
  for (int i = 0; i < 100; ++i) CHECK(close(i + 2));
}

// For a sampler that runs as often as it can.
SCENARIO(captures_all_the_time, kDriven) {
  UseDevice();
  CUstream stream = NewStream();
  AllocateOn(stream, kMiB);
  for (int i = 0; i < 200; ++i) {
    CHECK(cuGraphDestroy(Captured(stream, [&] {
      CHECK(cuMemFreeAsync(AllocateOn(stream, kMiB), stream));
      usleep(1000);
    })));
  }
}
