# For tests/live.
add_executable(read_notices ${PROJECT_SOURCE_DIR}/tests/live/read_notices.cpp)
target_link_libraries(read_notices PRIVATE vramtrace_trace)
set_target_properties(read_notices PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/live)

add_library(scripted_nvml SHARED ${PROJECT_SOURCE_DIR}/tests/live/scripted_nvml.cpp)
cuda_client(scripted_nvml)
set_target_properties(scripted_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/live/nvml)
