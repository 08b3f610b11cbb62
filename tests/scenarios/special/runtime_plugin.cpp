#include "tests/scenarios/special/runtime_workload.h"

extern "C" size_t RunWorkload() { return UseRuntime(); }
