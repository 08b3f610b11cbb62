# Defines `cuda_headers`, and VRAMTRACE_CUDA_INCLUDE_DIRS with its folders. Nothing of NVIDIA's is linked.
# Each part comes from an installed CUDA 13 toolkit if that has it, and otherwise from NVIDIA's wheel.

set(toolkit_hints ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda)
find_path(VRAMTRACE_TOOLKIT_INCLUDE cuda.h HINTS ${toolkit_hints} PATH_SUFFIXES include)

set(VRAMTRACE_CUDA_INCLUDE_DIRS "")
if(VRAMTRACE_TOOLKIT_INCLUDE)
  # The hook table names entry points that older headers lack. The result still records older programs.
  file(STRINGS ${VRAMTRACE_TOOLKIT_INCLUDE}/cuda.h is_cuda_13 REGEX "^#define CUDA_VERSION 13[0-9][0-9][0-9]")
  if(is_cuda_13)
    set(VRAMTRACE_CUDA_INCLUDE_DIRS ${VRAMTRACE_TOOLKIT_INCLUDE})
  endif()
endif()

function(vramtrace_require_cuda_header header wheel)
  foreach(folder IN LISTS VRAMTRACE_CUDA_INCLUDE_DIRS)
    if(EXISTS ${folder}/${header})
      return()
    endif()
  endforeach()
  message(STATUS "Taking ${header} from ${wheel}")
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/tools/setup/nvidia-wheel ${wheel}
    OUTPUT_VARIABLE prefix OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
  if(failed OR NOT EXISTS ${prefix}/include/${header})
    message(FATAL_ERROR "${header} is missing, and pip could not fetch ${wheel}. "
      "Set CUDAToolkit_ROOT to a complete CUDA 13 toolkit.")
  endif()
  set(VRAMTRACE_CUDA_INCLUDE_DIRS ${VRAMTRACE_CUDA_INCLUDE_DIRS} ${prefix}/include PARENT_SCOPE)
endfunction()

vramtrace_require_cuda_header(cuda.h nvidia-cuda-runtime==13.0.96)
vramtrace_require_cuda_header(crt/host_defines.h nvidia-cuda-crt==13.0.88)
vramtrace_require_cuda_header(nvtx3/nvToolsExt.h nvidia-nvtx==13.0.85)
vramtrace_require_cuda_header(cupti_activity.h nvidia-cuda-cupti==13.0.85)
vramtrace_require_cuda_header(nvml.h nvidia-nvml-dev==13.0.87)

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${VRAMTRACE_CUDA_INCLUDE_DIRS})
