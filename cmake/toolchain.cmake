# Compilers and flags. Sets COSTATE_HAS_CUDA.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(COSTATE_CCACHE ccache)
  if(COSTATE_CCACHE)
    # Without that setting, ccache keeps nothing that uses a precompiled header.
    set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${COSTATE_CCACHE})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${COSTATE_CCACHE})
  endif()
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

set(COSTATE_HAS_CUDA OFF)
if(COSTATE_CUDA)
  # The runtime loads compiled kernels by itself from 12.8 on.
  find_package(CUDAToolkit 12.8 QUIET)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.25)
    if(NOT CMAKE_CUDA_COMPILER)
      set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
    endif()
    if(NOT CMAKE_CUDA_ARCHITECTURES)
      # Machine code for each generation from Turing on, since a driver that is older than the toolkit cannot
      # compile its PTX. A later generation has a later driver, which can.
      set(CMAKE_CUDA_ARCHITECTURES 75 80-real 90-real 100-real 120-real)
    endif()
    enable_language(CUDA)
    set(COSTATE_HAS_CUDA ON)
    message(STATUS "costate: using CUDA ${CUDAToolkit_VERSION}")
  else()
    message(STATUS "costate: building for the CPU only (GPUs need CUDA 12.8 and CMake 3.25, or later)")
  endif()
endif()

# Step control needs NaN and infinity, so an enclosing project's -ffast-math is undone.
function(costate_configure target)
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -fno-fast-math>
    $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20 --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra>)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

# Parsing the same headers takes a third of the build. Builds with Clang do without, and so find missing includes.
function(costate_precompile target)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(TRANSFORM ARGN REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
    target_precompile_headers(${target} PRIVATE ${ARGN})
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fpch-preprocess>)
  endif()
endfunction()
