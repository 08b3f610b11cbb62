// Usage: stack_hazards SCENARIO SEED [old-glibc]
// Compares the unwinders on stacks that are hard to unwind or to recognise, and prints the probe's totals.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "tests/stack/call_chains.h"
#include "tests/stack/probe.h"

namespace {

using Functions = std::vector<LinkFunction>;

std::minstd_rand generator;
#ifdef __x86_64__
bool trust_libunwind = true;
#else
bool trust_libunwind = false;  // It cannot read signed return addresses.
#endif

void Require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "Expected that %s\n", what);
  std::_Exit(1);
}

void Compare(const Link* = nullptr) { ProbeCompare(trust_libunwind); }

// Every chain then ends at the same address, above return addresses that earlier chains left behind.
void CompareAtFixedDepth(const Link* link) {
  void* area = alloca(reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - link->bytes);
  Compare();
  KeepAlive<0>(area);
}

void RunChains(const Functions& functions, size_t max_length, int count, LinkFunction last = Compare) {
  const uintptr_t fixed_depth = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - 16384;
  std::vector<Link> chain;
  while (count-- > 0) {
    chain.resize(1 + generator() % max_length);
    for (Link& link : chain) link = {functions[generator() % functions.size()], 16 * (1 + generator() % 6)};
    chain.push_back({last, fixed_depth});
    CallLink(chain.data());
  }
}

const Functions& Plain() {
  static const Functions functions{PlainFrame<0>, PlainFrame<1>, PlainFrame<4>, PlainFrame<5>};
  return functions;
}

const Functions& Mixed() {
  static const Functions functions{PlainFrame<0>, AllocaFrame<0>, AlignedFrame<0>, AlignedAllocaFrame<0>};
  return functions;
}

// Loops with breaks in them, so that the memo's guess at the next stack is often right and often wrong.
void Loops() {
  for (int round = 0; round < 400; ++round) {
    generator.seed(1 + round / 4 % 3);
    RunChains(Plain(), 6, 20 + round % 7);
  }
}

void NestedHook(const Link* link) {
  static const Link* next = nullptr;
  next = link + 1;
  ProbeCallBack([] { CallLink(next); });
}

