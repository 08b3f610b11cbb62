// How the generated exports of the driver and the runtime hand a call to its implementation.
#pragma once

#include "tests/sim/common/ledger.h"

namespace sim {

// Implementations return nothing and throw this. The export turns it into its return code.
struct Failure {
  int code;
};

inline void require(bool condition, int code = 1 /* an invalid value, in both APIs */) {
  if (!condition) throw Failure{code};
}

// The object behind a caller's pointer, which must not be null.
template <typename T>
T& checked(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

// A borrowed callable, so that hundreds of exports share one dispatcher.
class Body {
 public:
  template <typename Callable>
  explicit Body(const Callable& callable)
      : callable_(&callable),
        invoke_([](const void* erased) { (*static_cast<const Callable*>(erased))(); }) {}

  void operator()() const { invoke_(callable_); }

 private:
  const void* callable_;
  void (*invoke_)(const void*);
};

// The driver and the runtime each define these. Neither is noexcept: pthread_cancel unwinds through them.
int dispatch(const EntryPoint& entry, Body body);
int dispatch_stub(const EntryPoint& entry, int result);

}  // namespace sim
