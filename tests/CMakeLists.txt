find_package(GTest REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp support/*.cpp)
list(FILTER sources EXCLUDE REGEX "^(compatibility|failures|package)/")
add_executable(costate-tests ${sources})
costate_configure(costate-tests)
costate_precompile(costate-tests fmt/format.h gmock/gmock.h costate/costate.hpp)
target_include_directories(costate-tests PRIVATE ${PROJECT_SOURCE_DIR})
# The tests' own code need not be fast, and this halves their build.
target_compile_options(costate-tests PRIVATE -O0)
target_link_libraries(costate-tests PRIVATE costate::costate fmt::fmt Eigen3::Eigen nlohmann_json::nlohmann_json
                                            GTest::gmock GTest::gtest_main)
costate_use_libraries(costate-tests)
if(COSTATE_HAS_CUDA)
  target_sources(costate-tests PRIVATE gpu/repeats.cpp gpu/turns.cpp)
  target_link_libraries(costate-tests PRIVATE CUDA::cudart_static)
  target_link_options(costate-tests PRIVATE LINKER:--wrap=dlsym,--wrap=waitpid
                      LINKER:--wrap=cudaLibraryLoadData,--wrap=cudaLibraryGetKernel,--wrap=cudaLaunchKernel)
endif()
if(TARGET costate-cli)
  add_dependencies(costate-tests costate-cli)
  set(program $<TARGET_FILE:costate-cli>)
endif()
set_source_files_properties(support/command.cpp PROPERTIES COMPILE_DEFINITIONS COSTATE_PROGRAM="${program}")

# The part that scripts/check-sanitized runs: the readers of files, the interfaces, and a little of each mode.
set(short base/guest c/c_interface engine/growth engine/solver io/model_file io/study io/table io/table_times io/weights
          io/workbook model/errors system/inputs train/train_checkpoint)
list(TRANSFORM short APPEND _test.cpp)
file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
list(FILTER support EXCLUDE REGEX "/(command|graph_bench|hard_models|random_[a-z_]+|scale)\\.cpp$")
add_executable(costate-short-tests EXCLUDE_FROM_ALL ${short} ${support})
costate_configure(costate-short-tests)
costate_precompile(costate-short-tests fmt/format.h gmock/gmock.h costate/costate.hpp)
target_include_directories(costate-short-tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(costate-short-tests PRIVATE costate::costate fmt::fmt nlohmann_json::nlohmann_json GTest::gmock
                                                  GTest::gtest_main)
costate_use_libraries(costate-short-tests)

# Most tests run for every method, mode and device, so a process for each would take longer than the tests.
function(costate_tests name filter)
  add_test(NAME ${name} COMMAND costate-tests --gtest_brief=1 --gtest_filter=${filter}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT COSTATE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernels)
endfunction()
costate_tests(cpu "-*cuda*:*simulated*:Kernel/*:*/Boehm.*")
costate_tests(simulated_gpus "*simulated*-Kernel/*")
costate_tests(kernels "Kernel/*-*cuda*:*simulated*:*/Boehm.*")
# These spend their time in the host's compiler, so they are split to run side by side.
foreach(shard 0 1)
  costate_tests(kernels_simulated_${shard} "Kernel/*simulated*")
  set_property(TEST kernels_simulated_${shard} APPEND PROPERTY ENVIRONMENT GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=${shard})
endforeach()
costate_tests(measured_data "*/Boehm.*")
set_tests_properties(measured_data PROPERTIES SKIP_REGULAR_EXPRESSION "skipped for want of data")
costate_tests(real_gpu "*cuda*")
# Some of these fill the GPU's memory, so nothing may run beside them.
set_tests_properties(real_gpu PROPERTIES RUN_SERIAL ON SKIP_REGULAR_EXPRESSION "skipped for want of a GPU")
add_subdirectory(failures)
add_subdirectory(fuzz)

if(COSTATE_BUILD_PROGRAMS)
  # Each example fails unless it reaches its goal.
  set(control_ensemble_arguments --members 64)
  set(uncertainty_arguments --members 8192)
  foreach(name battery burgers_closure cascaded_tanks fisher_kpp flutter mixed_devices ode_rnn recover_lotka_volterra
               robertson shapes stiff_closure)
    set(${name}_arguments --short)
  endforeach()
  foreach(name IN LISTS COSTATE_EXAMPLES)
    add_test(NAME example_${name} COMMAND ${name} ${${name}_arguments})
    set_tests_properties(example_${name} PROPERTIES ENVIRONMENT COSTATE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernels)
  endforeach()
  foreach(name IN LISTS COSTATE_RECIPES)
    foreach(seed RANGE 1 5)
      add_test(NAME recipe_${name}_${seed} COMMAND ${name} --seed ${seed} --plot ${name}_${seed}.svg)
      set_tests_properties(recipe_${name}_${seed} PROPERTIES ENVIRONMENT COSTATE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernels)
    endforeach()
  endforeach()
  set_tests_properties(example_cascaded_tanks PROPERTIES SKIP_REGULAR_EXPRESSION "skipped for want of data")
endif()

add_subdirectory(manual)

add_test(NAME CompileFail.BranchOnAnExprPointsToSelect
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -I${PROJECT_SOURCE_DIR}/include
                 ${CMAKE_CURRENT_SOURCE_DIR}/compile_fail/branch_on_expr.cpp)
set_tests_properties(CompileFail.BranchOnAnExprPointsToSelect PROPERTIES
                     PASS_REGULAR_EXPRESSION "error[^\n]*cannot branch on it: write select")
