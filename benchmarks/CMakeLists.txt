add_subdirectory(sweep)

find_package(nlohmann_json REQUIRED)

add_library(costate-measure OBJECT measure.cpp)
costate_configure(costate-measure)
target_compile_features(costate-measure PUBLIC cxx_std_20)
target_link_libraries(costate-measure PRIVATE nlohmann_json::nlohmann_json)

# The models that the benchmarks share with the tests. They only record equations, so they need not be fast.
add_library(costate-models OBJECT ../tests/support/references.cpp ../tests/support/scale.cpp ../tests/support/dosing.cpp)
costate_configure(costate-models)
target_compile_options(costate-models PRIVATE -O0)
target_include_directories(costate-models PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(costate-models INTERFACE COSTATE_REFERENCES="${PROJECT_SOURCE_DIR}/tests/reference/")
target_link_libraries(costate-models PRIVATE costate::costate nlohmann_json::nlohmann_json)

add_executable(costate-bench from_c.cpp main.cpp problems.cpp runs.cpp step_control.cpp stiff.cpp workloads.cpp)
costate_configure(costate-bench)
target_link_libraries(costate-bench PRIVATE costate::costate costate-measure costate-models)

add_executable(costate-one-core one_core/main.cpp)
costate_configure(costate-one-core)
target_include_directories(costate-one-core PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(costate-one-core PRIVATE costate::costate costate-measure)

add_executable(costate-families families/main.cpp)
costate_configure(costate-families)
target_include_directories(costate-families PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(costate-families PRIVATE costate::costate costate-measure)

add_executable(costate-scale scale.cpp)
costate_configure(costate-scale)
target_link_libraries(costate-scale PRIVATE costate::costate costate-measure costate-models)

add_executable(costate-draw draw.cpp)
costate_configure(costate-draw)
target_compile_options(costate-draw PRIVATE -O0)
target_link_libraries(costate-draw PRIVATE costate::costate)

find_package(Boost CONFIG QUIET)
if(NOT Boost_FOUND)
  message(STATUS "costate: not building costate-baselines, which needs Boost")
  return()
endif()

add_executable(costate-baselines baselines/main.cpp baselines/lotka_volterra.cpp)
costate_configure(costate-baselines)
target_include_directories(costate-baselines PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(costate-baselines PRIVATE COSTATE_HAS_CUDA=$<BOOL:${COSTATE_HAS_CUDA}>)
target_compile_options(costate-baselines PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=fast -fno-math-errno -fno-trapping-math>)
# Odeint copies its steppers before their scratch arrays are set.
set_source_files_properties(baselines/lotka_volterra.cpp PROPERTIES COMPILE_OPTIONS
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
target_link_libraries(costate-baselines PRIVATE costate-measure Boost::headers)
if(COSTATE_HAS_CUDA)
  target_sources(costate-baselines PRIVATE baselines/lorenz.cu)
  # Boost.Fusion marks defaulted functions as __device__.
  set_source_files_properties(baselines/lorenz.cu PROPERTIES COMPILE_OPTIONS -diag-suppress=20012)
endif()
