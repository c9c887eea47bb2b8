cmake_minimum_required(VERSION 3.22)
file(STRINGS include/costate/version.h version REGEX "^#define COSTATE_VERSION_[A-Z]+ [0-9]+$")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/costate/version.h)
project(costate VERSION ${version} DESCRIPTION "Scientific machine learning on ODEs" LANGUAGES CXX)

option(COSTATE_CUDA "Use CUDA where the toolkit is found" ON)
option(COSTATE_LLVM "Compile models for the CPU where LLVM is found" ON)
option(COSTATE_BUILD_COMMAND "Build the costate command" ${PROJECT_IS_TOP_LEVEL})
option(COSTATE_BUILD_PROGRAMS "Build the examples and the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(COSTATE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(COSTATE_INSTALL "Let cmake --install and cpack take costate" ${PROJECT_IS_TOP_LEVEL})
# The tests and the benchmarks call functions that the shared library hides.
if(COSTATE_BUILD_PROGRAMS OR COSTATE_BUILD_TESTS)
  set(COSTATE_STATIC ON)
endif()

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.cpp solvers/*.cpp sensitivity/*.cpp)
list(FILTER sources EXCLUDE REGEX "^src/cli/|/llvm/module/")
if(COSTATE_HAS_CUDA)
  set(kernels src/device/cuda/vectors.cu)
  list(FILTER sources EXCLUDE REGEX "/no_cuda\\.cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "^src/device/cuda/|/nvrtc\\.cpp$")
endif()

# Kernels are compiled when a model is prepared, from these headers and a generated part.
file(GLOB embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  solvers/control/*.hpp solvers/nonlinear/*.hpp solvers/drivers/kernel/*.hpp sensitivity/kernel/*.hpp
  src/backend/cuda/segment/*.cuh src/backend/cuda/warp*.hpp src/backend/fused/device/*.hpp
  solvers/drivers/device/kernels/*.hpp)
list(APPEND embedded
  include/costate/status.hpp src/base/portable.hpp src/graph/elementary.hpp src/graph/gamma.hpp
  src/graph/operations.hpp
  src/embed/cell_copy.hpp src/model/marks.hpp src/system/conventions.hpp
  src/backend/cuda/function_parts.hpp src/backend/cuda/segment/code.hpp src/backend/cuda/segment/tile.hpp
  solvers/equations.hpp solvers/methods/tableau.hpp solvers/methods/runge_kutta.hpp solvers/methods/rosenbrock.hpp
  src/linear/dense_lu.hpp src/linear/find_root.hpp
  solvers/events/crossings.hpp solvers/events/instant.hpp solvers/events/event_driver.hpp
  sensitivity/common/checkpoint_policy.hpp sensitivity/discrete/reverse_stage.hpp)
list(JOIN embedded "," embedded_list)
add_custom_command(OUTPUT embedded.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DHEADERS=${embedded_list} -DOUTPUT=embedded.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${embedded} cmake/embed.cmake VERBATIM)

add_library(costate STATIC ${sources} ${kernels} embedded.cpp)
costate_configure(costate)
costate_precompile(costate algorithm cmath map numeric fmt/format.h costate/costate.hpp)
# In an unoptimised build, a precompiled fmt leaves __OPTIMIZE__ defined, and Eigen's intrinsics then fail to compile.
set_source_files_properties(src/backend/external/rough_routines.cpp src/train/optimisers/normal_equations.cpp
                            src/train/optimisers/newton.cpp src/analysis/regression/subsets.cpp
                            PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
target_compile_features(costate PUBLIC cxx_std_20)
target_include_directories(costate PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE .)
target_link_libraries(costate PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen> fmt::fmt
                      $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> Threads::Threads ${CMAKE_DL_LIBS})
costate_use_libraries(costate)
# Neither flag changes a result. They let loops with a comparison or a square root vectorise.
target_compile_options(costate PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno -fno-trapping-math>)
# cmake/exports.map.in hides the symbols. Nothing replaces them at run time, so calls may be inlined.
set_target_properties(costate PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(costate PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
# Under its own name, a static link would mix this Eigen with a program's, of another version or alignment.
target_compile_definitions(costate PRIVATE Eigen=costate_eigen)
if(COSTATE_HAS_CUDA)
  target_link_libraries(costate PRIVATE CUDA::cudart_static)
  # cuBLAS, cuFFT and NVRTC are loaded at run time.
  target_include_directories(costate SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  cmake_path(GET CUDA_nvrtc_LIBRARY PARENT_PATH cuda_libraries)
  set_source_files_properties(src/device/cuda/libraries.cpp PROPERTIES
                              COMPILE_DEFINITIONS COSTATE_CUDA_LIBRARY_DIR="${cuda_libraries}")
endif()

# The module with LLVM is loaded at run time. See machine_code.cpp for where it is looked for.
include(GNUInstallDirs)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(src/backend/llvm/machine_code.cpp PROPERTIES COMPILE_DEFINITIONS
  "COSTATE_BIN_TO_LIB=\"${bin_to_lib}\";COSTATE_MODULE_FOLDERS=\"${PROJECT_BINARY_DIR}\",\"${CMAKE_INSTALL_FULL_LIBDIR}\"")
add_subdirectory(src/backend/llvm/module)
if(TARGET costate-llvm)
  add_dependencies(costate costate-llvm)
endif()

# The same objects, linked once more.
add_library(costate-shared SHARED $<TARGET_OBJECTS:costate>)
target_compile_features(costate-shared PUBLIC cxx_std_20)
target_include_directories(costate-shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
get_target_property(needed costate LINK_LIBRARIES)
if(COSTATE_SUNDIALS_ARCHIVES)
  list(REMOVE_ITEM needed ${COSTATE_SUNDIALS_LIBRARIES})
endif()
target_link_libraries(costate-shared PRIVATE ${COSTATE_SUNDIALS_ARCHIVES} ${needed})
set(exports ${PROJECT_BINARY_DIR}/exports.map)
configure_file(cmake/exports.map.in ${exports} @ONLY)
target_link_options(costate-shared PRIVATE LINKER:--version-script=${exports} LINKER:--as-needed)
set_target_properties(costate-shared PROPERTIES OUTPUT_NAME costate LINKER_LANGUAGE CXX LINK_DEPENDS ${exports}
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

if(COSTATE_STATIC)
  add_library(costate::costate ALIAS costate)
else()
  add_library(costate::costate ALIAS costate-shared)
endif()

if(COSTATE_BUILD_COMMAND)
  add_subdirectory(src/cli)
endif()
if(COSTATE_BUILD_PROGRAMS)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
if(COSTATE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(COSTATE_INSTALL)
  include(cmake/install.cmake)
endif()
