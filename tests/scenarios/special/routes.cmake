# One workload, built for each way that a program can reach the runtime.
scenario_program(runtime_shared special/runtime_route.cpp sim_cudart)
scenario_program(runtime_static special/runtime_route.cpp sim_cudart_static)
scenario_program(runtime_per_thread special/runtime_route.cpp sim_cudart)
target_compile_definitions(scenario_runtime_per_thread PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)
scenario_library(runtime_plugin special/runtime_plugin.cpp sim_cudart)
scenario_library(runtime_plugin12 special/runtime_plugin.cpp sim_cudart12)
scenario_program(lookups special/lookups.cpp)
scenario_library(lookup_spy special/lookup_spy.cpp)