void Signals() {
  static volatile sig_atomic_t handled = 0;
  static std::array<char, 1 << 18> alternate;
  const stack_t stack{alternate.data(), 0, alternate.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action {};
  action.sa_handler = [](int) {
    Compare();
    handled = handled + 1;
  };
  Compare();  // So that nothing is loaded inside a handler.
  for (const int flags : {0, SA_ONSTACK}) {
    action.sa_flags = flags;
    sigaction(SIGALRM, &action, nullptr);
    RunChains(Mixed(), 4, 500, [](const Link*) { raise(SIGALRM); });
    // These arrive at any instruction, in prologues and epilogues too.
    RunChains(Mixed(), 4, 200, [](const Link*) {
      const Link busy[] = {{AllocaFrame<1>, 32}, {PlainFrame<2>}, {[](const Link*) {}}};
      const itimerval soon{{}, {0, 100}};
      const int before = handled;
      setitimer(ITIMER_REAL, &soon, nullptr);
      while (handled == before) CallLink(busy);
    });
  }
}

// Each fiber starts on another thread and moves to this one. Its stack is unmapped afterwards.
void Fibers() {
  static ucontext_t fiber;
  static ucontext_t home;
  for (int round = 0; round < 40; ++round) {
    const size_t bytes = (1 + generator() % 3) << 17;
    void* stack = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    getcontext(&fiber);
    fiber.uc_stack = {stack, 0, bytes};
    fiber.uc_link = &home;
    const auto body = [] {
      RunChains(Mixed(), 3, 1, [](const Link*) {
        swapcontext(&fiber, &home);
        RunChains(Mixed(), 3, 100);
      });
    };
    makecontext(&fiber, body, 0);
    std::thread([] { swapcontext(&home, &fiber); }).join();
    swapcontext(&home, &fiber);
    munmap(stack, bytes);
    RunChains(Mixed(), 3, 10);
  }
}

void Reload() {
  // The twin leaves the very same words on the stack as the first; the large one has another frame rule.
  constexpr std::array kPlugins{PLUGIN_FOLDER "/libstack_small_plugin.so",
                                PLUGIN_FOLDER "/libstack_twin_plugin.so",
                                PLUGIN_FOLDER "/libstack_large_plugin.so"};
  trust_libunwind = false;  // Its cache outlives a library.
  static void (*call_through)(void (*)()) = nullptr;
  int reuses = 0;
  for (int round = 0; round < 40; ++round) {
    void* plugin = dlopen(kPlugins[round % kPlugins.size()], RTLD_NOW);
    Require(plugin != nullptr, "the plugin loads");
    const auto function = reinterpret_cast<decltype(call_through)>(dlsym(plugin, "CallThroughPlugin"));
    reuses += function == call_through ? 1 : 0;
    call_through = function;
    RunChains(Plain(), 2, 50, [](const Link*) { call_through([] { Compare(); }); });
    dlclose(plugin);
    ProbeForgetUnloadedCode();
  }
  Require(reuses > 0, "one plugin takes the other's address");
}

extern "C" void FrameFromOddRegister(const Link* link);
extern "C" void FrameWithoutCfi(const Link* link);
extern "C" void FrameWithWrongCfi(void (*callback)(), void* wild);
#ifdef __x86_64__
// Of FrameWithoutCfi.
constexpr size_t kCodeBytes = 9;
constexpr size_t kReturnOffset = 7;
asm(R"(
  .pushsection .text
FrameFromOddRegister:
  .cfi_startproc
  push %rbx
  .cfi_def_cfa_offset 16
  .cfi_offset %rbx, -16
  mov %rsp, %rbx
  .cfi_def_cfa_register %rbx
  sub 8(%rdi), %rsp
  add $16, %rdi
  call *(%rdi)
  mov %rbx, %rsp
  pop %rbx
  .cfi_def_cfa %rsp, 8
  ret
  .cfi_endproc
FrameWithoutCfi:
  push %rax
  add $16, %rdi
  call *(%rdi)
  pop %rax
  ret
FrameWithWrongCfi:
  .cfi_startproc
  push %rbp
  .cfi_def_cfa %rbp, 16
  mov %rsi, %rbp
  call *%rdi
  pop %rbp
  ret
  .cfi_endproc
  .popsection
)");
#else
constexpr size_t kCodeBytes = 20;
constexpr size_t kReturnOffset = 12;
asm(R"(
  .pushsection .text
  .globl FrameFromOddRegister, FrameWithoutCfi, FrameWithWrongCfi
  .p2align 2
FrameFromOddRegister:
  .cfi_startproc
  stp x19, x30, [sp, -16]!
  .cfi_def_cfa_offset 16
  .cfi_offset x19, -16
  .cfi_offset x30, -8
  mov x19, sp
  .cfi_def_cfa_register x19
  ldr x1, [x0, 8]
  sub sp, sp, x1
  ldr x1, [x0, 16]!
  blr x1
  mov sp, x19
  ldp x19, x30, [sp], 16
  .cfi_def_cfa sp, 0
  .cfi_restore x19
  .cfi_restore x30
  ret
  .cfi_endproc
FrameWithoutCfi:
  str x30, [sp, -16]!
  ldr x1, [x0, 16]!
  blr x1
  ldr x30, [sp], 16
  ret
FrameWithWrongCfi:
  .cfi_startproc
  stp x29, x30, [sp, -16]!
  .cfi_def_cfa x29, 16
  .cfi_offset x30, -8
  mov x29, x1
  blr x0
  ldp x29, x30, [sp], 16
  ret
  .cfi_endproc
  .popsection
)");
#endif

void GeneratedCode() {
  trust_libunwind = false;  // It guesses its way onward.
  void* page = mmap(nullptr, kCodeBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::memcpy(page, reinterpret_cast<const void*>(FrameWithoutCfi), kCodeBytes);
  __builtin___clear_cache(static_cast<char*>(page), static_cast<char*>(page) + kCodeBytes);
  Require(mprotect(page, kCodeBytes, PROT_READ | PROT_EXEC) == 0, "code can be generated");
  RunChains({PlainFrame<0>, AllocaFrame<0>, FrameWithoutCfi, reinterpret_cast<LinkFunction>(page)}, 4, 2000);

  static std::string text;
  const Link chain[] = {{reinterpret_cast<LinkFunction>(page)},
                        {[](const Link*) { text = ProbeDescribe(); }}};
  CallLink(chain);
  const std::string last =
      "native\t" + std::to_string(reinterpret_cast<uintptr_t>(page) + kReturnOffset) + "\t\t\t0\t0";
  Require(text.ends_with(last), "the stack ends at the generated code's address, in no module");
}

// Other unwinders crash here.
void WrongCfi() {
  void* forbidden = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (void* wild : {forbidden, forbidden, static_cast<void*>(nullptr), reinterpret_cast<void*>(~0xffUL)}) {
    FrameWithWrongCfi([] { Require(ProbeTake() != 0 && *ProbeDescribe() != '0', "there is a stack"); }, wild);
    Compare();
  }
}

// A signature can be 0, but not at every depth.
void RequireSignatures() {
#ifdef __ARM_FEATURE_PAC_DEFAULT
  static uintptr_t upper_bits = 0;
  RunChains(Plain(), 8, 100, [](const Link*) {
    Compare();
    upper_bits |= static_cast<const uintptr_t*>(__builtin_frame_address(0))[1] >> 48;
  });
  Require(upper_bits != 0, "return addresses are signed");
#endif
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> scenarios{
      {"plain", [] { RunChains(Plain(), 4, 10000); }},
      {"loops", Loops},
      {"deep", [] { RunChains(Mixed(), 90, 3000); }},
      {"alloca",
       [] {
         RunChains({AllocaFrame<0>, AllocaFrame<1>}, 3, 15000, CompareAtFixedDepth);
       }},
      {"realigned", [] { RunChains(Mixed(), 3, 15000, CompareAtFixedDepth); }},
      {"huge_frames",
       [] {
         RunChains({PlainFrame<0>, PlainFrame<1, 600'000>}, 4, 1000);
       }},
      {"nested_hooks",
       [] {
         RunChains({PlainFrame<0>, NestedHook}, 120, 1000);
       }},
      {"signals", Signals},
      {"fibers", Fibers},
      {"reload", Reload},
      {"odd_register",
       [] {
         RunChains({PlainFrame<0>, AllocaFrame<0>, FrameFromOddRegister}, 4, 2000);
       }},
      {"generated_code", GeneratedCode},
      {"wrong_cfi", WrongCfi},
  };
  Require(argc >= 3 && scenarios.contains(argv[1]), "a scenario and a seed are given");
  generator.seed(std::strtoul(argv[2], nullptr, 10));
  ProbeConfigure(64, 0, 0);
  if (argc > 3) ProbeUseOldLookup();
  scenarios.at(argv[1])();
  RequireSignatures();
  const ProbeTotals totals = ProbeThreadTotals();
  std::printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", totals.comparisons, totals.differences,
              totals.unwindings, totals.fallbacks);
}
