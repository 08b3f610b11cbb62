# The scenarios that use streams, once more with the _ptsz variants.
foreach(name memory_kinds graph_memory runtime_calls)
  scenario_program(${name}_ptsz programs/${name}.cpp sim_cudart sim_cuda)
  target_compile_definitions(scenario_${name}_ptsz PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)
endforeach()
