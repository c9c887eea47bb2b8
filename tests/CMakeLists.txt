find_package(GTest REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp support/*.cpp)
add_executable(costate-tests ${sources})
costate_configure(costate-tests)
target_include_directories(costate-tests PRIVATE ${PROJECT_SOURCE_DIR})
# The tests' own code need not be fast, and this halves their build.
target_compile_options(costate-tests PRIVATE -O0)
target_link_libraries(costate-tests PRIVATE costate::costate fmt::fmt Eigen3::Eigen nlohmann_json::nlohmann_json
                                            GTest::gmock GTest::gtest_main)

include(GoogleTest)
gtest_discover_tests(costate-tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

add_test(NAME CompileFail.BranchOnAnExprPointsToSelect
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -I${PROJECT_SOURCE_DIR}/include
                 ${CMAKE_CURRENT_SOURCE_DIR}/compile_fail/branch_on_expr.cpp)
set_tests_properties(CompileFail.BranchOnAnExprPointsToSelect PROPERTIES
                     PASS_REGULAR_EXPRESSION "error[^\n]*cannot branch on it: write select")
